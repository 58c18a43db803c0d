// A native peer knows no flow control above TCP, in either direction.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { startServer } from "../../memory/flooded-server.js";
import { PLAIN_AM_ID } from "../peer/commands.js";
import { connectToPeer, localWorker } from "../peer/local.js";
import { checkPattern, pattern } from "../peer/pattern.js";
import { startNativePeer } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";

const SIZE = 60_000;
/** 60 MB: several times what the limit and the sockets hold together. */
const COUNT = 1000;
const limits = { maxUnexpectedBytes: 1 << 20 };

/** Waits until a count that has begun to rise stands still, and gives it. */
async function plateau(count: () => number): Promise<number> {
  for (let before = 0; ; before = count(), await sleep(150)) {
    if (before > 0 && count() === before) return before;
  }
}

describeEachUcx("a flood", (ucx) => {
  async function floodWorker(onWarning?: (warning: Error) => void) {
    const worker = await localWorker({ limits, onWarning });
    const native = startNativePeer(ucx, { settings: { UCX_RNDV_THRESH: "inf" } });
    const { endpoint, ep } = await connectToPeer(worker, native);
    let sent = 0;
    const sending = Promise.allSettled(
      Array.from({ length: COUNT }, async (_, seed) => {
        await native.call("tagSend", { ep, tag: 1n, size: SIZE, seed });
        sent++;
      }),
    );
    expect(await plateau(() => sent)).toBeLessThan(COUNT / 2);
    return { worker, native, endpoint, sending };
  }

  test("holds its sender back while another peer is served, and loses nothing", async () => {
    const { worker, sending } = await floodWorker();
    const other = startNativePeer(ucx);
    const { ep } = await connectToPeer(worker, other);
    await other.call("tagSend", { ep, tag: 2n, size: 10, seed: 1 });
    expect((await worker.tagRecv(2)).length).toBe(10);

    for (let seed = 0; seed < COUNT; seed++) {
      const { data } = await worker.tagRecv(1);
      expect(data.length).toBe(SIZE);
      checkPattern(data, seed);
    }
    expect((await sending).filter(({ status }) => status === "rejected")).toEqual([]);
  });

  test("on a hundred endpoints leaves a server in a small heap alive and serving", async () => {
    const sizes = Array.from({ length: 600 }, (_, at) =>
      at % 40 === 7 ? 200_000 : (at % 2) * 100,
    );
    const { target, visit } = await startServer("tcp", 100 * sizes.length);
    const native = startNativePeer(ucx, { settings: { UCX_RNDV_THRESH: "inf" } });
    const eps = [];
    while (eps.length < 100) {
      const { ep } = await native.call("connect", {
        ...target,
        host: native.ip,
        errorMode: "peer",
      });
      await native.call("flush", { ep });
      eps.push(ep);
    }
    let sent = 0;
    for (const [tag, size] of sizes.entries())
      for (const ep of eps)
        void native.call("tagSend", { ep, tag: BigInt(tag), size, seed: 1 }).then(() => sent++);
    await plateau(() => sent);
    const { read } = await visit();
    const bytes = 100 * sizes.reduce((sum, size) => sum + size);
    expect(await read()).toEqual({ bytes, outOfOrder: 0, senders: 100 });
  });

  test("that strands a posted receive is reported, and the paused sender's death is noticed", async () => {
    const onWarning = vi.fn();
    const { native, endpoint } = await floodWorker(onWarning);
    const stranded = endpoint.tagRecv(2);
    await vi.waitFor(() => expect(onWarning).toHaveBeenCalled(), { timeout: 5000 });
    expect(onWarning.mock.calls[0]![0].message).toContain("maxUnexpectedBytes");

    native.child.kill();
    await expect(stranded).rejects.toMatchObject({ code: "UCS_ERR_CONNECTION_RESET" });
  });

  test("to a peer that does not read makes sends wait, each free to reuse its buffer", async () => {
    const native = startNativePeer(ucx);
    const { endpoint } = await connectToPeer(await localWorker(), native);
    await native.child.freeze();
    let sent = 0;
    const sending = (async () => {
      const buffer = new Uint8Array(SIZE);
      for (; sent < COUNT; sent++) {
        buffer.set(pattern(sent, SIZE));
        await endpoint.tagSend(1, buffer);
        buffer.fill(0);
      }
    })();
    expect(await plateau(() => sent)).toBeLessThan(COUNT / 2);

    native.child.kill("SIGCONT");
    const receives = Array.from({ length: COUNT }, (_, seed) =>
      native.call("tagRecv", { tag: 1n, size: SIZE, seed }),
    );
    expect(await Promise.all(receives)).toEqual(Array(COUNT).fill({ tag: 1n, length: SIZE }));
    await sending;
  });

  test("of active messages with no handler yet is kept for it, in order", async () => {
    const [worker, native] = [await localWorker(), startNativePeer(ucx)];
    const { ep } = await connectToPeer(worker, native);
    const sizes = Array.from({ length: 100 }, (_, i) => i * 50);
    for (const size of sizes) await native.call("amSend", { ep, id: PLAIN_AM_ID, size, seed: 1 });
    await native.call("flush", { ep });

    const lengths: number[] = [];
    worker.onAm(PLAIN_AM_ID, ({ data }) => void lengths.push(data.length));
    await vi.waitFor(() => expect(lengths).toEqual(sizes));
  });
});
