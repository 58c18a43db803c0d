// A whole program: it starts a thread, waits for its first message, and then has it echo.
import { isMainThread, Worker as Thread, workerData } from "node:worker_threads";

const ROUND_TRIPS = 2000;
const start = performance.now();
const { createWorker } = await import(`${process.env.UCXJS_BENCH_DIST}index.js`);
const worker = await createWorker();
const payload = new Uint8Array(8);

if (isMainThread) {
  new Thread(new URL(import.meta.url), { workerData: await worker.getAddress() });
  const { endpoint } = await worker.tagRecv(1);
  const first = performance.now();
  for (let i = 0; i < ROUND_TRIPS; i++) {
    await endpoint.tagSend(1, payload);
    await worker.tagRecv(1);
  }
  const oneWay = (performance.now() - first) / (2 * ROUND_TRIPS);
  console.log(JSON.stringify({ start: (first - start) / 1e3, "round trips": oneWay / 1e3 }));
} else {
  const endpoint = await worker.connect({ address: workerData });
  await endpoint.tagSend(1, payload);
  for (let i = 0; i < ROUND_TRIPS; i++) await endpoint.tagSend(1, (await worker.tagRecv(1)).data);
}
await worker.close();
