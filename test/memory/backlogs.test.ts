// What each kind of backlog really keeps, with consumed traffic between its messages.
import { expect, test } from "vitest";
import { KIB, MIB } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { measured } from "./support.js";

const LIMIT = MIB;
const KINDS = [
  "one tag",
  "many tags",
  "synchronous",
  "no handler",
  "busy onTag",
  "busy onAm",
  "busy deferred onAm",
  "stream",
  "duplex",
];
const CASES = KINDS.flatMap((kind) => [0, 8, 4 * KIB, MIB].map((size) => ({ kind, size })));

async function receiver(ucx, { cases, limit, extensions }, { tell, retained, plateau }) {
  const limits = {
    maxUnexpectedBytes: limit,
    maxAmBacklogBytes: limit,
    maxStreamBacklogBytes: limit,
  };
  const results = [];
  for (const { kind, size } of [cases[0], ...cases]) {
    const worker = await ucx.createWorker({ limits, extensions, onWarning() {}, onError() {} });
    const listener = await worker.listen();
    const kept = [];
    const keep = (message) => new Promise(() => kept.push(message));
    worker.onTag(0, () => {});
    worker.onAm(0, () => {});
    if (kind === "busy onTag") worker.onTag(1, keep);
    if (kind === "busy onAm") worker.onAm(1, keep);
    if (kind === "busy deferred onAm")
      worker.onAm(1, ({ receive }) => receive().then(keep), { deferred: true });
    tell({ port: listener.port, kind, size });
    const endpoint = await listener.accept();
    if (kind === "duplex") endpoint.duplex().on("readable", () => {});
    await endpoint.tagRecv(2);
    const before = await retained();
    await endpoint.tagSend(2, new Uint8Array());
    await endpoint.tagRecv(2);
    await plateau(() => endpoint.stats().bytesReceived, 60);
    const grown = (await retained()) - before;
    results.push({
      kind,
      size,
      grown,
      state: endpoint.state,
    });
    await worker.close({ force: true });
  }
  // The first round only fills the pools.
  tell({ results: results.slice(1) });
}

async function sender(ucx, { port, extensions }, { tell }) {
  const control = await ucx.createWorker();
  const orders = await control.connect({ port });
  for await (const { data } of orders.tagMessages(1)) {
    const { port, kind, size } = JSON.parse(new TextDecoder().decode(data));
    const worker = await ucx.createWorker({ extensions, onWarning() {} });
    const endpoint = await worker.connect({ port });
    const [bytes, filler] = [new Uint8Array(size), new Uint8Array(4096)];
    const send = {
      "one tag": () => endpoint.tagSend(1, bytes),
      "many tags": (index) => endpoint.tagSend(10 + index, bytes),
      synchronous: () => endpoint.tagSend(1, bytes, { sync: true }),
      "no handler": (index) =>
        endpoint.amSend(1 + (index % 2), bytes, { header: filler.subarray(0, index % 3) }),
      "busy onTag": () => endpoint.tagSend(1, bytes),
      "busy onAm": () => endpoint.amSend(1, bytes),
      "busy deferred onAm": () => endpoint.amSend(1, bytes),
      duplex: () => endpoint.streamSend(bytes),
      stream: () => endpoint.streamSend(bytes),
    }[kind];
    await endpoint.tagSend(2, filler);
    await endpoint.tagRecv(2);
    await endpoint.tagSend(2, filler);
    for (let index = 0; index < (size > 8 ? 8000 : 25_000); index++) {
      void send(index);
      // A slab's worth after each of the first, so that each could keep one alive.
      for (let part = 0; part < 8 && index < 250; part++) void endpoint.tagSend(0, filler);
    }
    await endpoint.closed;
    await worker.close({ force: true });
  }
  tell("done");
}

test.each([
  { peer: "a ucxjs peer", extensions: true },
  { peer: "a peer that can only be paused", extensions: false },
])(
  "no backlog of $peer keeps more than twice its limit and 4 MiB",
  { timeout: 120_000 },
  async ({ extensions }) => {
    const listener = await (await testWorker()).listen();
    measured(sender, { port: listener.port, extensions });
    const orders = await listener.accept();
    const server = measured(receiver, { cases: CASES, limit: LIMIT, extensions });
    let news;
    while ((news = await server.heard()).port)
      await orders.tagSend(1, Buffer.from(JSON.stringify(news)));
    expect(news.results).toHaveLength(CASES.length);
    expect(news.results.filter(({ state }) => state !== "open")).toEqual([]);
    expect(news.results.filter(({ grown }) => grown > LIMIT / 2).length).toBeGreaterThan(
      CASES.length / 2,
    );
    expect(news.results.filter(({ grown }) => grown > 2 * LIMIT + 4 * MIB)).toEqual([]);
  },
);
