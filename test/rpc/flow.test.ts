// A peer that is over its share waits, or its own calls fail. Whatever else can go on, does.
import { expect, test } from "vitest";
import { createClient, serve } from "../../src/rpc.js";
import { simulate } from "../reliability/support.js";
import { KIB, MIB } from "../support/bytes.js";
import { failure, track } from "../support/outcomes.js";
import { clientOn } from "./simulated-client.js";
import { aborted, all, count, gate, upTo } from "./support.js";

const PORT = 7000;

async function setUp(api, { limits, link, timeouts, ...serveOptions } = {}) {
  const simulation = simulate({ link });
  const options = { transports: ["tcp"], timeouts };
  const worker = await simulation.createWorker({ ...options, limits });
  const startServer = async () => serve(await worker.listen({ port: PORT }), api, serveOptions);
  const server = await startServer();
  const join = async () => {
    const own = await simulation.createWorker(options);
    const endpoint = await own.connect({ port: PORT });
    return { own, endpoint, client: createClient(endpoint) };
  };
  /** The most that the server retains until `work` settles. */
  const peakDuring = async (work) => {
    let peak = 0;
    for (const state = track(work); !state.settled; await simulation.sleep(1))
      peak = Math.max(peak, worker.stats().retainedBytes);
    return peak;
  };
  return { simulation, sleep: simulation.sleep, worker, server, startServer, join, peakDuring };
}

test("streams whose first items exceed maxCallBytes together all start, and so does a later call", async () => {
  const snapshot = new Uint8Array(MIB);
  async function* watch(_, { signal }) {
    yield snapshot;
    await aborted(signal);
  }
  const { join } = await setUp({ watch, ping: () => "pong" }, { maxCallBytes: 4 * MIB });
  const { client } = await join();
  const firsts = await Promise.all(upTo(30).map(() => client.stream("watch").next()));
  expect(firsts.map(({ value }) => value.length)).toEqual(firsts.map(() => MIB));
  expect(await client.call("ping")).toBe("pong");
});

test("5,000 calls that each read another call's stream all settle", async () => {
  const total = async (items) => (await all(items)).length;
  const { client } = await (await setUp({ total, count: (to) => count(to) })).join();
  const totals = upTo(5000).map(() => client.call("total", client.stream("count", 4)));
  expect(new Set(await Promise.all(totals))).toEqual(new Set([4]));
});

test("calls that a limit holds up for long are named in one warning, with its value", async () => {
  const release = gate();
  const { join, sleep, simulation } = await setUp({ wait: () => release }, { maxCallBytes: 8000 });
  const { client } = await join();
  const calls = upTo(10).map(() => client.call("wait"));
  await sleep(10_000);
  expect(simulation.warnings).toMatchObject([
    { message: expect.stringContaining("maxCallBytes (8000)") },
  ]);
  release.open(1);
  expect(await Promise.all(calls)).toEqual(calls.map(() => 1));
});

test("answers that a stopped client does not read fail its own calls, and nobody else's", async () => {
  const [page, limit, release] = [new Uint8Array(200 * KIB), 8 * MIB, gate()];
  const api = { page: () => release.then(() => page), size: (bytes) => bytes.length };
  const { join, sleep, simulation, worker } = await setUp(api, {
    limits: { maxWorkerBytes: limit },
  });
  const [greedy, modest] = [await join(), await join()];
  const outcomes = Promise.allSettled(upTo(400).map(() => greedy.client.call("page")));
  await sleep(100);
  const thread = simulation.threadOf(greedy.own);
  thread.freeze();
  release.open();
  await sleep(100);
  expect(worker.stats().retainedBytes).toBeLessThan(limit);
  expect(await modest.client.call("size", new Uint8Array(MIB))).toBe(MIB);
  expect((await modest.client.call("page")).length).toBe(page.length);
  thread.thaw();
  const refused = (await outcomes).filter(({ status }) => status === "rejected");
  expect(refused.length).toBeGreaterThan(0);
  for (const { reason } of refused)
    expect(reason.message).toContain(`limits.maxWorkerBytes (${limit})`);
});

