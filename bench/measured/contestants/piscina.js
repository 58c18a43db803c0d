// A piscina pool of one thread, which is its own follower. Several tasks at a time may be with the
// thread, as that is faster for tasks this short.
import { Piscina } from "piscina";
import { echoLoop } from "../echo.js";

export default (value) => value;
export const moved = (value) => Piscina.move(value);

export async function lead(workload) {
  const { window = 1, buffer } = workload;
  const threads = { minThreads: 1, maxThreads: 1, concurrentTasksPerWorker: window };
  const pool = new Piscina({ filename: import.meta.url, ...threads, recordTiming: false });
  const run = echoLoop(workload, (value) =>
    buffer === "transferred"
      ? pool.run(value, { name: "moved", transferList: [value.buffer] })
      : pool.run(value),
  );
  return { player: { run, close: () => pool.destroy() } };
}

export function follow() {
  return { run: async () => {}, close() {} };
}
