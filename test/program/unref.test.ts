// After unref(), a process ends when its work is done, and not before.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { MIB, text } from "../support/bytes.js";
import { inProcess, inThread } from "../support/elsewhere.js";
import { httpServer, urlOf } from "../support/http.js";
import { testWorker } from "../support/lanes.js";

const ran = ({ exited }) => exited.then((end) => end.code ?? end);

describe.each(["tcp", "ipc", "ws", "shm"])("over %s", (lane) => {
  async function serve(body) {
    const worker = await testWorker({ onWarning() {}, transports: [lane, "tcp"] });
    const listener = await worker.listen(lane === "ws" ? { server: await httpServer() } : {});
    const target = lane === "ws" ? { url: urlOf(listener) } : { port: listener.port };
    const other = (lane === "shm" ? inThread : inProcess)(body, target);
    const endpoint = await listener.accept();
    await endpoint.ready;
    expect(endpoint.lanes[0].transport).toBe(lane);
    return { endpoint, other };
  }

  test("a listener, an address, an idle endpoint and handlers let it end", async () => {
    const { other } = await serve(async (ucx, target) => {
      const worker = await ucx.createWorker();
      await worker.listen();
      const endpoint = await worker.connect(target);
      worker.unref();
      await Promise.all([worker.listen(), worker.getAddress()]);
      worker.onTag(1, () => {});
      worker.onAm(1, () => {});
      void endpoint.closed.then(() => process.exit(1));
    });
    expect(await ran(other)).toBe(0);
  });

  test("each kind of unsettled operation keeps it alive", async () => {
    const { endpoint, other } = await serve(async (ucx, target, { tell }) => {
      const worker = (await ucx.createWorker()).unref();
      const endpoint = await worker.connect(target);
      await worker.tagRecv(1);
      await endpoint.tagSend(1, new Uint8Array(), { sync: true });
      await endpoint.streamRecv();
      await endpoint.close();
      tell("done");
    });
    for (const step of [
      () => endpoint.tagSend(1, text("")),
      () => endpoint.tagRecv(1),
      () => endpoint.streamSend(text("x")),
    ])
      await sleep(100).then(step);
    expect([await other.heard(), await ran(other)]).toEqual(["done", 0]);
  });

  test("sends that have resolved still get out", async () => {
    const { endpoint, other } = await serve(async (ucx, target) => {
      const endpoint = await (await ucx.createWorker()).unref().connect(target);
      for (let left = 2000; left > 0; left--) await endpoint.tagSend(1, new Uint8Array(4096));
    });
    for (let left = 2000; left > 0; left--) expect((await endpoint.tagRecv(1)).length).toBe(4096);
    expect(await ran(other)).toBe(0);
  });

  test("ref() undoes it", async () => {
    const { endpoint, other } = await serve(async (ucx, target, { tell }) => {
      const worker = (await ucx.createWorker()).unref();
      await worker.connect(target);
      worker.ref().onTag(1, ({ length }) => tell([length, worker.unref()][0]));
    });
    await sleep(200);
    await endpoint.tagSend(1, new Uint8Array(MIB / 8));
    expect([await other.heard(), await ran(other)]).toEqual([MIB / 8, 0]);
  });
});
