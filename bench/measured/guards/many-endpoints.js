// What each endpoint costs the worker that accepts it.
import { createWorker } from "../library.js";
import { now } from "../meters.js";
import { Remote } from "../remote.js";
import { retainedMemory } from "./memory.js";
import { HOST, TAG } from "./traffic.js";

export default class ManyEndpoints {
  async measure({ few, many }) {
    const client = Remote.inProcess(new URL("./client.js", import.meta.url));
    await costPerEndpoint(client, few); // Warms up both processes.
    const costs = {
      few: await costPerEndpoint(client, few),
      many: await costPerEndpoint(client, many),
    };
    await client.stop();
    return costs;
  }
}

async function costPerEndpoint(client, count) {
  const worker = await createWorker();
  const listener = await worker.listen({ host: HOST, port: 0 });
  const acceptAll = async () => {
    for (let i = 0; i < count; i++) await (await listener.accept()).tagRecv(TAG);
  };

  const before = await retainedMemory();
  const start = now();
  await Promise.all([client.call("connect", listener.port, count), acceptAll()]);
  const seconds = now() - start;
  const after = await retainedMemory();

  await client.call("close");
  await worker.close();
  return {
    seconds: seconds / count,
    retained: (after.total - before.total) / count,
    resident: (after.resident - before.resident) / count,
  };
}
