// A whole program: it starts a thread, waits for its first message, and then has it echo.
import { isMainThread, parentPort, Worker as Thread } from "node:worker_threads";

const ROUND_TRIPS = 2000;
const start = performance.now();
const payload = new Uint8Array(8);

if (isMainThread) {
  const thread = new Thread(new URL(import.meta.url));
  let [first, left] = [undefined, ROUND_TRIPS];
  thread.on("message", () => {
    first ??= performance.now();
    if (left-- > 0) return thread.postMessage(payload);
    const oneWay = (performance.now() - first) / (2 * ROUND_TRIPS);
    console.log(JSON.stringify({ start: (first - start) / 1e3, "round trips": oneWay / 1e3 }));
    void thread.terminate();
  });
} else {
  parentPort.on("message", (data) => parentPort.postMessage(data));
  parentPort.postMessage(payload);
}
