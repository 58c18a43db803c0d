// A pool of threads. A crash fails only the task that was running, the thread is replaced, and an idle
// pool lets the process end.
//
//   node examples/rpc-pool.js
import { once } from "node:events";
import { isMainThread, parentPort, Worker as Thread } from "node:worker_threads";
import { createWorker } from "ucxjs";
import { createClient, serve } from "ucxjs/rpc";

const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));
const worker = await createWorker({ transports: ["shm"] });

async function start({ signal }) {
  const thread = new Thread(new URL(import.meta.url));
  signal.onabort = () => thread.terminate();
  const [address] = await once(thread, "message");
  thread.on("error", console.error).unref();
  return worker.unref().connect({ address });
}

if (isMainThread) {
  const pool = createClient([start, start], { maxCallsPerServer: 1 });
  const tasks = [pool.call("crash"), ...[10, 20, 30].map((n) => pool.call("fibonacci", n))];
  console.log((await Promise.all(tasks.map((task) => task.catch(({ code }) => code)))).join(" "));
} else {
  serve(worker, { fibonacci, crash: () => process.exit(1) });
  parentPort.postMessage(await worker.getAddress());
}
