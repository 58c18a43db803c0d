import { invariant } from "../../base/invariant.js";
import type { Lane } from "../../transports/lane.js";
import { FrameId } from "../wire/frame-ids.js";
import { Allowance } from "./allowance.js";
import { CHANNELS, OPENING_CREDIT, type MeteredChannel } from "./channels.js";
import type { Limits } from "./settings.js";
import type { Amount, ReportLeftover, WorkerMemory } from "./worker-memory.js";

/** What every waiting message takes beside its bytes. */
export const ROW_WEIGHT = 16;
/** The most that one takes: it is then an object with a promise or two, and entries in tables. */
export const OBJECT_WEIGHT = 1024;
/** What a handler at work is expected to keep beside its message: its frames, and a reply that waits. */
export const HANDLER_WEIGHT = 2048;
/** Bookkeeping may take this much, and this share of the limit, before it displaces any bytes. */
const SLACK_BYTES = 1024 * 1024;
const SLACK_SHARE = 1 / 2;
/** Credit is given in lumps of this share of what the peer has. */
const LUMP_SHARE = 1 / 4;
/** A peer that takes no credit gets none, so its lumps only have to be long. */
const NATIVE_LUMP = 2 ** 29;
/** A peer that must be read on may go this far past a limit, beyond what one read brings. */
const HARD_LIMIT_FACTOR = 2;
const READ_SLACK: Amount = { bytes: 2 * 1024 * 1024, messages: 64 * 1024 };
/** One that has left may have filled the sockets' buffers, which are read to their end. */
const LEAVING_SLACK: Amount = { bytes: 64 * 1024 * 1024, messages: 4 * 1024 * 1024 };
const NOTHING: Amount = { bytes: 0, messages: 0 };

/** The inflow, as a backlog needs it. */
export interface BacklogOwner {
  /** Mostly false, which keeps the way of a message short. */
  readonly watchesRemovals: boolean;
  /** Throws if the peer has gone far past a limit. */
  onAdded(backlog: Backlog): void;
  onRemoved(): void;
  /** Has `giveCredit` called at the end of the turn. */
  giveCreditSoon(): void;
  answerLane(): Lane | undefined;
}

/** What one peer has sent on one channel that the program has not yet consumed, and its credit. */
export class Backlog {
  readonly maxBytes: number;
  readonly maxMessages: number;
  /** The most memory, with bookkeeping. */
  private readonly maxMemory: number;
  private heldBytes = 0;
  private heldMessages = 0;
  /** Bookkeeping beyond `ROW_WEIGHT`. */
  private overhead = 0;
  /** The memory of messages that no longer wait: their data is fetched, or a handler works on them. */
  private inUse = 0;
  /** The part of the waiting memory that is out of the queue, and that only the program can reach. */
  private handedOut = 0;
  /** Undefined once the peer has departed. */
  private meter: WorkerMemory | undefined;
  private report: ReportLeftover | undefined = undefined;

  /** Credit that has been given, and not yet been seen used. */
  private creditBytes: number;
  private creditMessages: number;
  /** What may still come or go before it is time to give credit. */
  private bytesToLump = Infinity;
  private messagesToLump = Infinity;
  /** Undefined for a native peer, which takes no credit. */
  private readonly allowance: Allowance | undefined;
  private senderWaits = false;
  /** The bytes of the message that the sender waits with. */
  private wantedBytes = 0;

  constructor(
    private readonly owner: BacklogOwner,
    readonly channel: MeteredChannel,
    limits: Limits,
    private readonly worker: WorkerMemory,
    usesCredit: boolean,
  ) {
    this.meter = worker;
    this.maxBytes = stated(limits[CHANNELS[channel].limit]);
    this.maxMessages = stated(limits.maxUnexpectedMessages);
    this.creditBytes = Math.min(this.maxBytes, OPENING_CREDIT.bytes);
    this.creditMessages = Math.min(this.maxMessages, OPENING_CREDIT.messages);
    this.allowance = usesCredit ? new Allowance(worker, () => this.sendRecall()) : undefined;
    this.maxMemory = this.maxBytes * (1 + SLACK_SHARE) + SLACK_BYTES;
    this.startLump();
  }

  get bytes(): number {
    return this.heldBytes;
  }

  get messages(): number {
    return this.heldMessages;
  }

