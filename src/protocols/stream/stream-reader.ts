import {
  allocateUnfilled,
  bufferLost,
  copy,
  EMPTY,
  isList,
  lengthOf,
  prefixOf,
  copyOf,
  type Buffers,
} from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { List, type Linked } from "../../base/list.js";
import { Operation } from "../../base/operation.js";
import { Queue } from "../../base/queue.js";
import { IDLE, Job, type Work } from "../../base/ready-queue.js";
import { Channel } from "../peer/channels.js";
import type { Backlog } from "../flow/backlog.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { COPY_STEP_BYTES, Scatter } from "../transfer/delivery.js";

/** Buffered bytes. Small frames share a block, so that their bookkeeping cannot outweigh them. */
interface Block {
  readonly bytes: Uint8Array;
  start: number;
  end: number;
}

const MIN_BLOCK_BYTES = 256;
const MAX_BLOCK_BYTES = 64 * 1024;
/** The most that a read of "whatever is there" gives at once. */
const MAX_LOOSE_READ_BYTES = 1024 * 1024;

class StreamRead extends Operation<Uint8Array | null> implements Linked<StreamRead> {
  readonly previous: StreamRead | undefined = undefined;
  readonly next: StreamRead | undefined = undefined;
  #filled = 0;
  /** Undefined until a read of "whatever is there" finds something. */
  #buffer: Uint8Array | undefined;
  private readonly parts: Scatter | undefined;

  constructor(
    private readonly reader: StreamReader,
    readonly length: number | undefined,
    readonly into: Buffers | undefined,
    readonly onTaken: ((bytes: Uint8Array) => void) | undefined,
  ) {
    super();
    const single = isList(into) ? undefined : into;
    this.parts = isList(into) ? new Scatter(into) : undefined;
    if (length !== undefined)
      this.#buffer = single ? prefixOf(single, length) : allocateUnfilled(length);
  }

  get filled(): number {
    return this.#filled;
  }

  get buffer(): Uint8Array | undefined {
    return this.#buffer;
  }

  /** Whether the caller's buffer is still long enough. */
  get isIntact(): boolean {
    return this.into === undefined || lengthOf(this.into) >= (this.length ?? 0);
  }

