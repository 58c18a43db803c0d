// In UCX, atomics failed on a listener connection in peer error mode; without that mode a forced
// close failed, and a flushing close crashed the server at its second client.
import { expect, test } from "vitest";
import { nativeCanStart, PAIRWISE_ARRANGEMENTS } from "../peer/conversation.js";
import { link } from "../peer/link.js";
import { atomics, SCENARIOS, shareRegion } from "../peer/scenarios.js";
import { startPair } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";
import { shareOf } from "../support/share.js";

describeEachUcx("atomics-with-peer-errors", (ucx) => {
  for (const { client, errorMode } of shareOf(ucx, PAIRWISE_ARRANGEMENTS)) {
    test(`one ${client} client after another, error mode ${errorMode}`, async (context) => {
      const peers = startPair(context, { ucx, client });
      // Native refuses to force a close in error mode none.
      const canForce = client === "ucxjs" || errorMode === "peer";

      for (const force of [false, canForce, false, canForce]) {
        const [near, far] = await link(...peers, { by: "listener", errorMode });
        const [ucxjs, native] = client === "ucxjs" ? [near, far] : [far, near];
        await atomics(ucxjs, native, []);
        if (nativeCanStart("atomics", { ucx, errorMode })) await atomics(native, ucxjs, []);
        await SCENARIOS["tag, synchronous"](near, far, [8, 1_200_003]);
        await near.peer.call("close", { ep: near.ep, force });
        await far.peer.call("closed", { ep: far.ep });
      }
      await Promise.all(peers.map((peer) => peer.finish()));
    });
  }

  test.for(["peer", "none"] as const)(
    "an atomic rejects when its target dies before replying, error mode %s",
    async (errorMode, context) => {
      const peers = startPair(context, { ucx, client: "ucxjs" });
      const [ucxjs, native] = await link(...peers, { by: "listener", errorMode });
      const { remote } = await shareRegion(ucxjs, native, 8);
      const add = { remote, offset: 0, bits: 64, op: "add", value: 1n, fetch: true } as const;
      await ucxjs.peer.call("atomic", add);

      await native.peer.child.freeze();
      const unanswered = ucxjs.peer.call("atomic", add);
      // Commands start in order, so the request has been sent when this one is answered.
      await ucxjs.peer.call("address", {});
      native.peer.child.kill();
      await expect(unanswered).rejects.toMatchObject({ status: expect.any(Number) });
    },
  );
});
