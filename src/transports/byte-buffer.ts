import { EMPTY, dataViewOf } from "../base/bytes.js";
import { Writer } from "../base/writer.js";

interface Block {
  readonly bytes: Uint8Array;
  readonly view: DataView;
  /** Where it goes back to. */
  readonly pool: Pool | undefined;
  weak?: WeakRef<Block>;
}

interface Pool {
  readonly blockBytes: number;
  readonly maxSpare: number;
  /** Weak, so that a burst leaves nothing behind after a collection. */
  readonly spare: WeakRef<Block>[];
}

const KIB = 1024;
/** For a few small frames; a full frame; a socket read; a full batch; and a piece of a long body. */
const POOLS: readonly Pool[] = [
  { blockBytes: 4 * KIB, maxSpare: 256, spare: [] },
  { blockBytes: 80 * KIB, maxSpare: 16, spare: [] },
  { blockBytes: 384 * KIB, maxSpare: 8, spare: [] },
  { blockBytes: 640 * KIB, maxSpare: 4, spare: [] },
  { blockBytes: 1536 * KIB, maxSpare: 2, spare: [] },
];
const NO_BLOCK: Block = { bytes: EMPTY, view: dataViewOf(EMPTY), pool: undefined };

function newBlock(length: number, pool: Pool | undefined): Block {
  const bytes = new Uint8Array(length);
  return { bytes, view: dataViewOf(bytes), pool };
}

function borrow(length: number): Block {
  for (const pool of POOLS) {
    if (length > pool.blockBytes) continue;
    for (let spare; (spare = pool.spare.pop());) {
      const block = spare.deref();
      if (block) return block;
    }
    return newBlock(pool.blockBytes, pool);
  }
  return newBlock(length * 2, undefined);
}

function giveBack(block: Block): void {
  const { pool } = block;
  if (pool && pool.spare.length < pool.maxSpare)
    pool.spare.push((block.weak ??= new WeakRef(block)));
}

/**
 * Bytes that wait between `start` and `position`. The memory is borrowed from a pool only while
 * there are some, so an idle connection costs none.
 */
export class ByteBuffer extends Writer {
  private static lastIdle: ByteBuffer | undefined = undefined;
  start = 0;
  capacity = 0;
  private block = NO_BLOCK;

  constructor() {
    super(EMPTY);
  }

  get length(): number {
    return this.position - this.start;
  }

  reserve(length: number): void {
    if (this.position + length > this.capacity) this.makeRoom(length);
  }

  append(source: Uint8Array, start: number, end: number): void {
    this.reserve(end - start);
    this.raw(source, start, end);
  }

  consume(length: number): void {
    this.start += length;
    if (this.start === this.position) this.start = this.position = 0;
  }

  /** Drops the contents and returns the memory. */
  release(): void {
    if (this.capacity > 0) this.adopt(NO_BLOCK, 0);
  }

  /** Releases an empty buffer, but only once another goes idle: a busy lane would borrow again at once. */
  idle(): void {
    const previous = ByteBuffer.lastIdle;
    if (previous === this) return;
    ByteBuffer.lastIdle = this;
    if (previous?.position === 0) previous.release();
  }

  private makeRoom(extra: number): void {
    const { length } = this;
    const needed = length + extra;
    // Moving down pays only when it frees as much as it moves.
    if (needed <= this.capacity && length <= this.start) {
      this.bytes.copyWithin(0, this.start, this.position);
      this.start = 0;
      this.position = length;
      return;
    }
    const block = borrow(needed);
    if (length > 0) block.bytes.set(this.bytes.subarray(this.start, this.position));
    this.adopt(block, length);
  }

  private adopt(block: Block, length: number): void {
    giveBack(this.block);
    this.block = block;
    this.bytes = block.bytes;
    this.view = block.view;
    this.capacity = block.bytes.length;
    this.start = 0;
    this.position = length;
  }
}
