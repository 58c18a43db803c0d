import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { expectBytes, MIB, pattern, shared, text, textOf } from "../support/bytes.js";
import { inThread } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { collect, failure } from "../support/outcomes.js";

async function acceptThread(worker, body, data = {}) {
  const arriving = collect(1, (push) => worker.onEndpoint(push));
  const other = inThread(body, { ...data, address: await worker.getAddress() });
  return { ...other, endpoint: (await arriving)[0] };
}

test("a thread that only awaits a message stays alive, and ends by itself after closing", async () => {
  const worker = await testWorker({ transports: ["shm"] });
  const { endpoint, heard, exited } = await acceptThread(
    worker,
    async (ucx, { address }, { tell }) => {
      const worker = await ucx.createWorker({ transports: ["shm"] });
      await worker.connect({ address });
      tell((await worker.tagRecv(1)).length);
      await worker.close();
    },
  );
  await sleep(500);
  await endpoint.tagSend(1, text("late"));
  expect([await heard(), await exited]).toEqual([4, { code: 0 }]);
});

test.each(["terminate", "throw", "exit"])(
  "a thread that ends by %s in mid-message fails its endpoint alone",
  async (manner) => {
    const worker = await testWorker({ shm: { ringBytes: 4096 } });
    const bystander = await worker.connect({ address: await worker.getAddress() });
    const { endpoint, thread } = await acceptThread(
      worker,
      async (ucx, { address, manner }) => {
        const worker = await ucx.createWorker({
          rendezvousThreshold: Infinity,
          shm: { ringBytes: 4096 },
        });
        const endpoint = await worker.connect({ address });
        void endpoint.tagSend(1, new Uint8Array(200 << 20));
        worker.onAm(1, () => {
          if (manner === "exit") process.exit(1);
          if (manner === "throw")
            setImmediate(() => {
              throw new Error("crash");
            });
        });
      },
      { manner },
    );
    const pending = [
      worker.tagRecv(1),
      endpoint.streamRecv(),
      endpoint.tagSend(2, pattern(MIB)),
    ].map((call) => failure(call, "UCS_ERR_CONNECTION_RESET"));
    while (!worker.stats().pending.some(({ operation }) => operation === "incoming message"))
      await sleep(0);
    await (manner === "terminate" ? thread.terminate() : endpoint.amSend(1, text("")));
    await Promise.all(pending);
    expect(worker.tagProbe(1)).toBeUndefined();
    await bystander.tagSend(3, text("alive"));
    expect(textOf((await worker.tagRecv(3)).data)).toBe("alive");
  },
);

test("put, get, atomics and flush on shared memory complete while its owner is busy, which is not death", async () => {
  const worker = await testWorker({ keepalive: { intervalMs: 10, timeoutMs: 10 } });
  const release = new Int32Array(new SharedArrayBuffer(4));
  const { endpoint, heard } = await acceptThread(
    worker,
    async (ucx, { address, release }, { tell }) => {
      const worker = await ucx.createWorker();
      await (
        await worker.connect({ address })
      ).ready;
      const bytes = new Uint8Array(new SharedArrayBuffer(5 << 20));
      tell(structuredClone(worker.mapMemory(bytes)));
      Atomics.wait(release, 0, 0);
      tell(bytes);
    },
    { release },
  );
  const remote = endpoint.remoteMemory(await heard());
  await remote.put(9, pattern(4 * MIB + 1));
  expectBytes(await remote.get(9, 4 * MIB + 1), pattern(4 * MIB + 1));
  await sleep(200);
  expect([await remote.atomic64("add", 0, 5n), await remote.atomic32("swap", 0, 7)]).toEqual([
    0n,
    5,
  ]);
  await endpoint.flush();
  Atomics.store(release, 0, 1);
  Atomics.notify(release, 0);
  expectBytes(
    (await heard()).subarray(0, 12),
    Uint8Array.of(7, 0, 0, 0, 0, 0, 0, 0, 0, ...pattern(3)),
  );
});

test("no put lands after unmap(), however hard another thread is writing", async () => {
  const worker = await testWorker();
  const bytes = shared(new Uint8Array(MIB));
  const region = worker.mapMemory(bytes);
  const { heard } = await acceptThread(
    worker,
    async (ucx, { address, region }, { tell }) => {
      const endpoint = await (await ucx.createWorker()).connect({ address });
      const [remote, ones] = [endpoint.remoteMemory(region), new Uint8Array(region.length).fill(1)];
      try {
        for (;;) await remote.put(0, ones);
      } catch {
        tell((await endpoint.closed).error.code);
      }
    },
    { region },
  );
  await region.changed();
  await region.unmap();
  bytes.fill(0);
  expect(await heard()).toBe("UCS_ERR_INVALID_ADDR");
  expectBytes(bytes, new Uint8Array(MIB));
});

