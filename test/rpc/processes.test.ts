// Calls between real processes: load, memory, signals and restarts.
import { expect, onTestFinished, test } from "vitest";
import { createClient, serve } from "../../src/rpc.js";
import { measured } from "../memory/support.js";
import { MIB } from "../support/bytes.js";
import { inProcess } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { failure, track } from "../support/outcomes.js";
import { count, upTo } from "./support.js";

async function service({ createWorker, rpc }, { port = 0 }, { tell, retained, plateau }) {
  const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
  const worker = await createWorker();
  const listener = await worker.listen({ port });
  const [waiting, ran] = [[], []];
  let produced = 0;
  const server = rpc.serve(listener, {
    echo: (value) => value,
    retained,
    peak: () => process.resourceUsage().maxRSS * 1024,
    gather: (count) =>
      new Promise(
        (resolve) =>
          waiting.push(resolve) === count && waiting.forEach((each, index) => each(index)),
      ),
    late: (value, { signal }) => new Promise((resolve) => (signal.onabort = () => resolve(value))),
    deaf: (value) => sleep(5).then(() => value),
    keep: (value) => new Promise((resolve) => waiting.push(() => resolve(value))),
    async hold(items) {
      for await (const item of items)
        await new Promise((resolve) => waiting.push(() => resolve(item)));
    },
    releaseOnceFull: () =>
      plateau(() => waiting.length, 100).then(() => waiting.splice(0).forEach((each) => each())),
    work: (id) => (ran.push(id), sleep(20).then(() => id)),
    hang: () => (tell("hanging"), new Promise(() => {})),
    sum: (floats) => floats[0] + floats.at(-1),
    make: (length) => new Uint8Array(length).fill(3),
    async *flood(size) {
      for (;;) yield (produced++, new Uint8Array(size));
    },
    produced: () => plateau(() => produced, 100).then(() => produced),
  });
  process.once("SIGTERM", async () => {
    await server.close();
    await worker.close();
    tell(ran);
  });
  tell(listener.port);
}

async function start(port?, heapMib?) {
  const server = measured(service, { port }, heapMib);
  return { ...server, port: await server.heard() };
}

async function clientOf({ port }, options = {}) {
  const worker = await testWorker(options);
  const client = createClient(() => worker.connect({ port }));
  onTestFinished(() => client.close({ force: true }));
  return client;
}

test("10,000 calls are with their handlers at once", async () => {
  const client = await clientOf(await start(), { transports: ["tcp"] });
  const calls = upTo(10_000).map(() => client.call("gather", 10_000));
  expect(await Promise.all(calls)).toEqual(upTo(10_000));
});

test("100,000 calls that time out before their reply leave memory flat on both sides", async () => {
  const { port } = await start();
  const caller = measured(
    async ({ createWorker, rpc }, { port }, { tell, retained }) => {
      const worker = await createWorker();
      const client = rpc.createClient(await worker.connect({ port }));
      let timeouts = 0;
      const timeOut = async (rounds) => {
        for (let round = 0; round < rounds; round++) {
          const signal = AbortSignal.timeout(1);
          const call = (_, index) =>
            client
              .call(index % 2 ? "late" : "deaf", "x".repeat(200), { signal })
              .catch(() => timeouts++);
          await Promise.all(Array.from({ length: 500 }, call));
        }
        await client.call("deaf");
        return [await retained(), await client.call("retained")];
      };
      // Over the first 100,000, compiled code and a pooled buffer add up to about 1 MiB, once.
      const before = await timeOut(200);
      timeouts = 0;
      let after;
      while (timeouts < 100_000) after = await timeOut(200);
      tell(after.map((bytes, side) => bytes - before[side]));
    },
    { port },
  );
  for (const growth of await caller.heard()) expect(growth).toBeLessThan(MIB);
});

test.each([8, 100_000])("a stalled consumer of %i-byte items bounds its producer", async (size) => {
  const client = await clientOf(await start());
  const before = await client.call("retained");
  const items = client.stream("flood", size);
  for (let left = 5000; left > 0; left--) await items.next();
  const ahead = (await client.call("produced")) - 5000;
  expect(ahead * (size + 1024)).toBeLessThanOrEqual(4 * MIB + size + 1024);
  expect((await client.call("retained")) - before).toBeLessThan(4 * MIB);
});

test("a drain on SIGTERM loses no call, and the next server gets the others", async () => {
  const first = await start();
  const client = await clientOf(first);
  const answered = [];
  let [next, stop] = [0, false];
  const loops = upTo(50).map(async () => {
    while (!stop) answered.push(await client.call("work", next++));
  });
  await client.call("work", -1);
  first.child.kill("SIGTERM");
  const ranFirst = await first.heard();
  expect(await first.exited).toBe(0);
  const second = await start(first.port);
  await client.call("echo");
  stop = true;
  await Promise.all(loops);
  second.child.kill("SIGTERM");
  const ranSecond = await second.heard();
  const sorted = (ids) => ids.toSorted((a, b) => a - b);
  expect(Math.min(ranFirst.length, ranSecond.length)).toBeGreaterThanOrEqual(50);
  expect(sorted(answered)).toEqual(upTo(next));
  expect(sorted([...ranFirst, ...ranSecond])).toEqual([-1, ...upTo(next)]);
});

