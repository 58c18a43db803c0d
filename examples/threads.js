// Shares work among threads: each gets numbers in a tag message, and adds their sum to a counter in
// the main thread's memory.
//
//   node examples/threads.js
import { isMainThread, Worker as Thread, workerData } from "node:worker_threads";
import { createWorker } from "ucxjs";

const [READY, NUMBERS] = [1, 2];
const THREADS = 3;
const NUMBERS_EACH = 100_000;

const worker = await createWorker({ transports: ["shm"] });
await (isMainThread ? coordinate() : help(workerData));
await worker.close();

async function coordinate() {
  const total = new BigUint64Array(new SharedArrayBuffer(8));
  const invitation = { address: await worker.getAddress(), counter: worker.mapMemory(total) };
  const jobs = Array.from({ length: THREADS }, async (_, job) => {
    new Thread(new URL(import.meta.url), { workerData: invitation });
    const { endpoint } = await worker.tagRecv(READY);
    const numbers = Uint32Array.from(
      { length: NUMBERS_EACH },
      (_, i) => job * NUMBERS_EACH + i + 1,
    );
    await endpoint.tagSend(NUMBERS, numbers);
    const { error } = await endpoint.closed;
    if (error) throw error;
    return endpoint.lanes[0].transport;
  });
  const [transport] = await Promise.all(jobs);
  console.log(`sum of 1 to ${THREADS * NUMBERS_EACH}: ${total[0]}, over ${transport}`);
}

async function help({ address, counter }) {
  const main = await worker.connect({ address });
  const numbers = new Uint32Array(NUMBERS_EACH);
  await main.tagSend(READY, new Uint8Array());
  await main.tagRecv(NUMBERS, { into: numbers });
  const sum = numbers.reduce((a, b) => a + b, 0);
  await main.remoteMemory(counter).atomic64("add", 0, BigInt(sum));
}
