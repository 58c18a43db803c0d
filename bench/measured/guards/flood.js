// A worker that is sent far more than it may hold, and posts no receive until the sender stalls.
import { setTimeout as sleep } from "node:timers/promises";
import { createWorker } from "../library.js";
import { Remote } from "../remote.js";
import { retainedMemory } from "./memory.js";
import { FLOOD_MESSAGE_BYTES, HOST, stamp, TAG } from "./traffic.js";

const STALL_MS = 300;

export default class Flood {
  async measure({ totalBytes, maxUnexpectedBytes }) {
    const count = totalBytes / FLOOD_MESSAGE_BYTES;
    const worker = await createWorker({ limits: { maxUnexpectedBytes } });
    const listener = await worker.listen({ host: HOST, port: 0 });
    const client = Remote.inProcess(new URL("./client.js", import.meta.url));

    const before = await retainedMemory();
    const flooded = client.call("flood", listener.port, count);
    await listener.accept();
    await untilStalled(client);
    const stalled = await retainedMemory();
    const damaged = await countDamaged(worker, count);

    await flooded;
    await client.call("close");
    await Promise.all([client.stop(), worker.close()]);
    return {
      heldBuffers: stalled.buffers - before.buffers,
      heldTotal: stalled.total - before.total,
      damaged,
    };
  }
}

async function untilStalled(client) {
  let sent, previous;
  do {
    await sleep(STALL_MS);
    previous = sent;
    sent = await client.call("sent");
  } while (sent !== previous);
}

async function countDamaged(worker, count) {
  const expected = Buffer.alloc(FLOOD_MESSAGE_BYTES);
  let damaged = 0;
  for (let index = 0; index < count; index++) {
    const { data } = await worker.tagRecv(TAG);
    if (!stamp(expected, index).equals(data)) damaged++;
  }
  return damaged;
}
