import { UcxError, withContext } from "../../base/errors.js";
import { Deferred } from "../../base/operation.js";
import type { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import { Lane, type LaneOwner } from "../../transports/lane.js";
import type { Pipe } from "../../transports/pipe.js";
import { AmInbox } from "../am/inbox.js";
import type { Context } from "../context.js";
import { dispatch } from "../dispatch.js";
import { frameName } from "../frame-ids.js";
import type { ErrorMode } from "../settings.js";
import { StreamInbox } from "../stream/inbox.js";
import { TagQueues } from "../tag/matcher.js";
import { addTraffic, TRACED_HEAD_BYTES } from "../trace.js";
import { Loans } from "../transfer/loans.js";
import { Inflow } from "./flow.js";
import { Flusher } from "./flush.js";
import { Liveness } from "./liveness.js";
import { Outbox } from "./outbox.js";
import { Need, PendingList, type Pending, type PendingOperation } from "./pending.js";

/** The part of a peer that depends on how it was connected. Wireup provides it. */
export interface Link {
  /** A frame that no protocol claims. */
  onFrame(id: number, frame: Reader, lane: Lane): void;
  onLaneEnd(lane: Lane, error: Error | undefined): void;
  /** A send is waiting for the peer's id for this endpoint. */
  requestRemoteId(): void;
  /** Everything is flushed: take leave of the peer, and then end it. */
  disconnect(): void;
  /** The peer has ended: let go of what the link holds. */
  release(error: UcxError | undefined): void;
}

/** The protocol state behind one endpoint, and the one path by which it ends. */
export class Peer<L extends Link = Link> implements LaneOwner {
  readonly link: L;
  readonly outbox: Outbox = new Outbox(this);
  readonly flusher: Flusher = new Flusher(this);
  readonly inflow: Inflow;
  readonly liveness: Liveness = new Liveness(this);
  readonly tags: TagQueues = new TagQueues();
  ams: AmInbox = new AmInbox(this);
  readonly stream: StreamInbox = new StreamInbox(this);
  readonly ready = new Deferred<undefined>();
  readonly closed = new Deferred<{ readonly error?: UcxError }>();
  /** Every lane that the peer's frames arrive on. */
  readonly lanes = new Set<Lane>();
  /** The lane to send on, while there is one. */
  lane: Lane | undefined = undefined;
  loans: Loans | undefined = undefined;
  /** The peer's id for this endpoint, or 0 while it is unknown. */
  remoteId: U64 = 0;
  /** The peer is ucxjs, and takes our own frames too. */
  extended = false;
  /** Native, by address: its frames name their endpoint, and may come on any lane. */
  routesById = false;
  /** Native, and of a release that sends a rendezvous as one put when given a key. */
  putsOnRequest = false;
  /** A native sender that has not said who it is. It has no endpoint. */
  anonymous = false;
  /** The endpoint is joined to itself, and holds both ends of its lane. */
  loopback = false;
  /** The user's object for this peer, once one was needed. */
  endpoint: object | undefined = undefined;
  /** The lane in use, or the last one, and why it was chosen. */
  route:
    | { readonly pipe: Pick<Pipe, "transport" | "device">; readonly reasons: readonly string[] }
    | undefined = undefined;
  /** Why new sends are refused, once they are. */
  refusal: UcxError | undefined = undefined;
  /** The closing under way, once there is one. */
  closing: Promise<void> | undefined = undefined;
  ended = false;
  /** Why it ended, unless that was a clean close. */
  error: UcxError | undefined = undefined;
  /** Goes up whenever unfinished work advances. */
  progress = 0;
  readonly pending = new PendingList();
  /** How many of the pending operations need frames from the peer. */
  owed = 0;
  /** Gets and atomics that have been sent and not yet answered. */
  rmaReplies = 0;
  /** Called when `owed` falls to 0. */
  onSettled: (() => void) | undefined = undefined;

  constructor(
    readonly context: Context,
    public name: string,
    public errorMode: ErrorMode,
    createLink: (peer: Peer) => L,
    readonly id = context.nextEndpointId(),
  ) {
    this.inflow = new Inflow(this);
    this.link = createLink(this);
    context.peers.set(this.id, this);
  }

  /** Makes a lane for this peer. The caller starts its input with `pipe.attach`. */
  addLane(pipe: Pipe): Lane {
    const { scheduler, settings } = this.context;
    const lane = new Lane(pipe, this, scheduler, settings.maxReceiveFrameBytes);
    this.lanes.add(lane);
    return lane;
  }

  dropLane(lane: Lane): void {
    lane.close();
    this.disownLane(lane);
  }

  disownLane(lane: Lane): void {
    if (this.lanes.delete(lane)) addTraffic(this.context.pastTraffic, lane);
  }

  /** Wireup is done: send what has queued. */
  establish(lane: Lane, reasons: readonly string[]): void {
    const { transport, device, sideChannel } = lane.pipe;
    this.lane = lane;
    this.route = { pipe: { transport, device }, reasons };
    if (sideChannel && !this.loopback) {
      this.loans = new Loans(sideChannel);
      this.context.regions.lendTo(this.loans);
    }
    this.ready.resolve(undefined);
    const { endpoints } = this.context.tracer;
    if (endpoints.hasSubscribers)
      endpoints.publish({ type: "ready", peer: this.name, transport, device });
    this.liveness.start();
    this.outbox.pump();
  }

  get bytesHeard(): number {
    let total = 0;
    for (const lane of this.lanes) total += lane.bytesReceived;
    return total;
  }

  speaksFor(other: Peer): boolean {
    return other === this || (this.routesById && other.routesById);
  }

  /** The endpoint that a frame from this peer names, unless that has gone. */
  addressee(id: U64): Peer | undefined {
    const peer = this.routesById ? this.context.peers.get(id) : this;
    return peer && this.speaksFor(peer) ? peer : undefined;
  }

  /** Registers an operation for the failure path, or changes what it needs. */
  track(operation: Pending, need: Need): void {
    const before = operation.tracking?.need ?? Need.Nothing;
    this.pending.set(operation, need);
    this.account(before, need);
  }

  untrack(operation: Pending): void {
    const before = operation.tracking?.need;
    if (before === undefined) return;
    this.pending.delete(operation);
    this.account(before, Need.Nothing);
  }

  /** The peer has left, though there may be more to read from it: write nothing further. */
  stopSending(reason: UcxError): void {
    this.refusal ??= reason;
    this.lane = undefined;
    this.liveness.stop();
    this.inflow.drain();
  }

  /** Ends the peer because of `cause`, which gets its name. */
  fail(cause: unknown): void {
    if (!this.ended) this.end(withContext(this.name, cause));
  }

  /** Settles everything that belongs to the peer. Safe to enter twice, and from any handler. */
  end(error?: UcxError): void {
    if (this.ended) return;
    const { context } = this;
    this.ended = true;
    this.error = error;
    const reason = (this.refusal = error ?? this.refusal ?? this.closedHere());
    context.peers.delete(this.id);
    if (this.loans) context.regions.stopLending(this.loans);
    this.loans?.close(this.lane?.closed === false);
    this.link.release(error);
    for (const lane of this.lanes) this.dropLane(lane);
    this.lane = undefined;

    this.liveness.stop();
    this.inflow.end();
    this.outbox.failAll(reason);
    this.flusher.failAll(reason);
    for (const operation of this.pending.operations()) operation.fail(reason);
    this.pending.clear();
    this.onSettled?.();
    this.tags.cancelAll(reason);
    this.stream.end();
    this.ready.reject(reason);
    this.closed.resolve(error ? { error } : {});
    const { endpoints } = context.tracer;
    if (endpoints.hasSubscribers) endpoints.publish({ type: "closed", peer: this.name, error });
  }

  closedHere(): UcxError {
    return new UcxError("UCS_ERR_CANCELED", `${this.name}: the endpoint was closed`);
  }

  lost(cause: Error | undefined): UcxError {
    const detail = cause ? ` (${cause.message})` : "";
    const message = `${this.name}: the connection was lost${detail}; the peer died, or closed by force`;
    return new UcxError("UCS_ERR_CONNECTION_RESET", message);
  }

  closedThere(): UcxError {
    return new UcxError("UCS_ERR_CONNECTION_RESET", `${this.name}: the peer closed the endpoint`);
  }

  describePending(): PendingOperation[] {
    return [
      ...this.outbox.describe(),
      ...this.flusher.describe(),
      ...[...this.pending.operations()].map((operation) => operation.describe()),
      ...this.tags.describe(),
      ...this.stream.describe(),
    ].map((operation) => ({ ...operation, peer: this.name }));
  }

  onFrame(id: number, frame: Reader, lane: Lane): void {
    dispatch(this, id, frame, lane);
  }

  get tracesFrames(): boolean {
    return this.context.tracer.frames.hasSubscribers;
  }

  traceFrame(
    direction: "send" | "receive",
    id: number,
    length: number,
    head: Uint8Array,
    lane: Lane,
  ): void {
    this.context.tracer.frames.publish({
      direction,
      peer: this.name,
      transport: lane.pipe.transport,
      id,
      name: frameName(id),
      length,
      head: head.slice(0, TRACED_HEAD_BYTES),
    });
  }

  onPartialInput(): void {
    this.liveness.reassure();
  }

  onWritable(): void {
    this.liveness.drained = true;
    this.progress++;
    this.outbox.pump();
  }

  onLaneEnd(lane: Lane, error: Error | undefined): void {
    this.link.onLaneEnd(lane, error);
  }

  onLaneFault(_lane: Lane, error: unknown): void {
    this.fail(error);
  }

  private account(before: Need, after: Need): void {
    this.progress++;
    this.owed += Number(after !== Need.Nothing) - Number(before !== Need.Nothing);
    if (this.ended) return;
    this.inflow.reconsider();
    if (before === Need.Completion) this.flusher.advance();
    if (this.owed === 0) this.onSettled?.();
  }
}

export function isPeer(owner: LaneOwner): owner is Peer {
  return owner instanceof Peer;
}
