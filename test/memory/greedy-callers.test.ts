// A server of calls with a heap of 128 MiB and default options, facing clients that would fill it.
import { expect, test } from "vitest";
import { createClient } from "../../src/rpc.js";
import { MIB } from "../support/bytes.js";
import { PROCESS_LANE } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { HEAP_MIB } from "./flooded-server.js";
import { measured } from "./support.js";

const CLIENTS = 100;

async function server({ createWorker, rpc }, _, { tell, retained, plateau }) {
  const worker = await createWorker({ onWarning() {}, onError() {} });
  const listener = await worker.listen();
  const [page, held] = ["x".repeat(500_000), []];
  const hold = (value) => new Promise((resolve) => held.push(() => resolve(value)));
  rpc.serve(listener, {
    echo: (value) => value,
    hold,
    page: () => hold(page),
    async *pages() {
      for (;;) yield page;
    },
    // Unlike a generator, it keeps nothing of an item.
    arrays: () => ({
      [Symbol.asyncIterator]: () => ({ next: async () => ({ value: new Uint8Array(500_000) }) }),
    }),
    async sip(items) {
      await hold((await items.next()).value);
    },
    settled: () => plateau(() => worker.stats().bytesReceived >> 12, 500),
    release: () => held.splice(0).forEach((finish) => finish()),
    retained,
  });
  tell([listener.port, worker.info().settings.limits.maxWorkerBytes]);
}

async function clients({ createWorker, rpc }, { port, count, greed, lane }, { tell }) {
  const worker = await createWorker({
    transports: [lane, "tcp"],
    limits: { maxWorkerBytes: Infinity },
  });
  const text = "y".repeat(50_000);
  async function* endless() {
    for (;;) yield text;
  }
  const [times, start] = {
    "calls with arguments": [30, (client) => client.call("hold", text)],
    "empty calls": [600, (client) => client.call("hold")],
    answers: [20, (client) => client.call("page")],
    "streams of results": [5, (client) => client.stream("pages").next()],
    "streams of fresh arrays": [5, (client) => client.stream("arrays").next()],
    "streams of arguments": [20, (client) => client.call("sip", endless())],
  }[greed];
  const endpoints = await Promise.all(
    Array.from({ length: count }, () => worker.connect({ port })),
  );
  for (const client of endpoints.map((endpoint) => rpc.createClient(endpoint)))
    for (let left = times; left > 0; left--) start(client).catch(() => {});
  tell("started");
}

test.each([
  "calls with arguments",
  "empty calls",
  "answers",
  "streams of results",
  "streams of fresh arrays",
  "streams of arguments",
])(
  "a hundred greedy clients make it keep at most twice its limit, and another is served: %s",
  { timeout: 120_000 },
  async (greed) => {
    const [port, limit] = await measured(server, {}, HEAP_MIB).heard();
    const polite = createClient(await (await testWorker()).connect({ port }));
    const before = await polite.call("retained");
    const greedy = measured(clients, { port, count: CLIENTS, greed, lane: PROCESS_LANE });
    await greedy.heard();
    await polite.call("settled");
    greedy.child.kill("SIGSTOP");
    if (greed === "answers") await polite.call("release");
    expect((await polite.call("retained")) - before).toBeLessThan(2 * limit + 4 * MIB);
    for (const text of ["", "z".repeat(40_000)]) expect(await polite.call("echo", text)).toBe(text);
  },
);
