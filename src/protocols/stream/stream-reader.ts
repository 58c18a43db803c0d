import {
  allocate,
  copy,
  copyOf,
  isList,
  prefixOf,
  scatter,
  type Buffers,
} from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { List, type Linked } from "../../base/list.js";
import { Operation } from "../../base/operation.js";
import { Queue } from "../../base/queue.js";
import { Channel } from "../peer/channels.js";
import type { Backlog } from "../peer/inflow.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";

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

  constructor(
    private readonly reader: StreamReader,
    buffer: Uint8Array | undefined,
    private readonly parts: readonly Uint8Array[] | undefined,
  ) {
    super();
    this.#buffer = buffer;
  }

  get filled(): number {
    return this.#filled;
  }

  get buffer(): Uint8Array | undefined {
    return this.#buffer;
  }

  /** Takes what it has room for, and gives the count. `available` is all that waits. */
  fill(bytes: Uint8Array, start: number, end: number, available: number): number {
    const buffer = (this.#buffer ??= allocate(Math.min(available, MAX_LOOSE_READ_BYTES)));
    const taken = Math.max(0, Math.min(end - start, buffer.length - this.#filled));
    copy(buffer, this.#filled, bytes, start, start + taken);
    this.#filled += taken;
    return taken;
  }

  complete(buffer: Uint8Array): void {
    if (this.parts) scatter(buffer, this.parts);
    this.resolve(buffer);
  }

  protected override onAbort(): void {
    this.reader.abandon(this);
  }
}

/** One peer's stream: the bytes that wait for a read, or the reads that wait for bytes. */
export class StreamReader {
  private readonly blocks = new Queue<Block>();
  private readonly reads = new List<StreamRead>();
  private buffered = 0;
  /** Bytes at the front that a failed read gave back. Their credit has been returned already. */
  private returned = 0;

  constructor(private readonly peer: Peer) {}

  get reading(): boolean {
    return this.reads.first !== undefined;
  }

  private get backlog(): Backlog {
    return this.peer.inflow.backlogs[Channel.Stream];
  }

  /** Reads exactly `length` bytes, or with no length whatever is there. `into` is long enough. */
  read(
    length: number | undefined,
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
  ): Promise<Uint8Array | null> {
    const [single, parts] = isList(into) ? [undefined, into] : [into, undefined];
    const buffer =
      length === undefined ? undefined : single ? prefixOf(single, length) : allocate(length);
    const read = new StreamRead(this, buffer, parts);
    this.reads.push(read);
    this.serve();
    return read.promise(this.peer.host.scheduler, signal);
  }

  add(bytes: Uint8Array, start: number, end: number): void {
    let position = start;
    for (let read; position < end && (read = this.reads.first);) {
      position += this.fill(read, bytes, position, end, end - position);
    }
    this.backlog.pass(position - start, 0);
    if (this.reading) this.serve();
    if (position === end) return;
    this.store(bytes, position, end);
    this.backlog.add(end - position, 0);
  }

  end(): void {
    this.serve();
  }

  /** Takes a read out of the queue. What it had been given goes to the next one. */
  abandon(read: StreamRead): void {
    this.giveBack(read);
    this.serve();
  }

  describe(): PendingOperation[] {
    return this.reads.toArray().map(({ buffer, filled }) => ({
      operation: "streamRecv",
      waitingFor: "stream bytes",
      bytes: buffer && buffer.length - filled,
    }));
  }

  /** Gives buffered bytes to the waiting reads; once the peer has ended, settles the rest. */
  private serve(): void {
    for (let read; (read = this.reads.first);) {
      const block = this.blocks.peek();
      if (read.buffer?.length === 0) this.finish(read, read.buffer);
      else if (block) this.serveFrom(block, read);
      else if (this.peer.ended) this.settleAtEnd(read);
      else return;
    }
  }

  private serveFrom(block: Block, read: StreamRead): void {
    const taken = this.fill(read, block.bytes, block.start, block.end, this.buffered);
    const alreadyFreed = Math.min(taken, this.returned);
    block.start += taken;
    if (block.start === block.end) this.blocks.shift();
    this.buffered -= taken;
    this.returned -= alreadyFreed;
    this.backlog.remove(taken - alreadyFreed, 0);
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
    read.complete(buffer);
  }

  private settleAtEnd(read: StreamRead): void {
    const { name } = this.peer;
    const { error } = this.peer.lifecycle;
    const { filled, buffer } = read;
    this.giveBack(read);
    if (error) read.reject(error);
    else if (filled === 0) read.resolve(null);
    else {
      const message = `${name}: the stream ended after ${filled} of ${buffer?.length ?? 0} bytes, which can still be read`;
      read.reject(new UcxError("UCS_ERR_MESSAGE_TRUNCATED", message, { length: filled }));
    }
  }

  private giveBack(read: StreamRead): void {
    const { buffer, filled } = read;
    this.reads.remove(read);
    if (!buffer || filled === 0 || filled > buffer.length) return;
    this.blocks.unshift({ bytes: copyOf(buffer, 0, filled), start: 0, end: filled });
    this.buffered += filled;
    this.returned += filled;
  }

  private store(bytes: Uint8Array, start: number, end: number): void {
    const length = end - start;
    let block = this.blocks.peekLast();
    if (!block || block.end + length > block.bytes.length) {
      const size = Math.max(length, MIN_BLOCK_BYTES, Math.min(this.buffered, MAX_BLOCK_BYTES));
      block = { bytes: allocate(size), start: 0, end: 0 };
      this.blocks.push(block);
    }
    copy(block.bytes, block.end, bytes, start, end);
    block.end += length;
    this.buffered += length;
  }
}
