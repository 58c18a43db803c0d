import { expect, test } from "vitest";
import { link } from "../peer/link.js";
import { connectToPeer, localWorker } from "../peer/local.js";
import { exchange } from "../peer/scenarios.js";
import { startNativePeer, startPair } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";
import { shareOf } from "../support/share.js";
import { killRepeatedly, PROTOCOLS } from "./kills.js";

test("a killed ucxjs peer is noticed within a second, in every protocol", () =>
  killRepeatedly(2 * PROTOCOLS.length, PROTOCOLS));

describeEachUcx("a killed peer", (ucx) => {
  test("is noticed within a second, in mid-traffic", () => {
    const protocols = shareOf(ucx, PROTOCOLS);
    return killRepeatedly(2 * protocols.length, protocols, ucx);
  });

  test("ends the receives tied to it, and leaves a worker-wide one for the next peer", async () => {
    const worker = await localWorker();
    const [victim, next] = [startNativePeer(ucx), startNativePeer(ucx)];
    const { endpoint } = await connectToPeer(worker, victim);
    const anyone = worker.tagRecv(2);
    const tied = [endpoint.tagRecv(1), endpoint.streamRecv({ length: 8 })];

    victim.child.kill();
    for (const outcome of await Promise.allSettled(tied)) {
      expect(outcome).toMatchObject({ status: "rejected", reason: { name: "UcxError" } });
    }
    const { ep } = await connectToPeer(worker, next);
    await next.call("tagSend", { ep, tag: 2n, size: 10, seed: 1 });
    expect((await anyone).length).toBe(10);
  });

  test("is noticed by native too, when it is ucxjs that dies", async (context) => {
    const [ucxjs, native] = await link(...startPair(context, { ucx, client: "ucxjs" }));
    await exchange(ucxjs, native);
    ucxjs.peer.child.kill();
    expect((await native.peer.call("closed", { ep: native.ep })).reason).toBeLessThan(0);
    await native.peer.finish();
  });
});
