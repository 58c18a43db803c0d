// A pool of threads. A thread starts when it is first needed, one that crashes is replaced, and an
// idle pool lets the process end.
//
//   node examples/rpc-pool.js
import { once } from "node:events";
import { isMainThread, parentPort, Worker as Thread } from "node:worker_threads";
import { createWorker } from "ucxjs";
import { createClient, serve } from "ucxjs/rpc";

const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));
const worker = await createWorker({ transports: ["shm"] });

if (isMainThread) {
  worker.unref(); // From now on, only a call under way keeps the process alive.
  const run = createPool(2);
  const compute = () => Promise.all([10, 20, 30].map((n) => run("fibonacci", n)));
  console.log((await compute()).join(" "));
  await run("crash").catch(({ code }) => console.log("crash:", code));
  console.log((await compute()).join(" "));
} else {
  serve(worker, { fibonacci, crash: () => process.exit(1) });
  parentPort.postMessage(await worker.getAddress());
}

/** A client dials whenever it has no live endpoint, and to dial is to start a thread. */
async function startThread() {
  const thread = new Thread(new URL(import.meta.url));
  const [address] = await once(thread, "message");
  thread.on("error", (error) => console.error("a thread has crashed:", error)).unref();
  return worker.connect({ address });
}

function createPool(size) {
  const members = Array.from({ length: size }, () => ({
    client: createClient(startThread),
    load: 0,
  }));
  return async (method, argument, options) => {
    const member = members.reduce((best, each) => (each.load < best.load ? each : best));
    member.load++;
    try {
      return await member.client.call(method, argument, options);
    } finally {
      member.load--;
    }
  };
}
