import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { expectBytes, MIB, pattern } from "../support/bytes.js";
import { inProcess } from "../support/elsewhere.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { failure, track } from "../support/outcomes.js";

async function acceptProcess(body, options = {}, data = {}) {
  const worker = await testWorker(options);
  const listener = await worker.listen();
  const client = inProcess(body, { ...data, port: listener.port, options });
  return { ...client, worker, endpoint: await listener.accept() };
}

test("sends that have resolved survive process.exit()", async () => {
  const { worker, exited } = await acceptProcess(async (ucx, { port }) => {
    const endpoint = await (await ucx.createWorker()).connect({ port });
    for (let index = 0; index < 50; index++) await endpoint.tagSend(1, Uint8Array.of(index));
    process.exit(0);
  });
  expect(await exited).toBe(0);
  for (let index = 0; index < 50; index++)
    expect([...(await worker.tagRecv(1)).data]).toEqual([index]);
});

test("what a dead peer had sent is read to the end, even after a write to it has failed", async () => {
  const { endpoint, child, heard } = await acceptProcess(async (ucx, { port }, { tell }) => {
    const endpoint = await (await ucx.createWorker()).connect({ port });
    await endpoint.tagRecv(1);
    for (let index = 0; index < 20; index++) await endpoint.tagSend(2, new Uint8Array(1000));
    setImmediate(() => process.exit(tell("sent")));
  });
  await endpoint.ready;
  await endpoint.tagSend(1, pattern(1));
  // Nothing is read until the peer has gone and our writes have drawn a reset.
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 500);
  for (let index = 0; index < 5; index++) void endpoint.tagSend(3, pattern(100_000));
  expect([await heard(), child.killed]).toEqual(["sent", false]);
  await endpoint.closed;
  for (let index = 0; index < 20; index++) expect((await endpoint.tagRecv(2)).length).toBe(1000);
});

test("a peer's death rejects sends that nobody awaits, and the process lives on", async () => {
  const { endpoint, heard, exited } = await acceptProcess(async (ucx, { port }, { tell }) => {
    const worker = await ucx.createWorker();
    const endpoint = await worker.connect({ port });
    void endpoint.tagSend(2, new Uint8Array(1 << 20));
    void endpoint.tagSend(1, new Uint8Array(1));
    endpoint
      .duplex()
      .on("error", () => {})
      .resume();
    void endpoint.tagRecv(3);
    tell((await endpoint.closed).error.code);
    void endpoint.tagSend(1, new Uint8Array(1));
    void endpoint.flush();
    await worker.close();
  });
  await endpoint.tagRecv(1);
  await endpoint.close({ force: true });
  expect([await heard(), await exited]).toEqual(["UCS_ERR_CONNECTION_RESET", 0]);
});

test.each([true, false])(
  "a process ends by itself after worker.close(), though its peer never answers (extensions: %s)",
  async (extensions) => {
    const frozen = inProcess(
      async (ucx, { extensions }, { tell }) => {
        const listener = await (await ucx.createWorker({ extensions })).listen();
        tell(listener.port);
        await (
          await listener.accept()
        ).ready;
        process.kill(process.pid, "SIGSTOP");
      },
      { extensions },
    );
    const closer = inProcess(
      async (ucx, { port }, { tell }) => {
        const worker = await ucx.createWorker({ timeouts: { closeMs: Infinity } });
        await worker.getAddress();
        await worker.connect({ port });
        tell("closing");
        await worker.close();
      },
      { port: await frozen.heard() },
    );
    await closer.heard();
    expect(await closer.exited).toBe(0);
  },
);

test("a stall of either event loop is not taken for death, and a kill still is noticed", async () => {
  const keepalive = { intervalMs: 50, timeoutMs: 2000 };
  const { endpoint, child } = await acceptProcess(
    async (ucx, { port }) => {
      const worker = await ucx.createWorker();
      await worker.connect({ port });
      worker.onTag(1, () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 250));
    },
    { keepalive },
  );
  const closed = track(endpoint.closed);
  await sleep(100);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2500);
  await endpoint.tagSend(1, pattern(1));
  await sleep(400);
  await endpoint.flush();
  expect(closed.settled).toBe(false);
  child.kill("SIGKILL");
  expect((await endpoint.closed).error.code).toBe("UCS_ERR_CONNECTION_RESET");
});

test.each([false, true])(
  "a 64 MiB send followed by a close is whole, or with force an error (force: %s)",
  async (force) => {
    const { worker, endpoint, exited } = await acceptProcess(
      async (ucx, { port, force }) => {
        const worker = await ucx.createWorker();
        const endpoint = await worker.connect({ port });
        await endpoint.tagSend(1, new Uint8Array(64 << 20).fill(7));
        await endpoint.close({ force });
        await worker.close();
      },
      {},
      { force },
    );
    const slowing = setInterval(
      () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 5),
      1,
    );
    const [outcome] = await Promise.allSettled([worker.tagRecv(1)]);
    clearInterval(slowing);
    if (outcome.status === "fulfilled")
      expectBytes(outcome.value.data, new Uint8Array(64 * MIB).fill(7));
    else expect([force, outcome.reason.code]).toEqual([true, "UCS_ERR_CONNECTION_RESET"]);
    expect([(await endpoint.closed).error !== undefined, await exited]).toEqual([force, 0]);
  },
);

test.each(["self", "shm", "tcp"])(
  "timers keep running under an endless loop of awaited sends and receives over %s",
  async (transport) => {
    const options = { transports: [...new Set([transport, "tcp"])] };
    const b = await testWorker(options);
    const [toB] = await joinByListener(transport === "self" ? b : await testWorker(options), b);
    let ticks = 0;
    const timer = setInterval(() => ticks++, 1);
    const data = pattern(8);
    while (ticks < 5) await toB.tagSend(1, data);
    while (ticks < 10) await Promise.all([toB.tagSend(1, data), b.tagRecv(1)]);
    clearInterval(timer);
    expect(toB.lanes[0].transport).toBe(transport);
    await b.close({ force: true });
    await failure(b.tagRecv(1), "UCS_ERR_CANCELED");
  },
);
