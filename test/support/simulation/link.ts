import type { SocketAddress } from "../../../src/base/ip.js";
import type { Clock } from "./clock.js";
import type { Random } from "./random.js";
import { SimulatedSocket, type SocketTuning } from "./socket.js";
import type { Thread } from "./thread.js";
import { Wire, type LinkShape } from "./wire.js";

export interface LinkOptions extends LinkShape, SocketTuning {}

export interface LinkEnd {
  readonly thread: Thread;
  readonly address: SocketAddress;
}

/** A connection between two simulated sockets, and what can go wrong with it. */
export class Link {
  readonly client: SimulatedSocket;
  readonly server: SimulatedSocket;
  readonly wires: readonly [toServer: Wire, toClient: Wire];

  constructor(
    clock: Clock,
    random: Random,
    options: LinkOptions,
    readonly from: LinkEnd,
    readonly to: LinkEnd,
  ) {
    const toServer = new Wire(clock, random, options, {
      onRoom: () => this.client.onRoom(),
      onArrival: () => this.server.onArrival(),
    });
    const toClient = new Wire(clock, random, options, {
      onRoom: () => this.server.onRoom(),
      onArrival: () => this.client.onArrival(),
    });
    const [near, far] = [from.address, to.address];
    this.wires = [toServer, toClient];
    this.client = new SimulatedSocket(from.thread, near, far, toClient, toServer, options);
    this.server = new SimulatedSocket(to.thread, far, near, toServer, toClient, options);
  }

  get open(): boolean {
    return !this.client.closed && !this.server.closed;
  }

  /** Nothing passes, in either direction and with no sign, until the returned function is called. */
  stall(): () => void {
    const resumes = this.wires.map((wire) => wire.stall());
    return () => resumes.forEach((resume) => resume());
  }

  /** Both ends get a reset, and what is in flight is lost. */
  reset(): void {
    for (const wire of this.wires) wire.reset();
  }
}
