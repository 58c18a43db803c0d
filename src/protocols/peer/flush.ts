import { malformed, type UcxError } from "../../base/errors.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import { Channel } from "./flow.js";
import { Send } from "./outbox.js";
import type { Peer } from "./peer.js";
import type { PendingOperation } from "./pending.js";

/** Holds a flush's place among the sends, and then waits in the `Flusher`. */
class Flush extends Send {
  /** The probe that has to be acknowledged. */
  probe = 0;
  /** Frames that need a completion, counted when this flush's turn came. */
  completions = 0;
  /** An earlier transfer was written after the probe. */
  stale = false;

  override canStart(): boolean {
    return !this.peer.outbox.hasQueuedBefore(this);
  }

  step(): boolean {
    this.peer.flusher.begin(this);
    return true;
  }

  override abort(reason: unknown): void {
    this.peer.flusher.cancel(this);
    super.abort(reason);
  }

  describe(): PendingOperation {
    return { operation: "flush", waitingFor: "the peer to confirm earlier operations" };
  }
}

/** A native peer says nothing while it reads, so a long send asks it this often. */
const PROGRESS_PROBE_BYTES = 256 * 1024;

/**
 * Finds out what has reached the peer. A probe is the tcp transport's own put, without data: its
 * acknowledgement shows that everything before it has been read.
 */
export class Flusher {
  /** An acknowledgement has been written since the last probe. */
  answered = false;
  /** Frames sent that the peer answers with a completion, and the answers so far. */
  completionsDue = 0;
  completionsSeen = 0;
  private probesSent = 0;
  private probesAcked = 0;
  /** The last probe that had messages ahead of it. */
  private coveringProbe = 0;
  private bytesAtProbe = 0;
  private onAllAcked: (() => void) | undefined = undefined;
  private readonly flushes = new Set<Flush>();

  constructor(private readonly peer: Peer) {}

  get waiting(): boolean {
    return this.flushes.size > 0;
  }

  /** Whether the peer is known to have everything that was sent. */
  get clean(): boolean {
    const { outbox } = this.peer;
    return (
      outbox.idle && !outbox.unflushed && this.probesAcked >= this.coveringProbe && !this.waiting
    );
  }

  flush(signal: AbortSignal | undefined): Promise<undefined> {
    const { peer } = this;
    const flush = new Flush(peer, Channel.Flush);
    if (this.clean && peer.owed === 0 && !peer.error) flush.resolve(undefined);
    else if (peer.ended) flush.reject(peer.refusal);
    // A probe that is under way may cover everything, and there may be no lane left for another.
    else if (peer.outbox.idle && !peer.outbox.unflushed && peer.owed === 0) this.begin(flush);
    else peer.outbox.enqueue(flush);
    return flush.promise(peer.context.scheduler, signal);
  }

  /** Starts a put whose `length` bytes the caller writes next. With none, it is a probe. */
  beginPut(lane: Lane, address: U64, length: number): void {
    lane.begin(FrameId.PutRequest, 20).u64(address).u64(length).u32(this.probesSent++);
    this.bytesAtProbe = lane.bytesSent + length;
  }

  probe(lane: Lane): void {
    const { outbox } = this.peer;
    this.beginPut(lane, 0, 0);
    if (outbox.unflushed) this.coveringProbe = this.probesSent;
    outbox.unflushed = this.answered = false;
    lane.commit();
    lane.flush();
  }

  /** Calls back once the peer has read everything so far, whatever else is pending. */
  ping(lane: Lane, onAnswer: () => void): void {
    this.probe(lane);
    this.onAllAcked = onAnswer;
  }

  markProgress(lane: Lane): void {
    if (lane.bytesSent - this.bytesAtProbe >= PROGRESS_PROBE_BYTES) this.beginPut(lane, 0, 0);
  }

  begin(flush: Flush): void {
    flush.completions = this.completionsDue;
    this.cover(flush);
    this.flushes.add(flush);
    this.peer.inflow.reconsider();
    this.advance();
  }

  cancel(flush: Flush): void {
    this.flushes.delete(flush);
    this.peer.inflow.reconsider();
    this.advance();
  }

  /** The data of a matched rendezvous is written; flushes that came after its send must probe again. */
  onTransferWritten(sequence: number): void {
    this.peer.outbox.unflushed = true;
    for (const flush of this.flushes) flush.stale ||= flush.sequence > sequence;
  }

  onAck(serial: number): void {
    // Acknowledgements are cumulative, and their serial numbers wrap at 32 bits.
    const unacknowledged = (this.probesSent - 1 - serial) >>> 0;
    if (unacknowledged >= this.probesSent)
      throw malformed("an acknowledgement of a put that was not sent");
    this.probesAcked = Math.max(this.probesAcked, this.probesSent - unacknowledged);
    this.peer.progress++;
    this.advance();
    const { onAllAcked } = this;
    if (this.probesAcked < this.probesSent) return;
    this.onAllAcked = undefined;
    onAllAcked?.();
  }

  /** Resolves the flushes that are done, which is always the earliest ones. */
  advance(): void {
    if (this.flushes.size === 0) return;
    for (const flush of this.flushes) {
      if (this.peer.pending.awaitsCompletionBefore(flush.sequence)) break;
      if (flush.stale) this.cover(flush);
      if (flush.probe > this.probesAcked || flush.completions > this.completionsSeen) break;
      this.flushes.delete(flush);
      flush.resolve(undefined);
    }
    this.peer.inflow.reconsider();
  }

  failAll(error: UcxError): void {
    for (const flush of this.flushes) flush.reject(error);
    this.flushes.clear();
  }

  describe(): PendingOperation[] {
    return [...this.flushes].map((flush) => flush.describe());
  }

  private cover(flush: Flush): void {
    const { lane, outbox } = this.peer;
    if (lane && outbox.unflushed) this.probe(lane);
    flush.probe = this.coveringProbe;
    flush.stale = false;
  }
}

export function acknowledgePut(source: Peer, lane: Lane, serial: number): void {
  if (!source.outbox.hasAnswerRoom(lane)) return;
  lane.begin(FrameId.PutAck, 4).u32(serial);
  lane.commitAnswer();
}

export const flushFrames: FrameHandlers = {
  [FrameId.PutAck](source, frame) {
    source.flusher.onAck(frame.u32());
  },
  [FrameId.Keepalive](source) {
    // A ucxjs peer sends these while it reads something long.
    if (source.extended) source.progress++;
  },
};