test("after SIGKILL and a restart, the client carries on", async () => {
  const first = await start();
  const client = await clientOf(first);
  const lost = client.call("hang");
  await first.heard();
  first.child.kill("SIGKILL");
  await failure(lost, "UCS_ERR_CONNECTION_RESET");
  const waiting = client.call("echo", 1);
  await first.exited;
  await start(first.port);
  expect(await waiting).toBe(1);
});

test.each([
  ["an argument", "sum"],
  ["a result", "make"],
])(
  "a 64 MiB array as %s is copied once by its sender, and not by its receiver",
  async (_, method) => {
    const { port } = await start();
    const caller = measured(
      async ({ createWorker, rpc }, { port, method, length }, { tell }) => {
        const worker = await createWorker();
        const client = rpc.createClient(await worker.connect({ port }));
        const peaks = async () => [
          process.resourceUsage().maxRSS * 1024,
          await client.call("peak"),
        ];
        const before = await peaks();
        const argument = method === "sum" ? new Float64Array(length / 8).fill(1.5) : length;
        const result = await client.call(method, argument);
        const growth = (await peaks()).map((bytes, side) => bytes - before[side]);
        tell({ growth, last: result.at?.(-1) ?? result });
      },
      { port, method, length: 64 * MIB },
    );
    const { growth, last } = await caller.heard();
    expect(last).toBe(3);
    const [sender, receiver] = method === "sum" ? growth : growth.toReversed();
    expect(sender).toBeLessThan(160 * MIB);
    expect(receiver).toBeLessThan(96 * MIB);
  },
);

test.each(["keep", "hold"])(
  "in a 128 MiB heap, values that swell when decoded wait their turn (%s)",
  async (method) => {
    const server = await start(0, 128);
    const swelling = upTo(50_000).map(() => new Map());
    const greedy = await Promise.all(upTo(12).map(() => clientOf(server)));
    const calls = greedy.flatMap((client) =>
      upTo(3).map(() =>
        client.call(method, method === "keep" ? swelling : count(1, () => swelling)),
      ),
    );
    const [polite, all] = [
      await clientOf(server),
      Promise.all(calls.map((call) => call.then(() => 1))),
    ];
    for (const state = track(all); !state.settled;) await polite.call("releaseOnceFull");
    expect(await all).toHaveLength(36);
  },
);

test.each(["no signal", "one signal"])(
  "calls that come and go with %s leave nothing for the old generation",
  async (kind) => {
    async function program({ createWorker, rpc }, shared, { tell, builtin }) {
      const { signal } = shared ? new AbortController() : { signal: undefined };
      const { getHeapSpaceStatistics } = builtin("node:v8");
      const worker = await createWorker();
      rpc.serve(worker, { echo: async (value) => value });
      const client = rpc.createClient(await worker.connect({ address: await worker.getAddress() }));
      const old = () => getHeapSpaceStatistics().find((space) => space.space_name === "old_space");
      worker.tagRecv(1, { signal }).catch(() => {});
      const growth = [];
      for (let round = 0; round < 9; round++) {
        const before = old().space_used_size;
        const loop = async () => {
          for (let id = 0; id < 300; id++) await client.call("echo", { id }, { signal });
        };
        await Promise.all(Array.from({ length: 64 }, loop));
        growth.push(Math.abs(old().space_used_size - before) / (64 * 300));
      }
      tell(growth.sort((one, other) => one - other)[4]);
      await worker.close();
    }
    expect(
      await inProcess(program, kind === "one signal").heard(),
      "bytes for each call",
    ).toBeLessThan(50);
  },
);

test.each([
  [500, 8],
  [20, 300_000],
])("%i calls of %i bytes, a flush and an exit lose none", async (calls, length) => {
  const listener = await (await testWorker()).listen();
  let ran = 0;
  serve(listener, { log: () => void ran++ });
  const { exited } = inProcess(
    async ({ createWorker, rpc }, { port, calls, length }) => {
      const endpoint = await (await createWorker()).connect({ port });
      const client = rpc.createClient(endpoint);
      const last = new AbortController();
      for (let left = calls; left > 0; left--) client.call("log", new Uint8Array(length));
      client.call("other", 0, { signal: last.signal }).catch(() => {});
      const flushed = endpoint.flush();
      last.abort();
      await flushed;
      process.exit();
    },
    { port: listener.port, calls, length },
  );
  expect(await exited).toBe(0);
  await expect.poll(() => ran).toBe(calls);
});
