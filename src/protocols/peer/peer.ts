import { UcxError, type UcxErrorCode } from "../../base/errors.js";
import { abortable, paced, quiet } from "../../base/operation.js";
import type { Reader } from "../../base/reader.js";
import { IDLE, Job, runSteps, type Work } from "../../base/ready-queue.js";
import type { Refs } from "../../base/refs.js";
import type { Scheduler } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import { Lane, Pause, type LaneOwner } from "../../transports/lane.js";
import type { Pipe } from "../../transports/pipe.js";
import type { MemoryBudget } from "../flow/budget.js";
import { Credit } from "../flow/credit.js";
import { Flow, LIMIT_NAMES, METERED_CHANNELS, type MeteredChannel } from "../flow/flows.js";
import { Inflow, type InflowHost, type Stranded } from "../flow/inflow.js";
import type { Leftovers } from "../flow/leftovers.js";
import { FIRST_EXTENSION_ID, FrameId, frameName } from "../wire/frame-ids.js";
import { Channel } from "./channels.js";
import { Closing } from "./closing.js";
import { FLUSH_STEP_WEIGHT, Ledger } from "./ledger.js";
import { Lifecycle } from "./lifecycle.js";
import type { Link } from "./link.js";
import type { Liveness, LivenessHost } from "./liveness.js";
import { Loss } from "./loss.js";
import { Copies, Outbox } from "./outbox.js";
import type { PendingOperation } from "./pending.js";
import { createProfile, type FirstProfile, type Profile } from "./profile.js";
import type { FrameHandler, Protocol } from "./protocol.js";
import { Receipts } from "./receipts.js";
import type { Reporter } from "./reporter.js";
import type { Requests } from "./requests.js";
import type { ProtocolSettings } from "./settings.js";
import { addTraffic, noTraffic, TRACED_HEAD_BYTES, type Traffic } from "./trace.js";

/** What all the peers of one worker share. */
export interface PeerHost {
  readonly settings: ProtocolSettings;
  readonly scheduler: Scheduler;
  readonly refs: Refs;
  readonly reporter: Reporter;
  readonly requests: Requests<Peer>;
  readonly liveness: Liveness;
  readonly memory: MemoryBudget;
  readonly leftovers: Leftovers;
  readonly protocols: readonly Protocol[];
  /** By frame id. */
  readonly frameHandlers: readonly (FrameHandler | undefined)[];
  find(id: U64): Peer | undefined;
  /** Has the peer's `receipts.confirm` called in a moment. */
  confirmSoon(peer: Peer): void;
  forget(peer: Peer): void;
}

/** The lane that was chosen, and why. */
export interface LaneChoice {
  readonly pipe: Pick<Pipe, "transport" | "device">;
  readonly reasons: readonly string[];
}

/** Answers are written whether or not there is room. A peer that never reads them is cut off here. */
const MAX_ANSWER_BACKLOG_BYTES = 64 * 1024 * 1024;
const MAX_WAITING_TRANSFERS = 1_000_000;

/**
 * The connection behind one endpoint. It joins the life cycle, the outbox, the ledger and the inflow
 * to its lanes, and knows no protocol.
 */
export class Peer implements LaneOwner, Work, InflowHost, LivenessHost {
  readonly lifecycle: Lifecycle;
  readonly closing = new Closing(this);
  readonly outbox: Outbox;
  readonly ledger: Ledger;
  readonly inflow: Inflow;
  readonly receipts: Receipts;
  readonly loss = new Loss();
  /**
   * Whose order its messages keep. A native peer may go on sending after our endpoint has closed, and
   * its lane then passes to a new `Peer`. All of those have the first as their sender.
   */
  readonly sender: Peer;
  readonly link: Link;
  private known: Profile;
  private sendLane: Lane | undefined = undefined;
  #laneChoice: LaneChoice | undefined = undefined;
  #maxFrameBytes: number;
  /** Every lane that the peer's frames arrive on. */
  readonly #lanes = new Set<Lane>();
  private readonly sending: Job;
  /** By `PerPeer` slot. */
  private readonly protocolStates: unknown[] = [];
  private readonly pastTraffic = noTraffic();
  private refusalsTold: Set<UcxErrorCode> | undefined = undefined;
  private drains = 0;
  private uncommitted = false;

