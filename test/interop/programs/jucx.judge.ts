// Java's JUCX needs no module of ours. JucxPeer.java has the other half of each step.
import { EventEmitter, on } from "node:events";
import { expect, test } from "vitest";
import type { Endpoint, Worker } from "../../../src/index.js";
import { testWorker } from "../../support/lanes.js";
import { pattern } from "../peer/pattern.js";
import { check, SIZES } from "./sizes.js";
import { besideThis, startProgram } from "./start.js";

const [DATA, REGION, STEP, AM_ID] = [1, 2, 3, 9];
const REGION_BYTES = SIZES.at(-1)!;

async function tags(endpoint: Endpoint) {
  for (const [seed, size] of SIZES.entries()) {
    await endpoint.tagSend(DATA, pattern(seed, size));
    check((await endpoint.tagRecv(DATA)).data, seed + 100, size);
  }
}

async function activeMessages(worker: Worker, endpoint: Endpoint) {
  const events = new EventEmitter();
  const messages = on(events, "message");
  worker.onAm(AM_ID, (message) => void events.emit("message", message));
  await endpoint.tagRecv(STEP);
  for (const [seed, size] of SIZES.entries()) {
    await endpoint.amSend(AM_ID, pattern(seed, size), { header: pattern(seed, 12) });
    const [message] = (await messages.next()).value;
    expect(message.endpoint === endpoint).toBe(true);
    check(message.header, seed, 12);
    check(message.data, seed + 100, size);
  }
}

async function remoteMemory(worker: Worker, endpoint: Endpoint) {
  const ours = new Uint8Array(REGION_BYTES);
  const region = worker.mapMemory(ours);
  await endpoint.tagSend(REGION, [BigUint64Array.of(region.address), region.rkey]);
  const described = Buffer.from((await endpoint.tagRecv(REGION)).data);
  const [address, rkey] = [described.readBigUInt64LE(), described.subarray(8)];
  const theirs = endpoint.remoteMemory({ address, rkey, length: REGION_BYTES });

  for (const [seed, size] of SIZES.entries()) {
    await endpoint.tagRecv(STEP);
    check(await theirs.get(0, size), seed, size);
    await theirs.put(0, pattern(seed + 100, size));
    await endpoint.flush();
    ours.set(pattern(seed + 200, size));
    await endpoint.tagSend(STEP, []);
    await endpoint.tagRecv(STEP);
    check(ours.subarray(0, size), seed + 300, size);
  }
}

test.each(["client", "listener"])(
  "tags, active messages and remote memory of every size, with ucxjs as the %s",
  async (role) => {
    const worker = await testWorker();
    const listener = role === "listener" ? await worker.listen() : undefined;
    const args = [besideThis("JucxPeer.java"), listener?.port ?? 0, ...SIZES].map(String);
    const java = startProgram("jucx", args);
    async function converse() {
      const endpoint = await (listener?.accept() ??
        worker.connect({ port: (await java.waitForOutput(/Port (\d+)\n/))[1]! }));
      await tags(endpoint);
      await activeMessages(worker, endpoint);
      await remoteMemory(worker, endpoint);
      await endpoint.close();
    }
    await Promise.all([java.waitForOutput(/All bytes were right\nThe peer has left/), converse()]);
    expect(await java.exited).toMatchObject({ code: 0 });
  },
);
