// Endpoints made from worker addresses, which native pairs up, reuses and checks on by its own rules.
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, onTestFinished, test, vi } from "vitest";
import { toBlob } from "./peer/commands.js";
import { byAddress, link } from "./peer/link.js";
import { localWorker } from "./peer/local.js";
import { checkPattern } from "./peer/pattern.js";
import { exchange, SCENARIOS } from "./peer/scenarios.js";
import { startNativePeer, startPair } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { isAtLeast } from "./support/installations.js";
import { shareOf } from "./support/share.js";

const MODES = ["peer", "none"] as const;
const SIZES = [8, 100_000, 1_200_003];

describeEachUcx("by address", (ucx) => {
  test.for(MODES)("a native sender that we never connect to, error mode %s", async (errorMode) => {
    const [worker, native] = [await localWorker(), startNativePeer(ucx)];
    const address = toBlob(await worker.getAddress({ native: true }));
    for (const size of SIZES) {
      const { ep } = await native.call("connectAddress", { address, errorMode });
      const sent = native.call("tagSend", { ep, tag: 1n, size, seed: 1 });
      const { data } = await worker.tagRecv(1);
      expect(data.length).toBe(size);
      checkPattern(data, 1);
      await sent;
      await native.call("close", { ep });
    }
    expect(native.log).toBe("");
  });

  test.for(MODES)("a large message behind an aborted one, error mode %s", async (errorMode) => {
    const [worker, native] = [await localWorker(), startNativePeer(ucx)];
    const address = toBlob(await worker.getAddress({ native: true }));
    const { ep } = await native.call("connectAddress", { address, errorMode });
    const size = 4_000_003;
    let puts = 0;
    const countPuts = ({ direction, name, head }) => {
      const isPut = direction === "receive" && name === "PutRequest";
      if (isPut && Buffer.from(head).readUInt32LE(8) === size) puts++;
    };
    subscribe("ucxjs:frame", countPuts);
    onTestFinished(() => void unsubscribe("ucxjs:frame", countPuts));

    for (const tag of [1n, 2n]) {
      const sent = native.call("tagSend", { ep, tag, size, seed: 1 });
      await vi.waitUntil(() => worker.tagProbe(tag), { timeout: 20_000, interval: 1 });
      const controller = new AbortController();
      const receive = worker.tagRecv(tag, { signal: controller.signal });
      if (tag === 1n) controller.abort();
      else checkPattern((await receive).data, 1);
      await sent;
    }
    // Up to 1.17, and without error handling, native sends each as one put.
    expect(puts).toBe(isAtLeast(ucx.version, "1.18") || errorMode === "peer" ? 0 : 2);
    await native.call("close", { ep });
    expect(native.log).toBe("");
  });

  const pairings = (["ucxjs", "native"] as const).flatMap((client) =>
    MODES.map((errorMode) => ({ client, errorMode })),
  );
  for (const { client, errorMode } of shareOf(ucx, pairings)) {
    test(`connecting and closing over and over, ${client} first, error mode ${errorMode}`, async (context) => {
      const peers = startPair(context, { ucx, client });
      for (let round = 0; round < 10; round++) {
        const [near, far] = await link(...peers, { by: "address", errorMode });
        // Both ask for the other's endpoint id at once.
        await Promise.all([SCENARIOS.stream(near, far, [100]), SCENARIOS.stream(far, near, [100])]);
        await SCENARIOS["tag, synchronous"](near, far, SIZES);
        await near.peer.call("close", { ep: near.ep });
        await far.peer.call("close", { ep: far.ep, force: errorMode === "peer" });
      }
      await Promise.all(peers.map((peer) => peer.finish()));
    });
  }

  test("plain tag messages pass although the error modes differ", async (context) => {
    const [ucxjs, native] = startPair(context, { ucx, client: "ucxjs" });
    const ends = [
      await byAddress(ucxjs, native, "peer"),
      await byAddress(native, ucxjs, "none"),
    ] as const;
    await exchange(ends[0], ends[1]);
    await exchange(ends[1], ends[0]);
  });

  // Before 1.13 native has no keepalive for such endpoints.
  if (!isAtLeast(ucx.version, "1.13")) return;
  test("native's keepalive learns that our endpoint has closed", async (context) => {
    const settings = { UCX_KEEPALIVE_INTERVAL: "20ms" };
    const peers = startPair(context, { ucx, client: "native", settings });
    const [native, ucxjs] = await link(...peers, { by: "address", errorMode: "peer" });
    await SCENARIOS.stream(native, ucxjs, [100]);
    await ucxjs.peer.call("close", { ep: ucxjs.ep });
    expect((await native.peer.call("closed", { ep: native.ep })).reason).toBeLessThan(0);
    await Promise.all(peers.map((peer) => peer.finish()));
  });
});
