// A native peer that is set up differently: what goes wrong is named, and nobody crashes.
import { expect, test } from "vitest";
import type { UcxError } from "../../../src/index.js";
import { link, portOf } from "../peer/link.js";
import { localWorker } from "../peer/local.js";
import { STATUS } from "../peer/scenarios.js";
import { startNativePeer, startUcxjsPeer } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";

describeEachUcx("mismatches", (ucx) => {
  // How far the connection gets before native drops it differs from one try to the next.
  test.for([
    ["peer", "none"],
    ["none", "peer"],
  ] as const)("error mode %s at a listener that wants %s", async ([ours, theirs]) => {
    const worker = await localWorker();
    for (let round = 0; round < 12; round++) {
      // A listener that has dropped one client may abort on the next: see docs/internals/wire.md.
      const native = startNativePeer(ucx);
      const port = await portOf(native);
      const accepting = native.call("accept", { errorMode: theirs }).catch(() => {});
      const error = await worker.connect({ host: native.ip, port, errorMode: ours }).then(
        async ({ closed }) => (await closed).error,
        (reason: unknown) => reason,
      );
      expect(String(error)).toContain(`errorMode "${ours}"`);
      await accepting;
      await native.call("address", {});
      await native.finish();
    }
  });

  test("a client in unified mode is rejected, with one warning for all its tries", async () => {
    const warnings: UcxError[] = [];
    const worker = await localWorker({ onWarning: (warning) => warnings.push(warning) });
    const { port } = await worker.listen();
    const native = startNativePeer(ucx, { settings: { UCX_UNIFIED_MODE: "y" } });
    for (let round = 0; round < 2; round++) {
      const { ep } = await native.call("connect", { host: native.ip, port, errorMode: "peer" });
      expect(await native.call("closed", { ep })).toEqual({ reason: STATUS.REJECTED });
    }
    expect(warnings.map(String)).toEqual([
      expect.stringMatching(/127\.0\.0\.1:\d+.*UCX_UNIFIED_MODE/),
    ]);
  });

  test.for([
    { title: "UCX_TCP_TX_SEG_SIZE alone", ours: { UCX_TCP_TX_SEG_SIZE: "128k" }, size: 100_000 },
    { title: "UCX_TCP_MAX_IOV=0", both: { UCX_TCP_MAX_IOV: "0" }, size: 60_000 },
  ])("with $title, native takes unexpected messages", async ({ ours, both, size }) => {
    const native = startNativePeer(ucx, { settings: both });
    const [{ peer, ep }] = await link(startUcxjsPeer({ settings: ours ?? both }), native);
    const seeds = [1, 2, 3, 4];
    for (const seed of seeds) await peer.call("tagSend", { ep, tag: 1n, size, seed });
    await peer.call("flush", { ep });
    for (const seed of seeds)
      expect((await native.call("tagRecv", { tag: 1n, size, seed })).length).toBe(size);
  });
});
