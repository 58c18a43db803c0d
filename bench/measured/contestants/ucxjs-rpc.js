// ucxjs/rpc at its default options.
import assert from "node:assert/strict";
import { createWorker, importRpc } from "../library.js";
import { SMALL_OBJECT } from "../payload.js";
import { windowed } from "../windowed.js";

const { createClient, serve } = await importRpc();

/** Between the processes of one host, wireup would choose ipc. */
const workerFor = ({ link }) => createWorker({ transports: link === "tcp" ? ["tcp"] : undefined });

export async function lead(workload) {
  const worker = await workerFor(workload);
  const listener = await worker.listen();
  const player = listener.accept().then(async (endpoint) => {
    await endpoint.ready;
    assert.equal(endpoint.lanes[0].transport, workload.link, "the lane that wireup chose");
    const client = createClient(endpoint);
    const run = windowed(workload.window, async (count) => {
      for (let i = 0; i < count; i++)
        assert.equal((await client.call("echo", SMALL_OBJECT)).id, SMALL_OBJECT.id);
    });
    return { run, close: () => worker.close() };
  });
  return { contact: listener.port, player };
}

export async function follow(workload, port) {
  const worker = await workerFor(workload);
  serve(await worker.connect({ port }), { echo: (value) => value });
  return { run: async () => {}, close: () => worker.close() };
}