test.each(["tcp", "shm"])(
  "atomics over %s are atomic against another thread's Atomics",
  async (transport) => {
    const [owner, initiator] = [
      await testWorker({ transports: [transport] }),
      await testWorker({ transports: [transport] }),
    ];
    const words = new Int32Array(new SharedArrayBuffer(8));
    const rival = inThread((_, words, { tell }) => {
      let count = 0;
      tell("started");
      for (; Atomics.load(words, 1) === 0; count++) Atomics.add(words, 0, 1);
      tell(count);
    }, words);
    const endpoint = await initiator.connect({ address: await owner.getAddress() });
    const remote = endpoint.remoteMemory(owner.mapMemory(words));
    await rival.heard();
    for (let count = 0; count < 20_000; count++)
      await remote.atomic32("add", 0, 1, { fetch: false });
    await endpoint.flush();
    Atomics.store(words, 1, 1);
    expect((await rival.heard()) + 20_000).toBe(words[0]);
  },
);

test("a large message from or into a shared buffer does not pass through the ring", async () => {
  const [a, b] = [await testWorker(), await testWorker()];
  const endpoint = await a.connect({ address: await b.getAddress() });
  for (const [data, into] of [
    [shared(pattern(4 * MIB)), undefined],
    [pattern(4 * MIB), shared(new Uint8Array(4 * MIB))],
  ]) {
    const [message] = await Promise.all([b.tagRecv(1, { into }), endpoint.tagSend(1, data)]);
    expectBytes(message.data, data);
  }
  expect(a.stats().bytesSent).toBeLessThan(1000);
});

async function putForEver(ucx, { address, region }, { tell }) {
  const endpoint = await (await ucx.createWorker()).connect({ address });
  const [remote, ones] = [endpoint.remoteMemory(region), new Uint8Array(region.length).fill(1)];
  await remote.put(0, ones);
  tell("putting");
  for (;;) await remote.put(0, ones).catch(() => new Promise(() => {}));
}

test("unmap() outlasts threads that are terminated in the middle of a put", async () => {
  const worker = await testWorker();
  const bytes = shared(new Uint8Array(8 * MIB));
  const region = worker.mapMemory(bytes);
  const address = await worker.getAddress();
  const writers = [1, 2, 3, 4].map(() => inThread(putForEver, { address, region }));
  await Promise.all(writers.map(({ heard }) => heard()));
  const blocking = vi.spyOn(Atomics, "wait");
  for (const { thread } of writers) void thread.terminate();
  await region.unmap();
  bytes.fill(0);
  await Promise.all(writers.map(({ exited }) => exited));
  expectBytes(bytes, new Uint8Array(8 * MIB));
  expect(blocking).not.toHaveBeenCalled();
});

test("unmap() waits for a live thread's access, however long that takes", async () => {
  const worker = await testWorker();
  const bytes = shared(new Uint8Array(8));
  const region = worker.mapMemory(bytes);
  const release = new Int32Array(new SharedArrayBuffer(4));
  const { heard, endpoint } = await acceptThread(
    worker,
    async (ucx, { address, region, release }, { tell }) => {
      const remote = (await (await ucx.createWorker()).connect({ address })).remoteMemory(region);
      await remote.get(0, 1);
      // As if the system had taken the core away in the middle of the access.
      const { add } = Atomics;
      Atomics.add = (...args) => {
        tell("inside");
        Atomics.wait(release, 0, 0);
        return add(...args);
      };
      await remote.atomic32("add", 0, 7);
    },
    { region, release },
  );
  await heard();
  await endpoint.close({ force: true });
  const ends = [region.unmap(), region.unmap()].map((end) => end.then(() => bytes[0]));
  await sleep(50);
  Atomics.store(release, 0, 1);
  Atomics.notify(release, 0);
  expect(await Promise.all(ends)).toEqual([7, 7]);
});

test("every one of many shared regions takes a put while its owner is busy", async () => {
  const worker = await testWorker();
  const release = new Int32Array(new SharedArrayBuffer(4));
  const { endpoint, heard } = await acceptThread(
    worker,
    async (ucx, { address, release }, { tell }) => {
      const worker = await ucx.createWorker();
      const buffers = Array.from({ length: 900 }, () => new Uint8Array(new SharedArrayBuffer(1)));
      const map = (start) => buffers.slice(start, start + 300).map((b) => worker.mapMemory(b));
      const regions = map(0);
      const endpoint = await worker.connect({ address });
      await endpoint.ready;
      regions.push(...map(300));
      await endpoint.tagRecv(1);
      tell(structuredClone([...regions, ...map(600)]));
      Atomics.wait(release, 0, 0);
      tell(buffers.map(([byte]) => byte));
    },
    { release },
  );
  await endpoint.tagSend(1, text(""));
  for (const region of await heard()) await endpoint.remoteMemory(region).put(0, Uint8Array.of(1));
  Atomics.store(release, 0, 1);
  Atomics.notify(release, 0);
  expect(await heard()).toEqual(new Array(900).fill(1));
});
