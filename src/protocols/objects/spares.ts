// Memory for a call's bytes, which no program ever sees. A buffer of over 64 bytes takes V8 a
// microsecond to make, and a long one costs more than the copy into it.

import { allocateUnfilled } from "../../base/bytes.js";

const MAX_SHORT_BYTES = 1024;
const MAX_SPARES = 16;
/** Long buffers have this many sizes between two powers of two. */
const SIZES_PER_DOUBLING = 8;

/** By length. */
const short = new Array<Uint8Array | undefined>(MAX_SHORT_BYTES + 1).fill(undefined);
/** By size. They are weak, so that a burst leaves nothing behind. */
const long = new Map<number, WeakRef<ArrayBufferLike>[]>();

function sizeFor(length: number): number {
  const step = 2 ** Math.floor(Math.log2(length)) / SIZES_PER_DOUBLING;
  return Math.ceil(length / step) * step;
}

/** Exactly so many bytes, which hold an earlier message until the caller has written them. */
export function borrow(length: number): Uint8Array {
  if (length > MAX_SHORT_BYTES) return new Uint8Array(borrowLong(sizeFor(length)), 0, length);
  const spare = short[length];
  short[length] = undefined;
  return spare ?? allocateUnfilled(length);
}

function borrowLong(size: number): ArrayBufferLike {
  for (let spare; (spare = long.get(size)?.pop());) {
    const buffer = spare.deref();
    if (buffer) return buffer;
  }
  return allocateUnfilled(size).buffer;
}

/** Nothing may read or keep the bytes, or their buffer, after this. */
export function giveBack(bytes: Uint8Array): void {
  const { length } = bytes;
  if (length > MAX_SHORT_BYTES) giveBackLong(bytes.buffer, sizeFor(length));
  else if (length > 0) short[length] = bytes;
}

function giveBackLong(buffer: ArrayBufferLike, size: number): void {
  if (buffer.byteLength !== size) return;
  const list = long.get(size) ?? [];
  long.set(size, list);
  if (list.push(new WeakRef(buffer)) > MAX_SPARES) list.shift();
}
