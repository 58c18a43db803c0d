import { UcxError } from "../../../src/base/errors.js";
import { formatSocketAddress, type SocketAddress } from "../../../src/base/ip.js";
import type { Network, Server, SocketPipe } from "../../../src/transports/transport.js";
import type { Clock } from "./clock.js";
import { Link, type LinkEnd, type LinkOptions } from "./link.js";
import type { Random } from "./random.js";
import type { Thread } from "./thread.js";

interface Port extends LinkEnd {
  readonly onPipe: (pipe: SocketPipe) => void;
}

const LOOPBACK = { name: "lo", host: "127.0.0.1", prefixLength: 8, bridge: false };

/** One host's loopback network, with every link that it has carried. */
export class SimulatedNetwork {
  readonly links: Link[] = [];
  readonly ports = new Map<number, Port>();
  /** Ports behind a firewall that drops a connection attempt without an answer. */
  readonly filtered = new Set<number>();
  /** Sees each link before any byte has crossed it. */
  onLink: ((link: Link) => void) | undefined = undefined;

  constructor(
    private readonly clock: Clock,
    private readonly random: Random,
    private readonly chooseLink: () => LinkOptions,
  ) {}

  /** The network as a worker on `thread` sees it. */
  viewFrom(thread: Thread): Network {
    return {
      identity: { id: 1n, namespace: 0n },
      devices: () => [LOOPBACK],
      listen: (address, onPipe) => this.listen(thread, address, onPipe),
      connect: (address, signal) => this.connect(thread, address, signal),
    };
  }

  join(from: LinkEnd, to: LinkEnd): Link {
    const link = new Link(this.clock, this.random, this.chooseLink(), from, to);
    this.links.push(link);
    return link;
  }

  private async listen(
    thread: Thread,
    wanted: SocketAddress,
    onPipe: (pipe: SocketPipe) => void,
  ): Promise<Server> {
    const address = { host: LOOPBACK.host, port: wanted.port || this.freePort() };
    if (this.ports.has(address.port))
      throw new UcxError(
        "UCS_ERR_BUSY",
        `cannot listen on ${formatSocketAddress(address)}: EADDRINUSE`,
      );
    const port = { thread, address, onPipe };
    this.ports.set(address.port, port);
    await new Promise<void>((resolve) => thread.post(0, resolve));
    return { ...address, close: () => this.isOpen(port) && this.ports.delete(address.port) };
  }

  private connect(
    thread: Thread,
    address: SocketAddress,
    signal: AbortSignal,
  ): Promise<SocketPipe> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const onAbort = (): void => reject(signal.reason);
      signal.addEventListener("abort", onAbort);
      if (this.filtered.has(address.port)) return;
      thread.post(this.random.fraction() / 10, () => {
        signal.removeEventListener("abort", onAbort);
        const port = this.ports.get(address.port);
        if (signal.aborted) return;
        if (port) resolve(this.accept(thread, port));
        else {
          const message = `cannot connect to ${formatSocketAddress(address)}: ECONNREFUSED`;
          reject(new UcxError("UCS_ERR_NOT_CONNECTED", message));
        }
      });
    });
  }

  /** The kernel completes the connection, even while the listening thread is frozen. */
  private accept(thread: Thread, port: Port): SocketPipe {
    const link = this.join(
      { thread, address: { host: LOOPBACK.host, port: this.freePort() } },
      port,
    );
    this.onLink?.(link);
    port.thread.post(this.random.fraction() / 10, () => {
      if (this.isOpen(port)) port.onPipe(link.server);
      else link.server.close();
    });
    return link.client;
  }

  private isOpen(port: Port): boolean {
    return this.ports.get(port.address.port) === port;
  }

  private freePort(): number {
    for (;;) {
      const port = this.random.between(10_000, 60_000);
      if (!this.ports.has(port)) return port;
    }
  }
}
