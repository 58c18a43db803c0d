import { EMPTY, dataViewOf } from "../base/bytes.js";
import { Writer } from "../base/writer.js";

interface Block {
  readonly bytes: Uint8Array;
  readonly view: DataView;
}

const BLOCK_BYTES = 384 * 1024;
const MAX_SPARE_BLOCKS = 16;
const NO_BLOCK: Block = { bytes: EMPTY, view: dataViewOf(EMPTY) };
const spareBlocks: Block[] = [];

function newBlock(length: number): Block {
  const bytes = new Uint8Array(length);
  return { bytes, view: dataViewOf(bytes) };
}

/**
 * Bytes that wait between `start` and `position`. The memory is borrowed from a pool only while
 * there are some, so an idle connection costs none.
 */
export class ByteBuffer extends Writer {
  start = 0;
  private block = NO_BLOCK;
  private capacity = 0;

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
    this.adopt(NO_BLOCK, 0);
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
    const block =
      needed <= BLOCK_BYTES ? (spareBlocks.pop() ?? newBlock(BLOCK_BYTES)) : newBlock(needed * 2);
    if (length > 0) block.bytes.set(this.bytes.subarray(this.start, this.position));
    this.adopt(block, length);
  }

  private adopt(block: Block, length: number): void {
    if (this.capacity === BLOCK_BYTES && spareBlocks.length < MAX_SPARE_BLOCKS) {
      spareBlocks.push(this.block);
    }
    this.block = block;
    this.bytes = block.bytes;
    this.view = block.view;
    this.capacity = block.bytes.length;
    this.start = 0;
    this.position = length;
  }
}
