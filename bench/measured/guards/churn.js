// Connects and closes over and over. Both workers are in this process, so a leak on either shows.
import { createHook } from "node:async_hooks";
import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { createWorker } from "../library.js";
import { retainedMemory } from "./memory.js";
import { HOST, TAG } from "./traffic.js";

const WARM_UP_CYCLES = 1_000;
const SETTLE_MS = 100;

export default class Churn {
  async measure({ cycles }) {
    const timers = trackTimers();
    const server = await createWorker({ transports: ["tcp"] });
    const client = await createWorker({ transports: ["tcp"] });
    const listener = await server.listen({ host: HOST, port: 0 });
    const heldAfter = async (count) => {
      for (let i = 0; i < count; i++) await cycle(client, listener);
      await sleep(SETTLE_MS);
      const { total } = await retainedMemory();
      return { memory: total, timers: timers.size, descriptors: readdirSync("/dev/fd").length };
    };

    const before = await heldAfter(WARM_UP_CYCLES);
    const after = await heldAfter(cycles);
    await Promise.all([client.close(), server.close()]);
    return Object.fromEntries(Object.keys(after).map((key) => [key, after[key] - before[key]]));
  }
}

async function cycle(client, listener) {
  const [outgoing, incoming] = await Promise.all([
    client.connect({ host: HOST, port: listener.port }),
    listener.accept(),
  ]);
  await outgoing.tagSend(TAG, new Uint8Array(8));
  await incoming.tagRecv(TAG);
  await outgoing.close();
  await incoming.closed;
}

/** The ids of live timers. process.getActiveResourcesInfo() would miss unreferenced ones. */
function trackTimers() {
  const live = new Set();
  createHook({
    init(id, type) {
      if (type === "Timeout") live.add(id);
    },
    destroy: (id) => live.delete(id),
  }).enable();
  return live;
}
