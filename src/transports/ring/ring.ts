import { copyIn, dataViewOf } from "../../base/bytes.js";

/** Each word has a cache line to itself, since the two sides write different ones. */
const WORDS_PER_LINE = 32;
const WRITTEN = 0;
const READ = WORDS_PER_LINE;
const READER_ASLEEP = 2 * WORDS_PER_LINE;
const WRITER_ASLEEP = 3 * WORDS_PER_LINE;
/** How many of the two sides have closed. */
const CLOSED_SIDES = WRITER_ASLEEP + 1;
/** A ring's memory is this header, and then a power of two of bytes. */
export const HEADER_BYTES = 4 * WORDS_PER_LINE * 4;
/** A writer never waits for more than a quarter of the ring, so holding this much back cannot stall it. */
const LUMP_SHARE = 1 / 32;

/** The counters start just short of their wrap, so it is never rare. */
function firstCount(memory: Uint8Array): number {
  return 2 ** 31 - (memory.byteLength - HEADER_BYTES);
}

function headerOf({ buffer, byteOffset }: Uint8Array): Int32Array {
  return new Int32Array(buffer, byteOffset, HEADER_BYTES / 4);
}

/**
 * Bytes from one thread or process to another, without locks. Each side advances a counter of its
 * own, which wraps at 32 bits, so only differences between counters mean anything.
 *
 * To sleep, a side raises its flag and then looks at the other's counter once more; the other side
 * moves its counter and then looks at the flag. One of the two always sees the other.
 *
 * Another process can write anything here. So a side never reads its own counter back, and checks
 * the other's each time.
 */
class Ring {
  readonly bytes: Uint8Array;
  readonly view: DataView;
  readonly capacity: number;
  /** The other side's counter has been out of range. */
  corrupt = false;
  protected readonly words: Int32Array;
  /** This side's counter. */
  protected count: number;

  constructor(memory: Uint8Array) {
    this.words = headerOf(memory);
    this.bytes = memory.subarray(HEADER_BYTES);
    this.view = dataViewOf(this.bytes);
    this.capacity = this.bytes.length;
    this.count = firstCount(memory) | 0;
  }

  /** Where this side goes on in `bytes`. */
  get position(): number {
    return this.count & (this.capacity - 1);
  }

  /** This side touches the ring no more. */
  release(): void {
    Atomics.add(this.words, CLOSED_SIDES, 1);
  }

  /** Whether the ring could hold what lies between two counters. */
  protected holds(written: number, read: number): boolean {
    if ((written - read) >>> 0 <= this.capacity) return true;
    this.corrupt = true;
    return false;
  }

  /** Lowers the other side's flag, and gives whether it was up and so needs waking. */
  protected lowerFlag(flag: number): boolean {
    return Atomics.load(this.words, flag) === 1 && Atomics.exchange(this.words, flag, 0) === 1;
  }
}

export function resetRing(memory: Uint8Array): Uint8Array {
  const words = headerOf(memory).fill(0);
  words[WRITTEN] = words[READ] = firstCount(memory);
  words[READER_ASLEEP] = 1;
  return memory;
}

/** Whether it has this capacity, and both sides have released it. */
export function isRingFree(memory: Uint8Array, capacity: number): boolean {
  if (memory.byteLength !== HEADER_BYTES + capacity) return false;
  return Atomics.load(headerOf(memory), CLOSED_SIDES) === 2;
}

export class RingWriter extends Ring {
  /** The reader's counter when last seen. It is read again only when that leaves too little room. */
  private read = this.count;

  room(wanted: number): number {
    if (this.capacity - ((this.count - this.read) | 0) < wanted) {
      const read = Atomics.load(this.words, READ);
      if (this.holds(this.count, read)) this.read = read;
    }
    return this.capacity - ((this.count - this.read) | 0);
  }

  /** Copies in what fits before the ring's end, and gives the count. `publish` makes it visible. */
  put(source: Uint8Array, start: number, end: number): number {
    const at = this.position;
    const length = Math.min(end - start, this.room(end - start), this.capacity - at);
    copyIn(this.bytes, this.view, at, source, start, start + length);
    this.count = (this.count + length) | 0;
    return length;
  }

  /** Gives whether the reader must be woken. */
  publish(): boolean {
    Atomics.store(this.words, WRITTEN, this.count);
    return this.lowerFlag(READER_ASLEEP);
  }

  /** Gives false if there is room after all. */
  sleep(wanted: number): boolean {
    Atomics.store(this.words, WRITER_ASLEEP, 1);
    return this.room(wanted) < wanted;
  }
}

export class RingReader extends Ring {
  private published = this.count;

  /** How many can be read from `position` on, before the ring's end. */
  available(): number {
    const written = Atomics.load(this.words, WRITTEN);
    if (!this.holds(written, this.count)) return 0;
    return Math.min((written - this.count) | 0, this.capacity - this.position);
  }

  /** Gives whether the writer must be woken. Room is handed back in lumps, to save shared writes. */
  consume(length: number): boolean {
    this.count = (this.count + length) | 0;
    if (((this.count - this.published) | 0) < this.capacity * LUMP_SHARE) return false;
    this.published = this.count;
    Atomics.store(this.words, READ, this.count);
    return this.lowerFlag(WRITER_ASLEEP);
  }

  wake(): void {
    Atomics.store(this.words, READER_ASLEEP, 0);
  }

  /** Gives false if there is something to read after all. The writer can now see that the ring is empty. */
  sleep(): boolean {
    Atomics.store(this.words, READ, this.count);
    Atomics.store(this.words, READER_ASLEEP, 1);
    return this.available() === 0;
  }
}
