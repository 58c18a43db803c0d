import { ignore, UcxError, workerClosed } from "../base/errors.js";
import { familyOf, isLoopback, loopbackHost, type SocketAddress } from "../base/ip.js";
import type { Network, Server, SocketPipe } from "../transports/transport.js";

export interface DataPortOptions {
  /** The first and last port to try. `[0, 0]` lets the system pick. */
  readonly portRange: readonly [number, number];
  /** What peers are told instead of the real address. */
  readonly advertise: Partial<SocketAddress>;
}

/** A hold on an open data port. */
export interface Lease {
  /** The port, as peers are to know it. */
  readonly address: SocketAddress;
  release(): void;
}

interface Port {
  readonly server: Promise<Server>;
  leases: number;
}

/** UCX knows loopback by one address per family, whichever was dialled. */
export function canonicalHost(host: string): string {
  return isLoopback(host) ? loopbackHost(familyOf(host)) : host;
}

/** The ports on which lanes are accepted: one per local address, open only while someone holds it. */
export class DataPorts {
  private readonly ports = new Map<string, Port>();
  private closed = false;

  constructor(
    private readonly network: Network,
    private readonly options: DataPortOptions,
    private readonly onPipe: (pipe: SocketPipe) => void,
  ) {}

  async lease(localHost: string): Promise<Lease> {
    if (this.closed) throw workerClosed();
    const host = canonicalHost(localHost);
    const port = this.ports.get(host) ?? { server: this.open(host), leases: 0 };
    this.ports.set(host, port);
    port.leases++;
    let held = true;
    const release = (): void => {
      if (held && --port.leases === 0) this.shut(host, port);
      held = false;
    };
    try {
      const { advertise } = this.options;
      const bound = await port.server;
      return {
        address: { host: advertise.host ?? host, port: advertise.port ?? bound.port },
        release,
      };
    } catch (error) {
      release();
      throw error;
    }
  }

  close(): void {
    this.closed = true;
    for (const [host, port] of this.ports) this.shut(host, port);
  }

  private shut(host: string, port: Port): void {
    if (this.ports.get(host) !== port) return;
    this.ports.delete(host);
    port.server.then((server) => server.close(), ignore);
  }

  private async open(host: string): Promise<Server> {
    const [first, last] = this.options.portRange;
    for (let port = first; port <= last; port++) {
      try {
        return await this.network.listen({ host, port }, this.onPipe);
      } catch (error) {
        if ((error as UcxError).code !== "UCS_ERR_BUSY") throw error;
      }
    }
    const message = `every data port from ${first} to ${last} is taken on ${host}; widen tcp.portRange or UCX_TCP_PORT_RANGE`;
    throw new UcxError("UCS_ERR_BUSY", message);
  }
}
