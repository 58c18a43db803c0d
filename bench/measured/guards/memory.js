import { setImmediate as nextTurn } from "node:timers/promises";

/** What this thread still holds after full collections. Needs --expose-gc. */
export async function retainedMemory() {
  // Buffers and handles are released by callbacks that run after the collection that finds them.
  for (let i = 0; i < 3; i++) {
    globalThis.gc();
    await nextTurn();
  }
  const { heapUsed, external, arrayBuffers, rss } = process.memoryUsage();
  return { total: heapUsed + external, buffers: arrayBuffers, resident: rss };
}
