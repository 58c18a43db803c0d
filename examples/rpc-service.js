// A service and its client, as two processes: a streamed argument, a deadline, a stream of results,
// and a drain on SIGTERM in the middle of that stream.
//
//   node examples/rpc-service.js
import { fork } from "node:child_process";
import { once } from "node:events";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { createWorker } from "ucxjs";
import { createClient, serve } from "ucxjs/rpc";

const worker = await createWorker();
await (process.argv[2] === "serve" ? runService() : runClient());
await worker.close();

async function runService() {
  let abandoned = 0;
  const listener = await worker.listen({ port: 0 });
  const server = serve(listener, {
    async total(numbers) {
      let sum = 0;
      for await (const number of numbers) sum += number;
      return sum;
    },
    slow: (ms, { signal }) => sleep(ms, undefined, { signal }).catch(() => abandoned++),
    abandoned: () => abandoned,
    async *ticks(count, { signal }) {
      for (let tick = 1; tick <= count; tick++) yield await sleep(20, tick, { signal });
    },
  });
  const terminated = once(process, "SIGTERM");
  process.send(listener.port, () => process.disconnect());
  await terminated;
  await server.close({ signal: AbortSignal.timeout(10_000) });
}

async function runClient() {
  const service = fork(fileURLToPath(import.meta.url), ["serve"]);
  const exited = once(service, "exit");
  const [port] = await once(service, "message");
  const client = createClient(() => worker.connect({ port }));

  console.log("total:", await client.call("total", Readable.from([1, 2, 3])));

  const signal = AbortSignal.timeout(50);
  await client.call("slow", 60_000, { signal }).catch(({ name }) => console.log("slow:", name));
  while ((await client.call("abandoned")) === 0);
  console.log("the handler gave up");

  for await (const tick of client.stream("ticks", 3)) {
    console.log("tick", tick);
    if (tick === 1) service.kill("SIGTERM");
  }
  const [code] = await exited;
  console.log(code === 0 ? "drained" : "the drain failed");
  await client.close();
}
