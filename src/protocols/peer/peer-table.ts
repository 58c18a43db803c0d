import { Refs } from "../../base/refs.js";
import type { Cancel, Scheduler } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { LINGER_MS } from "./lifecycle.js";
import { Liveness } from "./liveness.js";
import { Peer, type FrameHandler, type Link, type PeerHost, type Protocol } from "./peer.js";
import type { FirstProfile } from "./profile.js";
import type { Reporter } from "./reporter.js";
import { Requests } from "./requests.js";
import type { ProtocolSettings } from "./settings.js";
import { addTraffic, noTraffic, type Traffic } from "./trace.js";
import { WorkerMemory } from "./worker-memory.js";

/** An unref'd worker asks this seldom whether its sends have arrived, and stays this long to. */
const CONFIRM_MS = 20;

/** Something that a floor above keeps for each peer. It is made on first use, and goes with the peer. */
export class PerPeer<T> {
  constructor(
    private readonly slot: number,
    private readonly create: (peer: Peer) => T,
  ) {}

  of(peer: Peer): T {
    return peer.stateIn(this.slot, this.create);
  }
}

interface NewPeer {
  /** From `nextEndpointId`, if the peer had to be told it beforehand. */
  readonly id?: number;
  /** The peer whose lane it takes over. */
  readonly predecessor?: Peer;
}

/** The peers of one worker, and what they share. */
export class PeerTable implements PeerHost {
  readonly requests = new Requests<Peer>();
  readonly refs: Refs;
  readonly memory: WorkerMemory;
  readonly liveness: Liveness;
  readonly #protocols: Protocol[] = [];
  private readonly handlers = new Array<FrameHandler | undefined>(256).fill(undefined);
  private readonly peers = new Map<U64, Peer>();
  private readonly pastTraffic = noTraffic();
  /** Lanes that outlive their peers for a moment. */
  private readonly lingering = new Map<Lane, Cancel>();
  private confirmationDue = false;
  private slots = 0;
  private lastEndpointId = 1;

  constructor(
    readonly settings: ProtocolSettings,
    readonly scheduler: Scheduler,
    readonly reporter: Reporter,
  ) {
    this.refs = new Refs(scheduler, () => this.confirmSoon());
    this.liveness = new Liveness(scheduler, this.refs, settings.keepalive);
    this.memory = new WorkerMemory(settings.limits.maxWorkerBytes, scheduler, () => this.size);
  }

  get size(): number {
    return this.peers.size;
  }

  get protocols(): readonly Protocol[] {
    return this.#protocols;
  }

  get frameHandlers(): readonly (FrameHandler | undefined)[] {
    return this.handlers;
  }

  /** Of peers present and departed. */
  get traffic(): Traffic {
    const total = { ...this.pastTraffic };
    for (const peer of this.peers.values()) addTraffic(total, peer.traffic);
    return total;
  }

  addProtocol(protocol: Protocol): void {
    this.#protocols.push(protocol);
    for (const [id, handler] of Object.entries(protocol.frames))
      this.handlers[Number(id)] = handler;
  }

  perPeer<T>(create: (peer: Peer) => T): PerPeer<T> {
    return new PerPeer(this.slots++, create);
  }

  /** Odd, like the ids that native checks before use, and never reused. */
  nextEndpointId(): number {
    return (this.lastEndpointId += 2);
  }

  /** Makes a peer, and gives its link. */
  add<L extends Link>(
    profile: FirstProfile,
    createLink: (peer: Peer) => L,
    { id = this.nextEndpointId(), predecessor }: NewPeer = {},
  ): L {
    const peer = new Peer(this, id, profile, createLink, predecessor);
    this.peers.set(id, peer);
    return peer.link as L;
  }

  find(id: U64): Peer | undefined {
    return this.peers.get(id);
  }

  forget(peer: Peer): void {
    this.peers.delete(peer.id);
    addTraffic(this.pastTraffic, peer.traffic);
  }

  all(): Peer[] {
    return [...this.peers.values()];
  }

  /** Closes a lane in a moment, or at `stopLingering`. */
  linger(lane: Lane): void {
    this.lingering.set(
      lane,
      this.scheduler.after(LINGER_MS, () => this.stopLingering(lane)),
    );
  }

  stopLingering(lane: Lane): void {
    this.lingering.get(lane)?.();
    if (this.lingering.delete(lane)) lane.close();
  }

  /** Ends every peer and lane that is left. */
  close(): void {
    for (const peer of this.all()) peer.lifecycle.raise("force");
    for (const lane of this.lingering.keys()) this.stopLingering(lane);
  }

  /** A process that ends resets its sockets, with what they hold. These flushes keep it until that has arrived. */
  private confirmSoon(): void {
    if (this.confirmationDue || this.size === 0) return;
    this.confirmationDue = true;
    this.scheduler.after(CONFIRM_MS, () => {
      this.confirmationDue = false;
      for (const peer of this.all()) if (!peer.ledger.isConfirmed) void peer.flush(undefined);
    });
  }
}
