// A pool of child processes. A crash fails only the task that was running, the child is replaced, and
// an idle pool lets the process end.
//
//   node examples/rpc-process-pool.js
import { fork } from "node:child_process";
import { once } from "node:events";
import { createWorker } from "ucxjs";
import { createClient, serve } from "ucxjs/rpc";

const fibonacci = (n) => (n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2));
const worker = await createWorker({ transports: ["ipc"] });

async function start({ signal }) {
  const child = fork(new URL(import.meta.url), ["member"], { serialization: "advanced" });
  signal.onabort = () => child.kill("SIGKILL");
  const [address] = await Promise.race([once(child, "message"), once(child, "exit")]);
  if (!(address instanceof Uint8Array)) throw new Error(`the child ended with code ${address}`);
  for (const handle of [child, child.channel]) handle.unref();
  return worker.unref().connect({ address });
}

if (process.argv[2] !== "member") {
  const pool = createClient([start, start], { maxCallsPerServer: 1 });
  const tasks = [pool.call("crash"), ...[10, 20, 30].map((n) => pool.call("fibonacci", n))];
  console.log((await Promise.all(tasks.map((task) => task.catch(({ code }) => code)))).join(" "));
} else {
  serve(worker, { fibonacci, crash: () => process.exit(1) });
  process.on("disconnect", () => process.exit()).send(await worker.getAddress());
}