  /** No message waits, and none is fetched or worked on. */
  get isEmpty(): boolean {
    return this.heldMessages === 0 && this.inUse === 0;
  }

  /** What waits, with its bookkeeping. */
  get memory(): number {
    return this.heldBytes + this.heldMessages * ROW_WEIGHT + this.overhead;
  }

  /** The part of that which a queue keeps alive. */
  get queuedMemory(): number {
    return this.memory - this.handedOut;
  }

  /** The sender has said that it waits for credit. */
  get starved(): boolean {
    return this.senderWaits;
  }

  /** Whether the peer has to wait because the worker as a whole is short of memory. */
  get greedy(): boolean {
    return this.worker.isGreedy(this.memory + this.inUse);
  }

  /** Whether its credit does not stop the peer where it has to be stopped. */
  get needsPause(): boolean {
    if (this.allowance) return this.worker.overrun && this.greedy;
    const full = this.heldBytes >= this.maxBytes || this.heldMessages >= this.maxMessages;
    return full || this.memory >= this.maxMemory || this.greedy;
  }

  /** Whether a peer that we read on, or that ignores its credit, has gone too far. */
  isOverrun(leaving: boolean): boolean {
    const { maxBytes, maxMessages, worker } = this;
    const slack = leaving ? LEAVING_SLACK : READ_SLACK;
    const mostBytes = maxBytes * HARD_LIMIT_FACTOR + slack.bytes;
    return (
      this.heldBytes > mostBytes ||
      this.memory > mostBytes + SLACK_BYTES ||
      this.heldMessages > maxMessages * HARD_LIMIT_FACTOR + slack.messages ||
      (!this.allowance && worker.overrun && worker.isGreedy(this.memory - READ_SLACK.bytes))
    );
  }

  get limitName(): string {
    if (this.heldMessages >= this.maxMessages) return "limits.maxUnexpectedMessages";
    const forOthers = this.greedy && this.heldBytes < this.maxBytes && this.memory < this.maxMemory;
    return `limits.${forOthers ? "maxWorkerBytes" : CHANNELS[this.channel].limit}`;
  }

  onWired(): void {
    this.allowance?.welcome();
    this.giveCredit();
  }

  /** Something has arrived and must wait. Throws if the peer has gone far past the limit. */
  add(bytes: number, messages: number): void {
    invariant?.(this.heldBytes >= 0 && this.heldMessages >= 0, "a backlog is below zero");
    this.heldBytes += bytes;
    this.heldMessages += messages;
    this.meter?.add(bytes + messages * ROW_WEIGHT);
    this.pass(bytes, messages);
    this.owner.onAdded(this);
  }

  /** Something that waited has been consumed. */
  remove(bytes: number, messages: number): void {
    this.heldBytes -= bytes;
    this.heldMessages -= messages;
    this.meter?.add(-bytes - messages * ROW_WEIGHT);
    if (this.owner.watchesRemovals) this.owner.onRemoved();
    if ((this.bytesToLump -= bytes) <= 0 || (this.messagesToLump -= messages) <= 0) this.onLump();
  }

  /** Something has arrived, and is consumed at once. */
  pass(bytes: number, messages: number): void {
    this.creditBytes -= bytes;
    this.creditMessages -= messages;
    if ((this.bytesToLump -= bytes) <= 0 || (this.messagesToLump -= messages) <= 0) this.onLump();
  }

  /** Counts bookkeeping, or with a negative amount its end. An `add` or a `remove` follows. */
  addOverhead(bytes: number): void {
    this.overhead += bytes;
    invariant?.(this.overhead >= 0, "a backlog has less than no bookkeeping");
    this.meter?.add(bytes);
  }

  addHandedOut(bytes: number): void {
    this.handedOut += bytes;
    if (this.owner.watchesRemovals) this.owner.onRemoved();
  }

  /** Counts so many messages of this length as in use, or with a negative count as done with. */
  countInUse(length: number, count: 1 | -1): void {
    this.inUse += count * (length + OBJECT_WEIGHT);
    invariant?.(this.inUse >= 0, "less than nothing is in use");
    this.worker.addInUse(count * (length + OBJECT_WEIGHT));
    if (count > 0) return;
    if (this.owner.watchesRemovals) this.owner.onRemoved();
    if (this.senderWaits) this.owner.giveCreditSoon();
  }

