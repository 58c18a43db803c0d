// One call with a large array, and how far it raises each side's peak of resident memory.
import assert from "node:assert/strict";
import { createWorker, importRpc } from "../library.js";
import { Remote } from "../remote.js";

const { createClient, serve } = await importRpc();
const peak = () => process.resourceUsage().maxRSS * 1024;

export default class LargeCall {
  async serve() {
    const listener = await (await createWorker({ transports: ["tcp"] })).listen();
    serve(listener, { peak, last: ({ floats }) => floats.at(-1) });
    return listener.port;
  }

  async measure({ bytes }) {
    const server = Remote.inProcess(new URL(import.meta.url));
    const worker = await createWorker();
    const client = createClient(await worker.connect({ port: await server.call("serve") }));
    const floats = new Float64Array(bytes / 8).fill(1.5);
    const before = [peak(), await client.call("peak")];
    assert.equal(await client.call("last", { floats }), 1.5);
    const growth = { caller: peak() - before[0], server: (await client.call("peak")) - before[1] };
    await worker.close();
    await server.stop();
    return growth;
  }
}
