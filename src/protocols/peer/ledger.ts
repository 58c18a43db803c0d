import { malformed, type UcxError } from "../../base/errors.js";
import { Heap, type Ranked } from "../../base/heap.js";
import { invariant } from "../../base/invariant.js";
import { List, type Linked } from "../../base/list.js";
import { Operation } from "../../base/operation.js";
import { eachOf, type Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { FrameId } from "../wire/frame-ids.js";
import type { Pending, PendingOperation } from "./pending.js";

/** What an operation that is past the outbox needs, which decides who waits for it. */
export const Need = {
  /** Something from the local program: nothing waits for it. */
  Nothing: 0,
  /** Word of its match, though its data has gone: a close waits for it, a worker's only briefly. */
  Match: 1,
  /** A request for its data: every close waits for it, and towards a ucxjs peer every flush. */
  Request: 2,
  /** A call of one of our handlers: every close waits for it. */
  Handler: 3,
  /** The rest of an incoming message: every close waits for it. */
  Input: 4,
  /** Only time: a flush waits for it too. */
  Completion: 5,
} as const;
export type Need = (typeof Need)[keyof typeof Need];

/** An operation's line in the ledger. A new need makes a new line. */
export class Entry implements Linked<Entry>, Ranked {
  readonly previous: Entry | undefined = undefined;
  readonly next: Entry | undefined = undefined;
  readonly heapIndex = 0;

  constructor(
    readonly operation: Pending,
    readonly need: Need,
    /** The operation's place among the sends. */
    readonly rank: number,
  ) {}
}

/** How far a walk over the entries has got. */
interface Walk {
  next: Entry | undefined;
  /** New lines of old operations, which may lie behind the walk. */
  readonly moved: Entry[];
}

class Flush extends Operation<undefined> implements Linked<Flush> {
  readonly previous: Flush | undefined = undefined;
  readonly next: Flush | undefined = undefined;
  private frame = 0;
  private completions = 0;

  constructor(
    /** It covers the sends up to this one. */
    readonly sequence: number,
    private readonly withdraw: (flush: Flush) => void,
  ) {
    super();
  }

  get lastFrame(): number {
    return this.frame;
  }

  get lastCompletion(): number {
    return this.completions;
  }

  cover(frame: number, completions: number): void {
    this.frame = Math.max(this.frame, frame);
    this.completions = Math.max(this.completions, completions);
  }

  protected override onAbort(): void {
    this.withdraw(this);
  }
}

/** A native peer says nothing while it reads, so a long send asks it this often. */
const PROGRESS_PROBE_BYTES = 256 * 1024;

const FLUSHES_PER_STEP = 256;
export const FLUSH_STEP_WEIGHT = 64 * 1024;

const FLUSH: PendingOperation = {
  operation: "flush",
  waitingFor: "the peer to confirm earlier operations",
};

/**
 * What was sent to one peer, what it has confirmed, and what is still under way.
 *
 * Everything is counted in frames of the lane that we send on. A probe is the tcp transport's own
 * put, without data and with its frame's number for a serial: the acknowledgement shows that the
 * peer has handled every frame up to that one.
 */
export class Ledger {
  /** The last frame that carried something of the program's. */
  private lastMessage = 0;
  /** The last of those that no promise of its own speaks for, as that of a call does. */
  private lastSend = 0;
  /** The announced messages up to this send are to be pushed. */
  private pushThrough = 0;
  /** The last frame that answered something of the peer's. */
  private lastAnswer = 0;
  private lastProbe = 0;
  private confirmed = 0;
  private bytesAtProbe = 0;
  /** Frames sent that the peer answers with a completion, and the answers so far. */
  private completionsDue = 0;
  private completionsSeen = 0;
  private steps = 0;
  private owed = 0;
  /** By `Need`. */
  private readonly entries = [
    new List<Entry>(),
    new List<Entry>(),
    new List<Entry>(),
    new List<Entry>(),
    new List<Entry>(),
    new List<Entry>(),
  ] as const;
  /** The entries that a flush may wait for, once more. The peer can answer sends in any order. */
  private readonly announced = new Heap<Entry>();
  private readonly completing = new Heap<Entry>();
  private walks: Set<Walk> | undefined = undefined;
  /** Flushes in order. Those from `firstUnstarted` on wait for sends that are still queued. */
  private readonly flushes = new List<Flush>();
  private firstUnstarted: Flush | undefined = undefined;
  private ping: { readonly frame: number; readonly onAnswer: () => void } | undefined = undefined;

  constructor(
    /** A ucxjs peer says by itself how far it has read, and takes pushes. */
    private readonly isUcxjs: boolean,
    /** Is told whenever a flush or a close may be able to go on. */
    private readonly onChange: () => void,
  ) {}

  /** Whether the peer is known to have every frame that was written for the program. */
  get isConfirmed(): boolean {
    return this.confirmed >= this.lastMessage;
  }

  /** Whether the end of the connection now might lose something that a send has carried. */
  get hasUnconfirmedSends(): boolean {
    return this.confirmed < this.lastSend;
  }

  /** The announced message that a flush or a close needs pushed next. */
  get nextToPush(): Pending | undefined {
    const send = this.announced.lowest?.operation;
    return send !== undefined && send.sequence <= this.pushThrough ? send : undefined;
  }

  /** Whether all is confirmed, and no operation needs anything more of the peer. */
  get isSettled(): boolean {
    return this.isConfirmed && this.owed === 0 && !this.awaitsCompletions && !this.flushes.first;
  }

  /** Whether no flush waits, and no announced message, which a flush or a close might have to push. */
  get isAtRest(): boolean {
    return this.flushes.first === undefined && this.entries[Need.Request].first === undefined;
  }

  get answersAreRead(): boolean {
    return this.confirmed >= this.lastAnswer;
  }

  /** Whether an operation, or a flush that has started, needs frames from the peer. */
  get awaitsPeer(): boolean {
    return this.owed > 0 || this.flushes.first !== this.firstUnstarted;
  }

  get isOwed(): boolean {
    return this.owed > 0;
  }

  get awaitsCompletions(): boolean {
    return this.completionsSeen < this.completionsDue;
  }

  get isEmpty(): boolean {
    return this.entries.every(({ first }) => first === undefined);
  }

  /** Goes up whenever unfinished work advances. */
  get progress(): number {
    return this.steps;
  }

  noteProgress(): void {
    this.steps++;
  }

  /** The last frame carries something of the program's. */
  noteMessage(lane: Lane): void {
    this.lastMessage = lane.framesSent;
    if (!this.isUcxjs) this.probeForProgress(lane);
  }

  noteSend(lane: Lane): void {
    this.lastSend = this.lastMessage = lane.framesSent;
    if (!this.isUcxjs) this.probeForProgress(lane);
  }

  /** A send has written frames. Unless they were answers, a flush covers them. */
  noteWritten(lane: Lane, isCall: boolean): void {
    if (lane.framesSent <= this.lastAnswer) return;
    if (isCall) this.noteMessage(lane);
    else this.noteSend(lane);
  }

  /** Towards a ucxjs peer, the sends up to `sequence` no longer wait for their match. */
  pushUpTo(sequence: number): void {
    if (this.isUcxjs) this.pushThrough = Math.max(this.pushThrough, sequence);
  }

  noteAnswer(frame: number): void {
    this.lastAnswer = frame;
  }

  /** A receipt that rides on an answer must not make it look like a message. */
  noteReceipt(frame: number): void {
    if (this.lastAnswer === frame - 1) this.lastAnswer = frame;
  }

  /** The last of a matched rendezvous is written, which the flushes after its send did not see. */
  noteTransferWritten(lane: Lane, sequence: number): void {
    let flush = this.flushes.first;
    while (flush && flush.sequence < sequence) flush = flush.next;
    // Flushes resolve in order, so the first that covers it speaks for the others.
    flush?.cover(lane.framesSent, 0);
  }

  expectCompletion(): void {
    this.completionsDue++;
  }

  onCompletion(): void {
    this.completionsSeen++;
    this.steps++;
    this.onChange();
  }

  /** Gives an operation a line, in place of its `old` one if that has another need. */
  enter(operation: Pending, need: Need, old: Entry | undefined): Entry {
    this.steps++;
    if (old?.need === need) return old;
    if (old) this.strike(old);
    const entry = new Entry(operation, need, operation.sequence);
    this.entries[need].push(entry);
    this.heapOf(need)?.add(entry);
    if (old && this.walks) for (const walk of this.walks) walk.moved.push(entry);
    if (need !== Need.Nothing) this.owed++;
    return entry;
  }

  strike(entry: Entry): void {
    if (this.walks) for (const walk of this.walks) if (walk.next === entry) walk.next = entry.next;
    this.entries[entry.need].remove(entry);
    this.heapOf(entry.need)?.remove(entry);
    if (entry.need !== Need.Nothing) this.owed--;
    invariant?.(this.owed >= 0, "fewer than no operations are owed");
    this.steps++;
  }

  /**
   * Those with one of these needs, or all. The ledger may change between two of them: one that stays
   * is given at least once, and one that has left is not given. A copy would hold the event loop.
   */
  *operations(needs?: readonly Need[]): Generator<Pending, void, undefined> {
    const lists = needs?.map((need) => this.entries[need]) ?? this.entries;
    const walk: Walk = { next: undefined, moved: [] };
    const walks = (this.walks ??= new Set()).add(walk);
    try {
      for (const list of lists)
        for (let entry = list.first; entry; entry = walk.next) {
          walk.next = entry.next;
          yield entry.operation;
        }
      for (const entry of walk.moved) {
        const list = this.entries[entry.need];
        if (lists.includes(list) && list.has(entry)) yield entry.operation;
      }
    } finally {
      walks.delete(walk);
      if (walks.size === 0) this.walks = undefined;
    }
  }

  /** Starts a put whose `length` bytes the caller writes next. With none, it is a probe. */
  beginPut(lane: Lane, address: U64, length: number): void {
    const out = lane.begin(FrameId.PutRequest, 20, length);
    this.lastProbe = lane.framesSent;
    out
      .u64(address)
      .u64(length)
      .u32(this.lastProbe >>> 0);
    this.bytesAtProbe = lane.bytesSent + length;
  }

  probe(lane: Lane): void {
    this.beginPut(lane, 0, 0);
    lane.commit();
    lane.flush();
  }

  /** Adds a probe to what is about to be written, unless an earlier one covers every send. */
  probeSends(lane: Lane): void {
    if (this.lastSend > this.lastProbe && this.hasUnconfirmedSends) this.beginPut(lane, 0, 0);
  }

  /** Probes, unless an earlier probe covers every message. */
  probeMessages(lane: Lane): void {
    this.probeThrough(this.lastMessage, lane);
  }

  /** Calls back once the peer has read everything so far, whatever else is pending. */
  whenRead(lane: Lane, onAnswer: () => void): void {
    this.probe(lane);
    this.ping = { frame: this.lastProbe, onAnswer };
  }

  onAck(serial: number): void {
    // Serial numbers wrap at 32 bits.
    const frame = this.lastProbe - ((this.lastProbe - serial) >>> 0);
    if (frame <= 0) throw malformed("an acknowledgement of a put that was not sent");
    this.steps++;
    this.confirm(frame);
  }

  /** The peer has handled every frame up to this one. */
  confirm(frame: number): void {
    if (frame <= this.confirmed) return;
    const { ping } = this;
    this.confirmed = frame;
    this.onChange();
    if (!ping || ping.frame > frame || ping !== this.ping) return;
    this.ping = undefined;
    ping.onAnswer();
  }

  /** A flush of the sends up to `sequence`. */
  addFlush(sequence: number): Operation<undefined> {
    const flush = new Flush(sequence, this.withdrawFlush);
    this.pushUpTo(sequence);
    this.flushes.push(flush);
    this.firstUnstarted ??= flush;
    return flush;
  }

  get hasFlushes(): boolean {
    return this.flushes.first !== undefined;
  }

  /**
   * Starts the flushes that no queued send comes before, and resolves those that are done. Gives
   * true if there were too many for one step.
   */
  advanceFlushes(lane: Lane | undefined, oldestQueued: number): boolean {
    let left = FLUSHES_PER_STEP;
    for (let flush; (flush = this.firstUnstarted) && flush.sequence < oldestQueued;) {
      this.firstUnstarted = flush.next;
      flush.cover(this.lastMessage, this.completionsDue);
      if (lane) this.probeMessages(lane);
    }
    for (let flush; (flush = this.flushes.first) && flush !== this.firstUnstarted;) {
      if (this.firstUndelivered <= flush.sequence) break;
      if (lane) this.probeThrough(flush.lastFrame, lane);
      if (flush.lastFrame > this.confirmed || flush.lastCompletion > this.completionsSeen) break;
      if (left-- === 0) return true;
      this.flushes.remove(flush);
      flush.resolve(undefined);
    }
    return false;
  }

  failFlushes(error: UcxError): Steps {
    const { flushes } = this;
    this.ping = this.firstUnstarted = undefined;
    return eachOf(
      () => flushes.first,
      (flush) => {
        flushes.remove(flush);
        flush.reject(error);
      },
    );
  }

  *describe(): Iterable<PendingOperation> {
    for (let flush = this.flushes.first; flush; flush = flush.next) yield FLUSH;
    for (const list of this.entries) for (const { operation } of list) yield operation.describe();
  }

  /** The earliest send that is past the outbox, and that a flush has to wait for. */
  private get firstUndelivered(): number {
    const announced = this.isUcxjs ? this.announced.lowest : undefined;
    return Math.min(announced?.rank ?? Infinity, this.completing.lowest?.rank ?? Infinity);
  }

  private heapOf(need: Need): Heap<Entry> | undefined {
    if (need === Need.Request) return this.announced;
    return need === Need.Completion ? this.completing : undefined;
  }

  private probeForProgress(lane: Lane): void {
    if (lane.bytesSent - this.bytesAtProbe >= PROGRESS_PROBE_BYTES) this.beginPut(lane, 0, 0);
  }

  private probeThrough(frame: number, lane: Lane): void {
    if (frame > this.lastProbe && frame > this.confirmed) this.probe(lane);
  }

  private readonly withdrawFlush = (flush: Flush): void => {
    flush.next?.cover(flush.lastFrame, flush.lastCompletion);
    if (this.firstUnstarted === flush) this.firstUnstarted = flush.next;
    this.flushes.remove(flush);
    this.onChange();
  };
}