  /** Copies as many bytes as the read has room for, and gives their count. `available` bytes wait in all. */
  fill(bytes: Uint8Array, start: number, end: number, available: number): number {
    const buffer = (this.#buffer ??= allocateUnfilled(Math.min(available, MAX_LOOSE_READ_BYTES)));
    const taken = Math.max(0, Math.min(end - start, buffer.length - this.#filled));
    copy(buffer, this.#filled, bytes, start, start + taken);
    this.parts?.write(bytes, start, start + taken);
    this.#filled += taken;
    return taken;
  }

  /** Takes a block of its own length for its buffer, which spares a read that is tried again the copy. */
  adopt({ bytes, start, end }: Block): number {
    if (this.into || this.#filled > 0 || start > 0 || bytes.length !== this.length) return 0;
    this.#buffer = bytes;
    return (this.#filled = end);
  }

  override abort(reason: unknown): void {
    if (!this.settled) this.reader.abandon(this, () => super.abort(reason));
  }
}

/** A failed read whose bytes are being put back at the front of the stream. */
interface Returning {
  readonly read: StreamRead;
  /** The read's bytes before this offset are still to be put back. */
  end: number;
  readonly settle: () => void;
}

/** One peer's stream: the bytes that wait for a read, or the reads that wait for bytes. */
export class StreamReader implements Work {
  private readonly blocks = new Queue<Block>();
  private readonly reads = new List<StreamRead>();
  private buffered = 0;
  /** Bytes at the front that a failed read gave back. Their credit has been returned already. */
  private returned = 0;
  private returning: Returning | undefined = undefined;
  private readonly job: Job;

  constructor(private readonly peer: Peer) {
    this.job = new Job(peer.host.scheduler.ready, this);
  }

  get reading(): boolean {
    return this.reads.first !== undefined;
  }

  get hasUnreadBytes(): boolean {
    return this.buffered > 0;
  }

  get lacksTime(): boolean {
    return this.job.waiting;
  }

  private get backlog(): Backlog {
    return this.peer.inflow.backlogs[Channel.Stream];
  }

  /** Reads exactly `length` bytes, or with no length whatever is there. `into` is long enough. `onTaken` is called before the promise resolves. */
  read(
    length: number | undefined,
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
    onTaken?: (bytes: Uint8Array) => void,
  ): Promise<Uint8Array | null> {
    const read = new StreamRead(this, length, into, onTaken);
    this.reads.push(read);
    this.serve();
    return read.promise(this.peer.host, signal);
  }

  add(bytes: Uint8Array, start: number, end: number): void {
    let position = start;
    const direct = this.buffered === 0 && !this.returning;
    for (let read; direct && position < end && (read = this.reads.first)?.isIntact;) {
      position += this.fill(read, bytes, position, end, end - position);
    }
    this.backlog.pass(position - start, 0);
    if (position < end) {
      this.store(bytes, position, end);
      this.backlog.add(end - position, 0);
    }
    if (this.reading) this.serve();
  }

  end(): void {
    this.serve();
  }

  discard(): void {
    this.backlog.remove(this.buffered - this.returned, 0);
    this.buffered = this.returned = 0;
    while (this.blocks.shift());
  }

  /** Puts the first `end` of these bytes back at the front of the stream, and keeps their buffer. */
  unread(bytes: Uint8Array, end = bytes.length): void {
    this.blocks.unshift({ bytes, start: 0, end });
    this.buffered += end;
    this.returned += end;
  }

  /** Takes a read out of the queue. The bytes that it had been given go to the next read. */
  abandon(read: StreamRead, settle: () => void): void {
    if (this.returning?.read !== read) this.giveBack(read, settle);
    this.serve();
  }

  /** Gives buffered bytes to the waiting reads; once the peer has ended, settles the other reads. */
  step(): number {
    if (this.returning) return this.returnSome(this.returning);
    const [read, block] = [this.reads.first, this.blocks.peek()];
    if (!read) return IDLE;
    if (!read.isIntact) this.giveBack(read, () => read.reject(bufferLost("into")));
    else if (read.buffer?.length === 0) this.finish(read, read.buffer);
    else if (block) return this.serveFrom(block, read);
    else if (this.peer.ended) this.settleAtEnd(read);
    else return IDLE;
    return 0;
  }

  fail(error: unknown): void {
    const read = this.returning?.read ?? this.reads.first;
    if (!this.returning && read) this.reads.remove(read);
    this.returning = undefined;
    read?.reject(error);
    this.job.runNextTurn();
  }

  *describe(): Iterable<PendingOperation> {
    for (const { buffer, filled } of this.reads) {
      const bytes = buffer && buffer.length - filled;
      yield { operation: "streamRecv", waitingFor: "stream bytes", bytes };
    }
  }

  private serve(): void {
    this.job.run();
  }

  private serveFrom(block: Block, read: StreamRead): number {
    const end = Math.min(block.end, block.start + COPY_STEP_BYTES);
    const adopted = read.adopt(block);
    const taken = adopted || this.fill(read, block.bytes, block.start, end, this.buffered);
    if (adopted === read.length) this.finish(read, block.bytes);
    const alreadyFreed = Math.min(taken, this.returned);
    block.start += taken;
    if (block.start === block.end) this.blocks.shift();
    this.buffered -= taken;
    this.returned -= alreadyFreed;
    this.backlog.remove(taken - alreadyFreed, 0);
    return taken - adopted;
  }

  private fill(
    read: StreamRead,
    bytes: Uint8Array,
    start: number,
    end: number,
    available: number,
  ): number {
    const taken = read.fill(bytes, start, end, available);
    if (read.buffer && read.filled >= read.buffer.length) this.finish(read, read.buffer);
    return taken;
  }

  private finish(read: StreamRead, buffer: Uint8Array): void {
    this.reads.remove(read);
    read.onTaken?.(buffer);
    read.resolve(buffer);
  }

  private settleAtEnd(read: StreamRead): void {
    const { name } = this.peer;
    const { error } = this.peer.lifecycle;
    const { filled, buffer } = read;
    this.giveBack(read, () => {
      if (error) this.peer.loss.noteReported();
      if (error) read.reject(error);
      else if (filled === 0) read.resolve(null);
      else {
        const message = `${name}: the stream ended after ${filled} of ${buffer?.length ?? 0} bytes, which can still be read`;
        read.reject(new UcxError("UCS_ERR_MESSAGE_TRUNCATED", message, { length: filled }));
      }
    });
  }

  /** Only the first read can have been given anything. */
  private giveBack(read: StreamRead, settle: () => void): void {
    this.reads.remove(read);
    // A buffer that was transferred has nothing to give back.
    if (read.filled === 0 || read.filled > (read.buffer?.length ?? 0)) settle();
    else if (read.into) this.returnSome((this.returning = { read, end: read.filled, settle }));
    else {
      this.unread(read.buffer ?? EMPTY, read.filled);
      settle();
    }
  }

  private returnSome(returning: Returning): number {
    const { read, end, settle } = returning;
    const start = Math.max(0, end - COPY_STEP_BYTES);
    const bytes = copyOf(read.buffer ?? EMPTY, start, end);
    this.unread(bytes);
    returning.end = start;
    if (start > 0) return bytes.length;
    this.returning = undefined;
    settle();
    return bytes.length;
  }

  private store(bytes: Uint8Array, start: number, end: number): void {
    const length = end - start;
    let block = this.blocks.peekLast();
    if (!block || block.end + length > block.bytes.length) {
      const size = Math.max(length, MIN_BLOCK_BYTES, Math.min(this.buffered, MAX_BLOCK_BYTES));
      block = { bytes: allocateUnfilled(size), start: 0, end: 0 };
      this.blocks.push(block);
    }
    copy(block.bytes, block.end, bytes, start, end);
    block.end += length;
    this.buffered += length;
  }
}
