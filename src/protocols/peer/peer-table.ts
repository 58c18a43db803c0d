import type { UcxError } from "../../base/errors.js";
import { Refs } from "../../base/refs.js";
import type { Cancel, Scheduler } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { MemoryBudget } from "../flow/budget.js";
import { Leftovers } from "../flow/leftovers.js";
import { LINGER_MS } from "./lifecycle.js";
import { Liveness } from "./liveness.js";
import type { Loss } from "./loss.js";
import type { Link } from "./link.js";
import { Peer, type PeerHost } from "./peer.js";
import type { FrameHandler, Protocol } from "./protocol.js";
import type { FirstProfile } from "./profile.js";
import type { Reporter } from "./reporter.js";
import { Requests } from "./requests.js";
import type { ProtocolSettings } from "./settings.js";
import { addTraffic, noTraffic, type Traffic } from "./trace.js";

/** A worker asks this seldom whether its sends have arrived, and an unref'd one stays this long to. */
const CONFIRM_MS = 20;
/** A close reports only the first, and the others are kept in case that one is reported meanwhile. */
const MAX_KEPT_LOSSES = 64;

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
  readonly memory: MemoryBudget;
  readonly leftovers: Leftovers;
  readonly liveness: Liveness;
  readonly #protocols: Protocol[] = [];
  private readonly handlers = new Array<FrameHandler | undefined>(256).fill(undefined);
  private readonly peers = new Map<U64, Peer>();
  private readonly pastTraffic = noTraffic();
  /** Lanes that outlive their peers for a moment. */
  private readonly lingering = new Map<Lane, Cancel>();
  private unconfirmed = new Set<Peer>();
  private cancelConfirmation: Cancel | undefined = undefined;
  /** On endpoints that were dialled, and have ended. */
  private losses: Loss[] = [];
  private slots = 0;
  private lastEndpointId = 1;

  constructor(
    readonly settings: ProtocolSettings,
    readonly scheduler: Scheduler,
    readonly reporter: Reporter,
    /** The worker's. */
    readonly uuid: bigint,
  ) {
    this.refs = new Refs(scheduler, () => this.peers.forEach((peer) => this.confirmSoon(peer)));
    this.liveness = new Liveness(scheduler, this.refs, settings.keepalive);
    this.memory = new MemoryBudget(
      settings.limits.maxWorkerBytes,
      scheduler,
      this.refs,
      () => this.size,
    );
    this.leftovers = new Leftovers(this.memory, settings.limits.maxDepartedBytes);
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

  /** A loss on an endpoint that the program has dialled, of which it has not heard. */
  get unreportedLoss(): UcxError | undefined {
    return this.losses.find(({ reported }) => !reported)?.error;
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
    if (this.unconfirmed.delete(peer) && this.unconfirmed.size === 0) this.stopConfirming();
    addTraffic(this.pastTraffic, peer.traffic);
    const { loss, profile } = peer;
    // Until its stack is read, an error keeps the objects of those frames alive, the peer among them.
    if (!profile.dialled || loss.error?.stack === undefined) return;
    this.losses = [...this.losses.filter(({ reported }) => !reported), loss].slice(
      0,
      MAX_KEPT_LOSSES,
    );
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

  /** Without an answer, a peer that dies long after it has had everything would count as a loss. */
  confirmSoon(peer: Peer): void {
    this.unconfirmed.add(peer);
    this.cancelConfirmation ??= this.scheduler.after(CONFIRM_MS, () => {
      const peers = this.unconfirmed;
      this.stopConfirming();
      for (const { receipts } of peers) this.scheduler.ready.soon(() => receipts.confirm());
    });
  }

  private stopConfirming(): void {
    this.cancelConfirmation?.();
    this.cancelConfirmation = undefined;
    this.unconfirmed = new Set();
  }
}
