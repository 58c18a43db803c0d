// npm run soak:lanes: a server whose clients, threads and aborts churn for minutes, on real lanes.
// It exits with 1 if resident memory is not flat over the second half, or an echo comes back changed.
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { isMainThread, Worker as Thread, workerData } from "node:worker_threads";
import { createWorker } from "./measured/library.js";

const MiB = 2 ** 20;
const [ECHO, UNREAD] = [1, 2];
const SIZES = [0, 8, 4096, 100_000, MiB];
const SAMPLES = 120;
/** From the third quarter to the last, by their medians. */
const MOST_GROWTH = 0.05;

const pick = (items) => items[Math.floor(Math.random() * items.length)];
const ignore = () => {};
const counts = { connections: 0, threads: 0, echoes: 0, aborts: 0 };

async function visit(worker, target, region) {
  const endpoint = await worker.connect(target);
  const remote = endpoint.remoteMemory(region);
  for (let round = 0; round < 5; round++) {
    const data = Buffer.alloc(pick(SIZES), Math.random() * 256);
    const [echo] = await Promise.all([endpoint.tagRecv(ECHO), endpoint.tagSend(ECHO, data)]);
    if (!data.equals(echo.data)) throw new Error("An echo came back changed.");
    const signal = AbortSignal.timeout(pick([0, 1, 2]));
    const outcomes = await Promise.allSettled([
      endpoint.tagSend(UNREAD, data, { signal, sync: true }),
      endpoint.tagRecv(UNREAD, { signal }),
      endpoint.amSend(UNREAD, data, { signal }),
      endpoint.streamSend(data, { signal }),
      remote.put(0, data, { signal }),
      remote.get(0, data.length, { signal }),
    ]);
    counts.echoes++;
    counts.aborts += outcomes.filter(({ status }) => status === "rejected").length;
  }
  await endpoint.close({ force: Math.random() < 0.3 });
  counts.connections++;
}

async function serve() {
  const worker = await createWorker({ onWarning: ignore });
  const http = createServer();
  await once(http.listen(0, "127.0.0.1"), "listening");
  const plain = await worker.listen();
  const web = await worker.listen({ server: http, grantMemory: true });
  const attend = (endpoint) => endpoint.closed.then(() => endpoint.close({ discard: true }));
  worker.onEndpoint(attend);
  for (const listener of [plain, web])
    void (async () => {
      for await (const request of listener) void attend(request.accept()).catch(ignore);
    })();
  worker.onTag(ECHO, ({ data, endpoint }) => endpoint.tagSend(ECHO, data).catch(ignore));
  return {
    region: structuredClone(worker.mapMemory(new SharedArrayBuffer(MiB))),
    tcp: { port: plain.port },
    ws: { url: `ws://127.0.0.1:${web.port}`, grantMemory: true },
    shm: { address: await worker.getAddress() },
  };
}

async function visitForEver(lane, server) {
  const worker = await createWorker({ transports: [lane], onWarning: ignore });
  for (;;) await visit(worker, server[lane], server.region);
}

/** Each thread is terminated in the middle of its traffic. */
async function churnThreads(server) {
  for (; ; counts.threads++) {
    const thread = new Thread(new URL(import.meta.url), { workerData: server });
    await sleep(300 + Math.random() * 500);
    await thread.terminate();
  }
}

function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

async function soak(minutes) {
  const server = await serve();
  for (const lane of ["tcp", "ws", "shm"]) void visitForEver(lane, server);
  void churnThreads(server);
  const resident = [];
  while (resident.length < SAMPLES) {
    await sleep((minutes * 60_000) / SAMPLES);
    resident.push(process.memoryUsage.rss() / MiB);
  }
  const quarter = SAMPLES / 4;
  const medians = [0, 1, 2, 3].map((at) =>
    median(resident.slice(at * quarter, (at + 1) * quarter)),
  );
  const growth = medians[3] / medians[2] - 1;
  console.log(`In ${minutes} minutes, on the main thread:`, counts);
  console.log(`Resident MiB by quarter: ${medians.map(Math.round).join(", ")}`);
  console.log(`Growth over the second half: ${(100 * growth).toFixed(1)}%`);
  process.exit(growth > MOST_GROWTH ? 1 : 0);
}

if (isMainThread) {
  const minutes = Number(process.argv[2] ?? 10);
  if (!(minutes > 0)) throw new RangeError(`The minutes must be a number above 0.`);
  process.env.UCX_NET_DEVICES = process.platform === "linux" ? "lo" : "lo0";
  await soak(minutes);
} else await visitForEver("shm", workerData);