  constructor(
    readonly host: PeerHost,
    readonly id: number,
    profile: FirstProfile,
    createLink: (peer: Peer) => Link,
    predecessor: Peer | undefined,
  ) {
    const { scheduler, settings, memory } = host;
    this.known = createProfile(profile);
    this.#maxFrameBytes = settings.maxSendFrameBytes;
    this.sender = predecessor?.sender ?? this;
    const advance = (): void => this.advance();
    const creditOf = (flow: Flow): Credit => new Credit(this, flow, 0, advance);
    const credits = [creditOf(Flow.Tag), creditOf(Flow.Am), creditOf(Flow.Stream)] as const;
    this.ledger = new Ledger(this.isUcxjs, advance);
    this.outbox = new Outbox(credits, new Copies(memory, settings.limits.maxAbortedBytes));
    this.lifecycle = new Lifecycle(this.closing, scheduler, settings.timeouts.closeMs);
    this.inflow = new Inflow(this, memory, host.leftovers, settings.limits, this.isUcxjs);
    this.receipts = new Receipts(this, () => host.confirmSoon(this));
    this.sending = new Job(scheduler.ready, this);
    this.link = createLink(this);
  }

  get profile(): Profile {
    return this.known;
  }

  get name(): string {
    return this.known.name;
  }

  get refs(): Refs {
    return this.host.refs;
  }

  get isUcxjs(): boolean {
    return this.known.kind === "ucxjs";
  }

  get routesById(): boolean {
    const { kind } = this.known;
    return kind === "address" || kind === "anonymous";
  }

  get ended(): boolean {
    return this.lifecycle.state === "closed";
  }

  /** The lane to send on, while there is one. */
  get lane(): Lane | undefined {
    return this.sendLane;
  }

  get lanes(): ReadonlySet<Lane> {
    return this.#lanes;
  }

  /** Undefined until wireup is done. */
  get laneChoice(): LaneChoice | undefined {
    return this.#laneChoice;
  }

  /** The longest frame to send. */
  get maxFrameBytes(): number {
    return this.#maxFrameBytes;
  }

