import { createServer, type AddressInfo } from "node:net";
import { ignore, UcxError } from "../../base/errors.js";
import { formatSocketAddress, isLoopback, unmapped, type SocketAddress } from "../../base/ip.js";
import { bind } from "../socket/bind.js";
import type { Host } from "../socket/host.js";
import { NodeSocketPipe, type Describe, type SocketEnvironment } from "../socket/socket-pipe.js";
import { socketError } from "../socket-error.js";
import type { HostIdentity, Network, NetworkDevice, Server, SocketPipe } from "../transport.js";
import { hostToBind, lookupIn, type Families } from "./resolve.js";

export interface TcpNetworkOptions extends SocketEnvironment {
  readonly host: Host;
  readonly families: Families;
  readonly noDelay: boolean;
  readonly keepIdleMs: number;
  readonly warn: (warning: UcxError) => void;
}

const TRAITS = {
  transport: "tcp",
  // Copying even a full frame into the batch costs less than a system call of its own.
  tuning: { batchBytes: 511 * 1024, inPlaceBytes: 96 * 1024 },
  pieceBytes: 1024 * 1024,
} as const;
const LOOPBACK: NetworkDevice = { name: "lo", host: "127.0.0.1", prefixLength: 8, bridge: false };
/** Listing interfaces costs more than a connection does, so a burst of connections shares a list. */
const DEVICE_CACHE_MS = 1000;

export class TcpNetwork implements Network {
  readonly identity: HostIdentity;
  private listed: NetworkDevice[] = [];
  private listedAt = -Infinity;

  constructor(private readonly options: TcpNetworkOptions) {
    this.identity = options.host.identity();
  }

  devices(): NetworkDevice[] {
    const now = this.options.loop.now();
    if (now - this.listedAt > DEVICE_CACHE_MS) {
      try {
        this.listed = this.options.host.devices();
        this.listedAt = now;
      } catch (error) {
        // Listing needs a descriptor. With none to spare, the last list will do.
        if (this.listed.length === 0) this.doWithoutList(error);
      }
    }
    return this.listed;
  }

  async listen(
    address: SocketAddress,
    onPipe: (pipe: SocketPipe) => void,
    shared = false,
  ): Promise<Server> {
    this.devices();
    const server = createServer({ pauseOnConnect: true, allowHalfOpen: true }, (socket) => {
      const pipe = NodeSocketPipe.adopt(socket, this.options, this.describe);
      if (pipe) onPipe(pipe);
    });
    try {
      const host = await hostToBind(address.host, this.options.families);
      await bind(server, { host, port: address.port }, shared);
    } catch (error) {
      throw socketError(`listen on ${formatSocketAddress(address)}`, error);
    }
    server.on("error", ignore); // A failed accept costs that one client, who is told by a reset.
    const bound = server.address() as AddressInfo;
    const untrack = this.options.refs.track(server);
    const close = (): void => {
      untrack();
      server.close();
    };
    return { host: bound.address, port: bound.port, close };
  }

  async connect(address: SocketAddress, signal: AbortSignal): Promise<SocketPipe> {
    signal.throwIfAborted();
    this.devices();
    try {
      const target = {
        ...address,
        autoSelectFamily: true,
        lookup: lookupIn(this.options.families),
      };
      return await NodeSocketPipe.dial(target, signal, this.options, this.describe);
    } catch (error) {
      signal.throwIfAborted();
      throw socketError(`connect to ${formatSocketAddress(address)}`, error);
    }
  }

  private doWithoutList(cause: unknown): void {
    const error = socketError("list the network interfaces", cause);
    if (error.code === "UCS_ERR_NO_RESOURCE") throw error;
    this.listed = [LOOPBACK];
    this.listedAt = Infinity;
    const message = `${error.message}; the worker's address has loopback only`;
    this.options.warn(new UcxError("UCS_ERR_NO_DEVICE", message, { cause }));
  }

  private readonly describe: Describe = (socket) => {
    const { localAddress, localPort, remoteAddress, remotePort } = socket;
    if (!localAddress || !localPort || !remoteAddress || !remotePort) return undefined;
    const { noDelay, keepIdleMs } = this.options;
    socket.setNoDelay(noDelay);
    if (Number.isFinite(keepIdleMs)) socket.setKeepAlive(true, keepIdleMs);
    const local = { host: unmapped(localAddress), port: localPort };
    const remote = { host: unmapped(remoteAddress), port: remotePort };
    const device = this.devices().find(
      ({ host }) => host === local.host || (isLoopback(host) && isLoopback(local.host)),
    );
    // Without a list, a socket's own address is all that shows of its interface.
    if (!device && this.listedAt === Infinity)
      this.listed.push({ name: local.host, host: local.host, prefixLength: 0, bridge: false });
    return { ...TRAITS, device: device?.name ?? local.host, local, remote };
  };
}