test.each([
  ["bytes", new Uint8Array(MIB)],
  ["text", "x".repeat(MIB)],
  ["a value that grows when it is decoded", new Array(20_000).fill({})],
])("many clients that each send %s to a small server wait their turn", async (_, value) => {
  const limit = 4 * MIB;
  const api = { size: ({ length }) => sleep(20).then(() => length) };
  const { join, sleep, peakDuring } = await setUp(api, { limits: { maxWorkerBytes: limit } });
  const clients = await Promise.all(upTo(30).map(join));
  const sizes = Promise.all(clients.map(({ client }) => client.call("size", value)));
  expect(await peakDuring(sizes)).toBeLessThan(2 * limit);
  expect(await sizes).toEqual(clients.map(() => value.length));
});

test("a value that can never be decoded within the limit fails its call, even beside running ones", async () => {
  const api = {
    wait: (_, { signal }) => aborted(signal),
    take: () => {},
    read: (items) => all(items),
  };
  const { client } = await (await setUp(api, { limits: { maxWorkerBytes: MIB } })).join();
  const swelling = new Array(100_000).fill({});
  client.call("wait").catch(() => {});
  for (const call of [
    client.call("take", swelling),
    client.call(
      "read",
      count(1, () => swelling),
    ),
  ])
    await expect(call).rejects.toThrow(`limits.maxWorkerBytes (${MIB})`);
});

test("a long call that was aborted while it waited for room holds up no shorter one", async () => {
  const api = { keep: (_, { signal }) => aborted(signal), size: ({ length }) => length };
  const { join, sleep } = await setUp(api, { limits: { maxWorkerBytes: 4 * MIB } });
  const [greedy, { client }] = [await join(), await join()];
  for (let left = 100; left > 0; left--)
    greedy.client.call("keep", new Uint8Array(50 * KIB)).catch(() => {});
  await sleep(100);
  const controller = new AbortController();
  const long = client.call("size", new Uint8Array(8 * MIB), { signal: controller.signal });
  await sleep(100);
  controller.abort("enough");
  await expect(long).rejects.toBe("enough");
  expect(await client.call("size", new Uint8Array(100 * KIB))).toBe(100 * KIB);
});

test("calls that have waited for a connection keep their order behind a long one", async () => {
  const log = [];
  const methods = upTo(3000).map((index) => `method ${index}`);
  const api = Object.fromEntries(methods.map((method) => [method, () => void log.push(method)]));
  const { simulation } = await setUp(api, SLOW);
  const own = await simulation.createWorker();
  const client = clientOn(simulation, own, () => own.connect({ port: PORT }));
  await Promise.all(methods.map((method, index) => client.call(method, index === 0 ? FILE : 0)));
  expect(log).toEqual(methods);
});

test("the memory that was kept for an aborted long call is freed", async () => {
  const { join, sleep, worker } = await setUp({ size: ({ length }) => length });
  const { client } = await join();
  await client.call("size", "warm");
  const controller = new AbortController();
  const calling = client.call("size", new Uint8Array(4 * MIB), { signal: controller.signal });
  controller.abort("enough");
  await expect(calling).rejects.toBe("enough");
  await sleep(2000);
  expect(worker.stats().retainedBytes).toBe(0);
});

test("an upload over a long link is as fast beside idle clients as alone", async () => {
  const api = { size: ({ length }) => length, upload: async (items) => (await all(items)).length };
  const options = { limits: { maxWorkerBytes: 32 * MIB }, link: { latencyMs: 20 } };
  const { join, simulation } = await setUp(api, options);
  const { client } = await join();
  const timeUpload = async () => {
    const start = simulation.now;
    await client.call(
      "upload",
      count(768, () => new Uint8Array(16 * KIB)),
    );
    return simulation.now - start;
  };
  const alone = await timeUpload();
  for (const other of await Promise.all(upTo(12).map(join)))
    await Promise.all(upTo(100).map(() => other.client.call("size", new Uint8Array(30_000))));
  expect(await timeUpload()).toBeLessThan(2 * alone);
});

const SLOW = { link: { bytesPerMs: 8000 } };
const FILE = new Uint8Array(20 * MIB);
const FILE_MS = FILE.length / SLOW.link.bytesPerMs;

const LONG = {
  "an argument": ({ client }) => client.call("take", FILE),
  "several arguments": ({ client }) => Promise.all(upTo(2).map(() => client.call("take", FILE))),
  "a result": ({ client }) => client.call("give"),
  "an item": ({ client }) => all(client.stream("items")),
  "a tag message": ({ endpoint }, worker) =>
    Promise.all([endpoint.tagSend(1, FILE), worker.tagRecv(1)]),
  "a send on the stream": ({ endpoint }) => endpoint.streamSend(FILE.subarray(0, 15 * MIB)),
};

