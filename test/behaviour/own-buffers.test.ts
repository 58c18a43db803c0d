// Whatever a program does to a buffer that is its own again, no other value changes or shows.
import fc from "fast-check";
import { expect, test } from "vitest";
import { expectBytes, pattern } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { collect } from "../support/outcomes.js";

const first = async (register) => (await collect(1, register))[0];

/** Each sends `data`, and has a receive that gives the buffers which the program then owns. */
const EXCHANGES = {
  tagRecv: {
    send: ({ toB }, data) => toB.tagSend(1, data),
    receive: async ({ b }) => [(await b.tagRecv(1)).data],
  },
  "tagRecv into": {
    send: ({ toB }, data) => toB.tagSend(2, data),
    receive: async ({ b }, length) => [(await b.tagRecv(2, { into: new Uint8Array(length) })).data],
  },
  tagMessages: {
    send: ({ toB }, data) => toB.tagSend(3, data),
    receive: async ({ toA }) => [(await toA.tagMessages(3).next()).value.data],
  },
  onTag: {
    send: ({ toB }, data) => toB.tagSend(4, data),
    async receive({ b }) {
      let stop;
      const { data } = await first((handler) => (stop = b.onTag(4, handler)));
      stop();
      return [data];
    },
  },
  onAm: {
    send: ({ toB }, data) => toB.amSend(5, data, { header: data.subarray(0, 9) }),
    async receive({ b }) {
      let stop;
      const { data, header } = await first((handler) => (stop = b.onAm(5, handler)));
      stop();
      return [data, header];
    },
  },
  streamRecv: {
    send: ({ toB }, data) => toB.streamSend(data),
    receive: async ({ toA }, length) => [await toA.streamRecv({ length })],
  },
  "put and get": {
    send: ({ remote }, data) => remote.put(0, data),
    receive: async ({ remote }, length) => [await remote.get(0, length)],
    sendsFirst: true,
  },
};

const ABUSES = {
  keep: () => undefined,
  overwrite: ({ buffer }) => new Uint8Array(buffer).fill(0xee),
  transfer: ({ buffer }) => structuredClone(buffer, { transfer: [buffer] }),
};

const SIZES = [1, 9, 64, 65, 600, 5000, 9000, 40_000, 270_000];
const step = fc.record({
  exchange: fc.constantFrom(...Object.keys(EXCHANGES)),
  length: fc.constantFrom(...SIZES),
  late: fc.boolean(),
  afterSend: fc.constantFrom(...Object.keys(ABUSES)),
  afterReceive: fc.constantFrom(...Object.keys(ABUSES)),
});

describeLanes("buffers that are overwritten, transferred or kept", ({ connect }) => {
  test("change no later value, and hold nothing but their own message", async () => {
    const pair = await connect();
    const remote = pair.toB.remoteMemory(pair.b.mapMemory(new ArrayBuffer(Math.max(...SIZES))));
    const world = { ...pair, remote };
    const kept = [];
    for (const [seed, plan] of fc.sample(step, { seed: 1, numRuns: 80 }).entries()) {
      const { send, receive, sendsFirst } = EXCHANGES[plan.exchange];
      const [data, expected] = [pattern(plan.length, seed), pattern(plan.length, seed)];
      const early = plan.late || sendsFirst ? undefined : receive(world, plan.length);
      const sending = send(world, data).then(() => ABUSES[plan.afterSend](data));
      if (!early) await (sendsFirst ? sending : pair.announced());
      for (const bytes of await (early ?? receive(world, plan.length))) {
        expect(bytes.buffer.byteLength, plan.exchange).toBe(bytes.length);
        expectBytes(bytes, expected.subarray(0, bytes.length));
        if (plan.afterReceive === "keep") kept.push({ bytes, expected });
        ABUSES[plan.afterReceive](bytes);
      }
      await sending;
    }
    for (const { bytes, expected } of kept) expectBytes(bytes, expected.subarray(0, bytes.length));
  });
});
