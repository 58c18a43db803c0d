import { markAsUntransferable } from "node:worker_threads";
import type { MemoryHooks } from "../base/bytes.js";

export const nodeMemory: MemoryHooks = {
  // `set` copies shared memory byte by byte when the two sides are aligned differently; `fill` does not.
  copyLarge(target, at, source) {
    if ((target.byteOffset + at - source.byteOffset) % 8 === 0 || !eitherShared(target, source))
      target.set(source, at);
    else Buffer.from(target.buffer, target.byteOffset + at, source.length).fill(source);
  },
  pin: markAsUntransferable,
};

function eitherShared(a: Uint8Array, b: Uint8Array): boolean {
  return a.buffer instanceof SharedArrayBuffer || b.buffer instanceof SharedArrayBuffer;
}
