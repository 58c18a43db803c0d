import { expect, test } from "vitest";
import { decodeAddress } from "../../src/index.js";
import { text, textOf } from "../support/bytes.js";
import { bundledLibrary, inProcess, inThread } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { collect, failure } from "../support/outcomes.js";
import { openPorts } from "../support/resources.js";

async function reportLane(ucx, target, { tell }) {
  const worker = await ucx.createWorker();
  const address = target.address && Uint8Array.from(target.address);
  const endpoint = await worker.connect({ ...target, address });
  await endpoint.tagSend(1, new TextEncoder().encode("hello"));
  await endpoint.ready;
  tell(endpoint.lanes[0].transport);
  await worker.close();
}

test("one address serves a thread over shm and a process over ipc, and so does one port", async () => {
  const worker = await testWorker();
  const listener = await worker.listen();
  for (const target of [{ address: [...(await worker.getAddress())] }, { port: listener.port }]) {
    for (const [start, transport] of [
      [inThread, "shm"],
      [inProcess, "ipc"],
    ]) {
      const client = start(reportLane, target);
      if (target.port) await listener.accept();
      const { data, endpoint } = await worker.tagRecv(1);
      expect([textOf(data), endpoint.lanes[0].transport, await client.heard()]).toEqual([
        "hello",
        transport,
        transport,
      ]);
      expect(await endpoint.closed).toEqual({});
    }
  }
});

test("a nested thread reaches its parent's sibling over shm", async () => {
  const sibling = inThread(async (ucx, _, { tell }) => {
    const worker = await ucx.createWorker();
    tell([...(await worker.getAddress())]);
    tell((await worker.tagRecv(1)).endpoint.lanes[0].transport);
    await worker.close();
  });
  const nested = `import(${JSON.stringify(bundledLibrary())}).then((ucx) =>
    (${reportLane})(ucx, require("node:worker_threads").workerData, { tell() {} }));`;
  const address = await sibling.heard();
  inThread(
    (_, { nested, address }, { threads }) =>
      new threads.Worker(nested, { eval: true, workerData: { address } }),
    { nested, address },
  );
  expect(await sibling.heard()).toBe("shm");
});

test("with only shm no port is opened, and listening says why it cannot", async () => {
  const before = await openPorts();
  const worker = await testWorker({ transports: ["shm"] });
  const address = await worker.getAddress();
  expect(decodeAddress(address).entries.map(({ transport }) => transport)).toEqual([
    "ucxjs",
    "js_shm",
  ]);
  const client = inThread(reportLane, { address: [...address] });
  expect(await client.heard()).toBe("shm");
  expect(await openPorts()).toBe(before);
  expect((await failure(worker.listen(), "UCS_ERR_UNSUPPORTED")).message).toMatch(
    /"tcp" transport/,
  );
});

test("an endpoint to a worker's own address is joined to itself, on any lane", async () => {
  for (const transport of ["self", "shm", "tcp"]) {
    const worker = await testWorker({ transports: [transport] });
    const endpoint = await worker.connect({ address: await worker.getAddress() });
    await endpoint.streamSend(text("loop"));
    expect([textOf(await endpoint.streamRecv()), endpoint.lanes[0].transport]).toEqual([
      "loop",
      transport,
    ]);
    await endpoint.close();
    expect(await endpoint.closed).toEqual({});
  }
});

test("lost-after-reconnect: what the server sends first survives the move to shm, 1,000 times", async () => {
  const ROUNDS = 1000;
  const server = inThread(
    async (ucx, { rounds }, { tell }) => {
      let worker, listener;
      for (let round = 0; round < rounds; round++) {
        if (round % 7 === 0) {
          await worker?.close();
          worker = await ucx.createWorker();
          listener = await worker.listen();
        }
        const address = await worker.getAddress();
        tell(listener.port);
        const endpoint = await listener.accept();
        void endpoint.tagSend(1, Uint32Array.of(round));
        void endpoint.tagSend(1, address);
        void endpoint.amSend(1, Uint32Array.of(round));
        await endpoint.close();
        await (
          await worker.tagRecv(2)
        ).endpoint.closed;
      }
      await worker.close();
    },
    { rounds: ROUNDS },
  );

  let worker;
  for (let round = 0; round < ROUNDS; round++) {
    if (round % 5 === 0) {
      await worker?.close();
      worker = await testWorker();
    }
    let off;
    const active = collect(1, (push) => (off = worker.onAm(1, push)));
    const endpoint = await worker.connect({ port: await server.heard() });
    const [first, second, [third]] = [
      await worker.tagRecv(1),
      await worker.tagRecv(1),
      await active,
    ];
    off();
    expect([first, third].map(({ data }) => Buffer.from(data).readUInt32LE())).toEqual([
      round,
      round,
    ]);
    expect([endpoint.lanes[0].transport, await endpoint.closed, worker.tagProbe(1)]).toEqual([
      "shm",
      {},
      undefined,
    ]);
    const direct = await worker.connect({ address: second.data });
    await direct.tagSend(2, text(""));
    await direct.close();
  }
  expect(await server.exited).toEqual({ code: 0 });
}, 60_000);