  /** Whether one more message of this length may be fetched before its turn. */
  mayFetch(length: number): boolean {
    const inUse = this.inUse + length + OBJECT_WEIGHT;
    return inUse <= this.maxBytes && !this.worker.isGreedy(inUse);
  }

  /** Whether handlers that work on so much are to be given no more. */
  saturates(bytes: number, messages: number): boolean {
    const memory = bytes + messages * (OBJECT_WEIGHT + HANDLER_WEIGHT);
    return (
      bytes >= this.maxBytes ||
      messages >= this.maxMessages ||
      memory >= this.maxMemory ||
      this.worker.isGreedy(memory)
    );
  }

  /** `wantedBytes` is 0 if it is messages that the sender lacks. */
  onStarved(wantedBytes: number): void {
    this.senderWaits = true;
    this.wantedBytes = Math.max(this.wantedBytes, wantedBytes);
    this.allowance?.grow(wantedBytes > 0 ? "bytes" : "messages");
    this.giveCredit();
  }

  onCreditReturned(bytes: number, messages: number): void {
    this.creditBytes -= bytes;
    this.creditMessages -= messages;
    this.allowance?.reset();
    this.startLump();
  }

  /** Brings the peer's credit up to what there is room for. */
  giveCredit(): void {
    if (!this.allowance) return;
    const room = this.room(this.allowance.current);
    const bytes = Math.max(0, room.bytes - this.creditBytes);
    const messages = Math.max(0, room.messages - this.creditMessages);
    const counted = messages * CHANNELS[this.channel].messages;
    if (bytes > 0 || counted > 0) {
      const lane = this.owner.answerLane();
      lane?.begin(FrameId.Credit, 17).u8(this.channel).u64(bytes).u64(counted);
      lane?.commitAnswer();
      this.creditBytes += bytes;
      this.creditMessages += messages;
      this.senderWaits = false;
    }
    if (this.creditBytes >= this.wantedBytes) this.wantedBytes = 0;
    this.startLump();
  }

  /** The peer has ended. From now on the worker hears of this backlog through `reportLeftover`. */
  end(): void {
    this.meter?.add(-this.memory);
    this.meter = undefined;
    this.allowance?.reset();
    this.senderWaits = false;
  }

  /** Tells the worker what a departed peer has left here, and how much memory is to count for it. */
  reportLeftover(memory: number): void {
    if (!this.report && this.memory === 0 && memory === 0) return;
    (this.report ??= this.worker.trackLeftover(this, this.channel))(this, memory);
  }

  /** The credit that the peer should have now. */
  private room(current: Amount): Amount {
    const freeBytes = this.maxBytes - this.heldBytes;
    const freeMessages = this.maxMessages - this.heldMessages;
    if (this.greedy) return NOTHING;
    const wanted = this.worker.crowded && this.memory > 0 ? 0 : this.wantedBytes;
    // What is in use may be one message of any length, which must not stop the next from coming.
    const freeMemory = this.maxMemory - this.memory - Math.min(this.inUse, this.maxBytes);
    // What is wanted comes on top, or short messages could keep a long one from ever being covered.
    const bytes = Math.min(freeBytes, wanted + Math.min(current.bytes, freeMemory / 2));
    const affordable =
      (freeMemory - Math.min(bytes, freeMemory / 2)) / (OBJECT_WEIGHT + ROW_WEIGHT);
    const messages = Math.min(freeMessages, current.messages, affordable);
    return { bytes: Math.floor(bytes), messages: Math.floor(messages) };
  }

  private onLump(): void {
    this.allowance?.noteUse();
    if (!this.allowance || !this.meter) this.startLump();
    else if (this.senderWaits) this.owner.giveCreditSoon();
    else this.giveCredit();
  }

  private startLump(): void {
    const lumpOf = (credit: number): number =>
      this.senderWaits ? 0 : this.allowance ? Math.ceil(credit * LUMP_SHARE) : NATIVE_LUMP;
    this.bytesToLump = lumpOf(this.creditBytes);
    this.messagesToLump = lumpOf(this.creditMessages);
  }

  private sendRecall(): void {
    const lane = this.owner.answerLane();
    lane?.begin(FrameId.Recall, 1).u8(this.channel);
    lane?.commitAnswer();
  }
}

/** A limit as a peer is told it. */
function stated(limit: number): number {
  return Math.min(limit, Number.MAX_SAFE_INTEGER);
}
