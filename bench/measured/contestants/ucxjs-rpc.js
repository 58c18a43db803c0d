// ucxjs/rpc at its default options.
import assert from "node:assert/strict";
import { echoLoop } from "../echo.js";
import { createWorker, importRpc } from "../library.js";

const { createClient, serve, transfer } = await importRpc();

const sent = ({ buffer }, value) =>
  buffer === "transferred" ? transfer(value, [value.buffer]) : value;

/** Between the processes of one host, wireup would choose ipc. */
const workerFor = ({ link }) => createWorker({ transports: link === "tcp" ? ["tcp"] : undefined });

export async function lead(workload) {
  const worker = await workerFor(workload);
  const listener = await worker.listen();
  const player = listener.accept().then(async (endpoint) => {
    await endpoint.ready;
    assert.equal(endpoint.lanes[0].transport, workload.link, "the lane that wireup chose");
    const client = createClient(endpoint);
    const run = echoLoop(workload, (value) => client.call("echo", sent(workload, value)));
    return { run, close: () => worker.close() };
  });
  return { contact: listener.port, player };
}

export async function follow(workload, port) {
  const worker = await workerFor(workload);
  serve(await worker.connect({ port }), { echo: (value) => sent(workload, value) });
  return { run: async () => {}, close: () => worker.close() };
}