  get traffic(): Traffic {
    const total = { ...this.pastTraffic };
    for (const lane of this.#lanes) addTraffic(total, lane);
    return total;
  }

  /** Grows by about one for each byte of input. */
  get activity(): number {
    let total = this.pastTraffic.bytesReceived;
    for (const lane of this.#lanes) total += lane.activity;
    return total;
  }

  /** A full pipe that drains counts too: it may be all that shows of a long put. */
  get signsOfLife(): number {
    return this.activity + this.drains;
  }

  /**
   * Whether a message that is announced now is still taken for a handler. During our close that
   * lasts until our own messages are confirmed: the peer may be closing too, but cannot go on for ever.
   */
  get takesAnnouncements(): boolean {
    const { refusal, draining } = this.lifecycle;
    return !refusal || (draining && !this.ledger.isConfirmed);
  }

  get paused(): boolean {
    return this.inflow.paused;
  }

  get tracesFrames(): boolean {
    return this.host.reporter.tracesFrames;
  }

  /** A protocol's state for this peer. `PerPeer` is the way to it. */
  stateIn<T>(slot: number, create: (peer: Peer) => T): T {
    return (this.protocolStates[slot] ??= create(this)) as T;
  }

  /** The first answer that any protocol gives. */
  askProtocols<T>(question: (protocol: Protocol) => T | undefined): T | undefined {
    let answer;
    for (const protocol of this.host.protocols) answer ??= question(protocol);
    return answer;
  }

  speaksFor(other: Peer): boolean {
    return other === this || (this.routesById && other.routesById);
  }

  /** The endpoint that a frame from this peer names, unless that has gone. */
  addressee(id: U64): Peer | undefined {
    const peer = this.routesById ? this.host.find(id) : this;
    return peer && this.speaksFor(peer) ? peer : undefined;
  }

  *describePending(): Iterable<PendingOperation> {
    const others = this.host.protocols.flatMap((protocol) => [
      protocol.pending?.(this) ?? [],
      protocol.serving?.(this) ?? [],
    ]);
    for (const operations of [
      this.outbox.describe(this.sendLane),
      this.ledger.describe(),
      ...others,
    ])
      for (const operation of operations) yield { ...operation, peer: this.name };
  }

  // Wireup

  /** Wireup has learnt more of the peer. */
  learn(facts: Partial<Profile>): void {
    const profile = (this.known = createProfile({ ...this.known, ...facts }));
    this.#maxFrameBytes = Math.min(this.#maxFrameBytes, profile.maxFrameBytes ?? Infinity);
    const { limits } = facts;
    for (const channel of limits ? METERED_CHANNELS : []) {
      const { [LIMIT_NAMES[channel]]: bytes, maxUnexpectedMessages: messages } = profile.limits;
      this.outbox.credits[channel].open({ bytes, messages });
    }
    this.updateKeepalive();
    this.advance();
  }

  /** Makes a lane for this peer. The caller opens it. */
  addLane(pipe: Pipe): Lane {
    const { scheduler, settings } = this.host;
    const lane = new Lane(
      pipe,
      this,
      scheduler,
      settings.maxReceiveFrameBytes,
      this.isUcxjs ? 0 : 1,
    );
    this.#lanes.add(lane);
    return lane;
  }

  /** The lane no longer counts as this peer's. It stays open. */
  disownLane(lane: Lane): void {
    if (this.#lanes.delete(lane)) addTraffic(this.pastTraffic, lane);
  }

  giveLane(lane: Lane, to: Peer): void {
    this.#lanes.delete(lane);
    to.#lanes.add(lane);
    lane.moveTo(to);
    lane.setPaused(Pause.Backlog, to.paused);
  }

  /** Wireup is done: send on this lane. */
  wire(lane: Lane, reasons: readonly string[]): void {
    const { transport, device } = lane.pipe;
    this.#laneChoice = { pipe: { transport, device }, reasons };
    if (this.lifecycle.state !== "departing" && !this.ended) this.sendLane = lane;
    this.lifecycle.raise("wired");
  }

  /** Tells the flows and the protocols that there is a lane. */
  announce(): void {
    const lane = this.sendLane;
    if (!lane) return;
    const { transport, device } = lane.pipe;
    for (const backlog of this.inflow.backlogs) backlog.welcome();
    for (const protocol of this.host.protocols) protocol.onWired?.(this, lane);
    this.host.reporter.traceEndpoint({ type: "ready", peer: this.name, transport, device });
    this.updateKeepalive();
    this.advance();
  }

  /** Nothing more is sent. */
  unwire(): void {
    this.sendLane = undefined;
    this.updateKeepalive();
  }

  /** A close has its own deadline, and would take the answers to probes for progress. */
  updateKeepalive(): void {
    const needed = this.known.errorMode === "peer" && this.sendLane?.pipe.detectsDeath === false;
    if (needed && this.lifecycle.state === "open") this.host.liveness.watch(this);
    else this.host.liveness.unwatch(this);
  }

  // Sending

  /**
   * The lane, if a message of one frame may be written to it now without queuing; credit is then
   * taken. The caller follows with `sent`.
   */
  admit(channel: MeteredChannel, bytes: number): Lane | undefined {
    const { outbox } = this;
    const lane = this.sendLane;
    if (lane === undefined || this.lifecycle.refusal !== undefined || outbox.hasMessages)
      return undefined;
    if (lane.blocked && !this.canBuffer(lane, bytes)) return undefined;
    return outbox.credits[channel].take(bytes) ? lane : undefined;
  }

  sent(lane: Lane, bytes: number): Promise<void> {
    this.ledger.noteSend(lane);
    lane.commit();
    return paced(this.host.scheduler, bytes);
  }

  /** The lane for an acknowledgement, which never waits in the outbox. Follow with `commitAnswer`. */
  answerLane(): Lane | undefined {
    const lane = this.sendLane;
    if (lane === undefined || !this.hasAnswerRoom(lane)) return undefined;
    this.ledger.noteAnswer(lane.framesSent + 1);
    return lane;
  }

  /** A put is acknowledged on the lane that it came on. */
  acknowledgePut(lane: Lane, serial: number): void {
    if (!this.hasAnswerRoom(lane)) return;
    lane.begin(FrameId.PutAck, 4).u32(serial);
    lane.commitAnswer();
  }

  probe(): void {
    if (this.sendLane) this.ledger.probe(this.sendLane);
  }

  /** The program's flush, which also covers what a protocol has yet to give to the outbox. */
  flushAll(signal: AbortSignal | undefined): Promise<void> {
    const held = this.host.protocols.flatMap((protocol) => protocol.whenSent?.(this) ?? []);
    if (held.length === 0) return this.flush(signal);
    const flushed = Promise.all(held).then(() => this.flush(undefined));
    return quiet(abortable(flushed, signal));
  }

  flush(signal: AbortSignal | undefined): Promise<void> {
    if (this.ended) return quiet(this.closing.flush());
    this.lifecycle.sendBuffered();
    const flush = this.ledger.addFlush(this.outbox.lastSequence);
    this.host.scheduler.ready.soon(() => this.advance());
    return flush.promise(this.host, signal);
  }

  /**
   * Moves on whatever can: sends, then flushes, then the close, then the pause. Whoever changes
   * the outbox or the ledger calls this; it is cheap, and safe at any time between two frames.
   */
  advance(): void {
    const isAtRest =
      this.outbox.isEmpty && this.ledger.isAtRest && this.inflow.isAtRest && this.lifecycle.isOpen;
    if (!isAtRest) this.sending.run();
  }

  step(): number {
    const { outbox, ledger } = this;
    const lane = this.sendLane;
    const bytes = lane === undefined || lane.blocked ? IDLE : this.write(lane);
    const flushes = ledger.hasFlushes && !this.ended;
    const more = flushes && ledger.advanceFlushes(this.sendLane, outbox.oldestSequence);
    return more ? Math.max(bytes, FLUSH_STEP_WEIGHT) : bytes;
  }

  afterSteps(): void {
    const { outbox, ledger, lifecycle } = this;
    const lane = this.sendLane;
    if (this.uncommitted) lane?.commit();
    this.uncommitted = false;
    if (outbox.transferCount > MAX_WAITING_TRANSFERS) throw notReading();
    if (lane && outbox.hasMessages) this.clearObstacles();
    if (lifecycle.draining) this.closing.advance();
    this.inflow.pauseUnless(ledger.awaitsPeer || (lifecycle.draining && !ledger.isConfirmed));
  }

  // Closing

  /** Once the peer has ended, lets go of all that it has left unread. */
  async discard(): Promise<void> {
    const { protocols, scheduler } = this.host;
    await this.lifecycle.closed;
    for (const protocol of protocols)
      await runSteps(scheduler.ready, protocol.discard?.(this) ?? []);
  }

  /** Ends the peer because of `cause`, which gets its name. */
  fail(cause: unknown): void {
    this.lifecycle.raise("fault", cause);
  }

  /** A send was refused, and the program may not be listening. Said once for each cause. */
  warnOfRefusal(reason: UcxError): void {
    if (this.lifecycle.error || this.refusalsTold?.has(reason.code)) return;
    (this.refusalsTold ??= new Set()).add(reason.code);
    const message = `${reason.message}; a send was refused for this reason`;
    this.warn(new UcxError(reason.code, message));
  }

  // Lanes

  onFrame(id: number, frame: Reader, lane: Lane): void {
    const known = id < FIRST_EXTENSION_ID || this.isUcxjs;
    const handler = known ? this.host.frameHandlers[id] : undefined;
    // Frames that no protocol handles are about the connection itself.
    if (handler === undefined) this.link.onFrame(id, frame, lane);
    else handler(this, frame, lane);
  }

  onWritable(): void {
    this.drains++;
    this.ledger.noteProgress();
    this.advance();
  }

  onLaneEnd(lane: Lane, error: Error | undefined): void {
    this.link.onLaneEnd(lane, error);
  }

  onLaneFault(error: unknown): void {
    this.fail(error);
  }

  traceFrame(
    direction: "send" | "receive",
    id: number,
    length: number,
    head: Uint8Array,
    lane: Lane,
  ): void {
    this.host.reporter.traceFrame({
      direction,
      peer: this.name,
      transport: lane.pipe.transport,
      id,
      name: frameName(id),
      length,
      head: head.slice(0, TRACED_HEAD_BYTES),
    });
  }

  pauseLanes(paused: boolean): void {
    for (const lane of this.#lanes) lane.setPaused(Pause.Backlog, paused);
  }

  testLanes(): void {
    for (const lane of this.#lanes) {
      if (lane.blocked) continue;
      lane.begin(FrameId.Keepalive, 0);
      lane.commitAnswer();
    }
  }

  stranded(channel: MeteredChannel | undefined): Stranded | undefined {
    return this.askProtocols((protocol) => protocol.stranded?.(this, channel));
  }

  warn(warning: UcxError): void {
    this.host.reporter.warn(warning);
  }

  private write(lane: Lane): number {
    if (this.ledger.nextToPush?.push?.(lane)) {
      this.uncommitted = true;
      return 0;
    }
    const send = this.outbox.isEmpty ? undefined : this.outbox.takeNext();
    if (send === undefined) return IDLE;
    const before = lane.framesSent;
    const bytes = send.write(lane);
    this.ledger.noteProgress();
    if (lane.framesSent === before) return bytes;
    this.uncommitted = true;
    if (send.channel !== Channel.Reply)
      this.ledger.noteWritten(lane, send.channel === Channel.Call);
    else this.ledger.noteAnswer(lane.framesSent);
    return bytes;
  }

  /** Asks the peer for what the queued sends wait for. */
  private clearObstacles(): void {
    const { outbox } = this;
    if (this.known.remoteId === 0 && outbox.awaitsWireup()) this.link.requestRemoteId();
    for (const channel of METERED_CHANNELS) {
      const send = outbox.firstOn(channel);
      if (send?.obstacle() === "credit") outbox.credits[channel].ask(send.cost());
    }
  }

  private canBuffer(lane: Lane, bytes: number): boolean {
    return (
      !lane.closed &&
      bytes < lane.pipe.tuning.inPlaceBytes &&
      lane.queuedBytes + bytes < this.host.settings.limits.maxSendQueueBytes
    );
  }

  private hasAnswerRoom(lane: Lane): boolean {
    if (!lane.blocked) return true;
    const { maxSendQueueBytes } = this.host.settings.limits;
    if (lane.queuedBytes <= maxSendQueueBytes + MAX_ANSWER_BACKLOG_BYTES) return true;
    this.fail(notReading());
    return false;
  }
}

function notReading(): UcxError {
  return new UcxError(
    "UCS_ERR_EXCEEDS_LIMIT",
    "the peer keeps asking, but does not read the answers",
  );
}
