import type { MemoryHooks } from "../base/bytes.js";
import { oldGenerationBytes } from "./heap-limit.js";

const { fill } = Buffer.prototype as {
  fill: (this: Uint8Array, value: Uint8Array, start: number, end: number) => void;
};

export const nodeMemory: MemoryHooks = {
  // `set` copies shared memory by words, and by bytes if the two sides are aligned differently.
  // Filling with a pattern as long as the range is one plain memcpy.
  copyLarge(target, at, source) {
    fill.call(target, source, at, at + source.length);
  },
  allocateUnfilled: (length) => Buffer.allocUnsafeSlow(length).buffer,
  // Bookkeeping is on the heap, and a worker can be taken to one and a half times its limit.
  defaultWorkerBytes: Math.floor(oldGenerationBytes() / 3),
};