test.each(Object.keys(LONG))("short calls and messages pass %s", async (long) => {
  const api = {
    take: () => {},
    give: () => FILE,
    items: () => count(1, () => FILE),
    echo: (value) => value,
  };
  const { join, sleep, simulation, worker } = await setUp(api, SLOW);
  const peer = await join();
  await peer.client.call("echo");
  const state = track(LONG[long](peer, worker));
  await sleep(300);
  const medium = new Uint8Array(300 * KIB);
  for (const pass of [
    () => peer.client.call("echo", 1),
    () => peer.client.call("echo", medium.subarray(0, 70 * KIB)),
    () => Promise.all([peer.endpoint.tagSend(2, medium), worker.tagRecv(2)]),
  ]) {
    const start = simulation.now;
    await pass();
    // Each round trip waits for a piece, and for what the link has buffered.
    expect(simulation.now - start).toBeLessThan(FILE_MS / 3);
  }
  expect(state.settled).toBe(false);
  await state.promise;
});

test("calls of one turn, and calls to one method, keep their order behind a long one", async () => {
  const log = [];
  const api = { put: ([name]) => void log.push(name), get: (name) => void log.push(name) };
  const { join, sleep } = await setUp(api, SLOW);
  const { client } = await join();
  await client.call("get", "warm");
  const calls = [client.call("put", ["long", FILE]), client.call("get", "same turn")];
  await sleep(10);
  calls.push(client.call("put", ["same method"]), client.call("get", "last"));
  await Promise.all(calls);
  expect(log).toEqual(["warm", "long", "same turn", "same method", "last"]);
});

test("what departed clients have left beside their calls never keeps new ones out", async () => {
  const limits = { maxDepartedBytes: MIB };
  const { join, worker, simulation } = await setUp({ ping: () => "pong" }, { limits });
  for (const visit of upTo(20)) {
    const { client, endpoint } = await join();
    expect(await client.call("ping")).toBe("pong");
    await endpoint.tagSend(visit, new Uint8Array(200 * KIB));
    await endpoint.close();
  }
  expect(simulation.warnings[0].message).toContain("limits.maxDepartedBytes");
  expect((await worker.tagRecv(19)).length).toBe(200 * KIB);
});

test("a call that is made after a drain, by a client that was busy all through it, goes to the next server", async () => {
  const ran = [];
  const { simulation, server, startServer, sleep } = await setUp({ run: (n) => ran.push(n) });
  const own = await simulation.createWorker();
  const client = clientOn(simulation, own, () => own.connect({ port: PORT }));
  await client.call("run", 1);
  const thread = simulation.threadOf(own);
  thread.freeze();
  await server.close();
  await startServer();
  await sleep(1000);
  const calling = client.call("run", 2);
  thread.thaw();
  await calling;
  expect(ran).toEqual([1, 2]);
});

test("drained restarts keep the order of one client's calls", async () => {
  const log = [];
  const setting = await setUp({ append: (n) => void log.push(n) }, { link: { latencyMs: 2 } });
  const { simulation, startServer, sleep } = setting;
  const own = await simulation.createWorker();
  const client = clientOn(simulation, own, () => own.connect({ port: PORT }));
  const restart = async () => {
    for (let { server } = setting, left = 8; left > 0; left--) {
      await sleep(60);
      await server.close();
      server = await startServer();
    }
  };
  const calls = [];
  for (const restarts = track(restart()); !restarts.settled; await sleep(1))
    for (let left = calls.length % 7 === 0 ? 150 : 1; left > 0; left--)
      calls.push(client.call("append", calls.length));
  await Promise.all(calls);
  expect(log).toEqual(upTo(calls.length));
});

test("a call that every connection is lost under rejects by its deadline, and lets the next go", async () => {
  const options = { ...SLOW, timeouts: { connectMs: 2000 } };
  const { simulation, sleep } = await setUp({ size: ({ length }) => length }, options);
  const own = await simulation.createWorker({ timeouts: options.timeouts });
  let dials = 0;
  const client = clientOn(simulation, own, async () => {
    const endpoint = await own.connect({ port: PORT });
    const link = simulation.network.links.at(-1);
    dials++;
    void sleep(100).then(() => link.reset());
    return endpoint;
  });
  const [long, short] = [client.call("size", FILE), client.call("size", "abc")];
  expect((await failure(long, "UCS_ERR_TIMED_OUT")).message).toContain("could not be sent whole");
  expect(await short).toBe(3);
  expect(dials).toBeLessThan(15);
});
