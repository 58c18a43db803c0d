import { markAsUntransferable } from "node:worker_threads";
import type { MemoryHooks } from "../base/bytes.js";

const { fill } = Buffer.prototype as {
  fill: (this: Uint8Array, value: Uint8Array, start: number, end: number) => void;
};

export const nodeMemory: MemoryHooks = {
  // `set` copies shared memory by words, and by bytes if the two sides are aligned differently.
  // Filling with a pattern as long as the range is one plain memcpy.
  copyLarge(target, at, source) {
    fill.call(target, source, at, at + source.length);
  },
  pin: markAsUntransferable,
};
