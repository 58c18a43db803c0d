import { copy, copyIn, copyOf, copyOut, dataViewOf, EMPTY } from "../../base/bytes.js";
import { invariant } from "../../base/invariant.js";
import type { U64 } from "../../base/u64.js";
import { FRAME_HEADER_BYTES, KEY_BYTES } from "../../transports/frame-parser.js";
import type { Backlog } from "../flow/backlog.js";
import type { Peer } from "../peer/peer.js";
import type { Waiting } from "./waiting.js";

// Small messages that wait are rows in large chunks, where the collector never sees them. A row is
// laid out as a keyed frame is, so that a series of those is stored with one copy: a byte, a 32-bit
// length, 8 bytes that the length covers, and then the header and the data.

const ROW_PREFIX_BYTES = FRAME_HEADER_BYTES + KEY_BYTES;
/** The longest header and data, together, that are kept as a row. */
export const MAX_ROW_BYTES = 0xffff;
const CHUNK_BYTES = 256 * 1024;
/** A chunk that is closed for lack of room is fuller than this, and so is not compacted at once. */
const MIN_LIVE_SHARE = 0.7;
const MAX_SPARE_CHUNKS = 256;

/** Empty chunks for a thread's queues, held weakly. Allocating a chunk costs more than filling one. */
const spareChunks: WeakRef<Chunk>[] = [];

export class Chunk {
  readonly bytes: Uint8Array;
  readonly view: DataView;
  private used = 0;
  private live = 0;
  private weak: WeakRef<Chunk> | undefined = undefined;

  static borrow(): Chunk {
    for (let spare; (spare = spareChunks.pop());) {
      const chunk = spare.deref();
      if (chunk) return chunk;
    }
    return new Chunk(CHUNK_BYTES);
  }

  constructor(length: number) {
    this.bytes = new Uint8Array(length);
    this.view = dataViewOf(this.bytes);
  }

  /** The bytes of the rows that have not been taken. */
  get liveBytes(): number {
    return this.live;
  }

  get isSparse(): boolean {
    return this.live > 0 && this.live < this.bytes.length * MIN_LIVE_SHARE;
  }

  /** Where the next row goes. */
  get end(): number {
    return this.used;
  }

  get room(): number {
    return this.bytes.length - this.used;
  }

  hasRoomFor(messageBytes: number): boolean {
    return ROW_PREFIX_BYTES + messageBytes <= this.room;
  }

  append(header: Uint8Array, source: Uint8Array, start: number, end: number): void {
    const { bytes, view, used } = this;
    const dataAt = used + ROW_PREFIX_BYTES + header.length;
    view.setUint32(used + 1, KEY_BYTES + header.length + end - start, true);
    if (header.length > 0) bytes.set(header, used + ROW_PREFIX_BYTES);
    copyIn(bytes, view, dataAt, source, start, end);
    this.used = dataAt + end - start;
    this.live += this.used - used;
  }

  appendRows(source: Uint8Array, start: number, end: number): void {
    copy(this.bytes, this.used, source, start, end);
    this.used += end - start;
    this.live += end - start;
  }

  free(length: number): void {
    this.live -= length;
  }

  /** Call when the chunk has no rows left, and nothing refers to it. */
  recycle(): void {
    invariant?.(this.live === 0, "a chunk is recycled with rows in it");
    this.used = 0;
    if (this.bytes.length === CHUNK_BYTES && spareChunks.length < MAX_SPARE_CHUNKS)
      spareChunks.push((this.weak ??= new WeakRef(this)));
  }
}

/** Consecutive rows: messages of one peer, key and header length, with no other arrival between them. */
export class Run<Other> implements Waiting<Run<Other> | Other> {
  readonly previous: Run<Other> | Other | undefined = undefined;
  readonly next: Run<Other> | Other | undefined = undefined;
  private start: number;
  private end: number;
  private firstLength = 0;

  constructor(
    readonly peer: Peer,
    readonly backlog: Backlog,
    readonly key: U64,
    readonly headerLength: number,
    private firstOrder: number,
    private store: Chunk,
  ) {
    this.start = this.end = store.end;
  }

  get order(): number {
    return this.firstOrder;
  }

  get chunk(): Chunk {
    return this.store;
  }

  get ready(): true {
    return true;
  }

  get isEmpty(): boolean {
    return this.start === this.end;
  }

  get length(): number {
    return this.firstLength;
  }

  /** Whether the next row of `chunk` would follow this run's last. */
  endsAt(chunk: Chunk): boolean {
    return this.store === chunk && this.end === chunk.end;
  }

  append(header: Uint8Array, source: Uint8Array, start: number, end: number): void {
    invariant?.(this.endsAt(this.store), "a row joins a run that it does not follow");
    if (this.isEmpty) this.firstLength = end - start;
    this.store.append(header, source, start, end);
    this.end = this.store.end;
  }

  /** Adds so many whole keyed frames, and gives the bytes of their data. */
  appendFrames(count: number, source: Uint8Array, start: number, end: number): number {
    invariant?.(this.endsAt(this.store), "rows join a run that they do not follow");
    this.store.appendRows(source, start, end);
    this.end = this.store.end;
    return end - start - count * ROW_PREFIX_BYTES;
  }

  /** A copy of the first message's header. */
  copyHeader(): Uint8Array {
    const at = this.start + ROW_PREFIX_BYTES;
    const length = this.headerLength;
    return length === 0 ? EMPTY : copyOf(this.store.bytes, at, at + length);
  }

  /** Removes the first message, and gives a copy of its data: in `into`, if there is one. */
  shift(into: Uint8Array | undefined): Uint8Array {
    const { store, start, headerLength } = this;
    const { view } = store;
    const dataAt = start + ROW_PREFIX_BYTES + headerLength;
    const end = dataAt + this.firstLength;
    const data = copyOut(store.bytes, view, dataAt, end, into);
    if (end < this.end) this.firstLength = view.getUint32(end + 1, true) - KEY_BYTES - headerLength;
    this.start = end;
    this.firstOrder++;
    store.free(end - start);
    return data;
  }

  moveTo(chunk: Chunk): void {
    const { store, start, end } = this;
    store.free(end - start);
    this.store = chunk;
    this.start = chunk.end;
    chunk.appendRows(store.bytes, start, end);
    this.end = chunk.end;
  }
}
