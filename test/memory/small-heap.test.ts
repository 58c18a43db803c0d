// A server with a heap of 128 MiB and default options, facing clients that would fill it.
import { expect, test } from "vitest";
import { PROCESS_LANE } from "../support/elsewhere.js";
import { HEAP_MIB, startServer } from "./flooded-server.js";
import { measured } from "./support.js";

const CLIENTS = 100;
/** Far more than fits: each empty one alone would take 200 bytes of heap. */
const MESSAGES = 6000;

async function clients(ucx, { lane, target, extensions, count, messages }, { tell, plateau }) {
  const worker = await ucx.createWorker({ extensions, transports: [lane, "tcp"] });
  const [empty, small, large] = [0, 100, 300_000].map((size) => new Uint8Array(size));
  let [sent, bytes] = [0, 0];
  const endpoints = await Promise.all(Array.from({ length: count }, () => worker.connect(target)));
  for (const endpoint of endpoints)
    void (async () => {
      for (let tag = 0; tag < messages; tag++) {
        const data = tag % 2000 === 7 ? large : tag % 2 ? small : empty;
        const sending = endpoint.tagSend(tag, data);
        if (data !== large) await sending;
        sent++;
      }
    })();
  for (let tag = 0; tag < messages; tag++)
    bytes += tag % 2000 === 7 ? large.length : (tag % 2) * small.length;
  await plateau(() => sent, 500);
  tell({ sent, bytes: bytes * count });
}

test.each([
  { lane: PROCESS_LANE, extensions: true },
  { lane: "ws", extensions: true },
  { lane: "tcp", extensions: false },
])(
  "a hundred clients are held back, another is served, and none with credit loses anything: %o",
  { timeout: 120_000 },
  async ({ lane, extensions }) => {
    const { target, visit } = await startServer(lane, CLIENTS * MESSAGES);
    const flood = measured(clients, {
      lane,
      target,
      extensions,
      count: CLIENTS,
      messages: MESSAGES,
    });
    const { sent, bytes } = await flood.heard();
    // Without credit, the sockets take the rest.
    if (extensions) expect(sent).toBeLessThan((CLIENTS * MESSAGES) / 2);
    const { read } = await visit();
    if (extensions) expect(await read()).toEqual({ bytes, outOfOrder: 0, senders: CLIENTS });
  },
);

test("an object that would not fit fails its own receive", async () => {
  const child = measured(
    async (ucx, _, { tell }) => {
      const worker = await ucx.createWorker();
      const endpoint = await worker.connect({ address: await worker.getAddress() });
      const outcomes = [];
      for (const [count, richTypes] of [
        [5_000_000, false],
        [2_000_000, true],
        [100_000, true],
      ]) {
        const document = Buffer.alloc(5 + count, 0x80);
        document.writeUInt8(0xdd);
        document.writeUInt32BE(count, 1);
        void endpoint.tagSend(1, document);
        const receiving = worker.tagRecvObject(1, { richTypes });
        outcomes.push(
          await receiving.then(
            ({ value }) => value.length,
            ({ code }) => code,
          ),
        );
      }
      tell(outcomes);
    },
    {},
    HEAP_MIB,
  );
  expect(await child.heard()).toEqual(["UCS_ERR_EXCEEDS_LIMIT", "UCS_ERR_EXCEEDS_LIMIT", 100_000]);
});

test("objects that fit one at a time are decoded one at a time", async () => {
  const child = measured(
    async (ucx, _, { tell }) => {
      const worker = await ucx.createWorker();
      const endpoint = await worker.connect({ address: await worker.getAddress() });
      const document = ucx.encodeObject(new Array(200_000).fill({}));
      for (let left = 24; left > 0; left--) await endpoint.tagSend(1, document);
      await endpoint.flush();
      const count = () => worker.tagRecvObject(1).then(({ value }) => value.length);
      tell(await Promise.all(Array.from({ length: 24 }, count)));
    },
    {},
    HEAP_MIB,
  );
  expect(await child.heard()).toEqual(new Array(24).fill(200_000));
});

test("searches under many masks keep no index for each", async () => {
  const child = measured(
    async (ucx, _, { tell, retained }) => {
      const worker = await ucx.createWorker();
      const endpoint = await worker.connect({ address: await worker.getAddress() });
      for (let tag = 0; tag < 100_000; tag++) await endpoint.tagSend(tag, new Uint8Array());
      await endpoint.flush();
      const before = await retained();
      for (let bit = 30n; bit < 46n; bit++) worker.tagProbe(1n << 50n, { mask: ~(1n << bit) });
      tell((await retained()) - before);
    },
    {},
    HEAP_MIB,
  );
  expect(await child.heard()).toBeLessThan(20 * 2 ** 20);
});
