// A piscina pool of one thread, which is its own follower. Several tasks at a time may be with the
// thread, as that is faster for tasks this short.
import assert from "node:assert/strict";
import { SMALL_OBJECT } from "../payload.js";
import { windowed } from "../windowed.js";

export default (value) => value;

export async function lead({ window = 1 }) {
  const { Piscina } = await import("piscina");
  const threads = { minThreads: 1, maxThreads: 1, concurrentTasksPerWorker: window };
  const pool = new Piscina({ filename: import.meta.url, ...threads, recordTiming: false });
  const run = windowed(window, async (count) => {
    for (let i = 0; i < count; i++)
      assert.equal((await pool.run(SMALL_OBJECT)).id, SMALL_OBJECT.id);
  });
  return { player: { run, close: () => pool.destroy() } };
}

export function follow() {
  return { run: async () => {}, close() {} };
}
