// Both kinds of close, from either side, with real UCX.
import { expect, test } from "vitest";
import { PAIRWISE_ARRANGEMENTS, titleOf } from "./peer/conversation.js";
import { link } from "./peer/link.js";
import { connectToPeer, localWorker } from "./peer/local.js";
import { checkPattern } from "./peer/pattern.js";
import { exchange, newSeed, STATUS } from "./peer/scenarios.js";
import { startNativePeer, startPair } from "./peer/start.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { shareOf } from "./support/share.js";

describeEachUcx("closing", (ucx) => {
  for (const arrangement of shareOf(ucx, PAIRWISE_ARRANGEMENTS)) {
    test(`a default close delivers what was not awaited: ${titleOf(arrangement)}`, async (context) => {
      const [client, server] = startPair(context, { ...arrangement, ucx });
      const [near, far] = await link(client, server, arrangement);
      await exchange(far, near);
      const messages = Array.from({ length: 200 }, () => ({
        tag: 1n,
        size: 1500,
        seed: newSeed(),
      }));
      await Promise.all([
        ...messages.map((message) => client.call("tagSend", { ...message, ep: near.ep })),
        client.call("close", { ep: near.ep }),
      ]);
      await client.finish();
      for (const message of messages) {
        expect(await server.call("tagRecv", message)).toEqual({ tag: 1n, length: message.size });
      }
    });

    test(`both sides close at once: ${titleOf(arrangement)}`, async (context) => {
      const [client, server] = startPair(context, { ...arrangement, ucx });
      const ends = await link(client, server, arrangement);
      await exchange(...ends);
      await exchange(ends[1], ends[0]);
      const closes = ends.map(({ peer, ep }) =>
        peer.call("close", { ep }).catch((error) => {
          // Native reports the other side's close as a reset, even a clean one.
          expect([peer.kind, error.status]).toEqual(["native", expect.any(Number)]);
        }),
      );
      await Promise.all(closes);
      await Promise.all([client.finish(), server.finish()]);
    });
  }

  for (const client of ["ucxjs", "native"] as const) {
    test(`a forced close by a ${client} client is noticed, and the listener serves the next`, async (context) => {
      const peers = startPair(context, { ucx, client });
      const [near, far] = await link(...peers);
      await exchange(near, far);
      await near.peer.call("close", { ep: near.ep, force: true });
      await far.peer.call("closed", { ep: far.ep });
      await far.peer.call("close", { ep: far.ep, force: true });
      await exchange(...(await link(...peers)));
    });
  }

  test("what a native peer sent before its close can be read after it", async () => {
    const native = startNativePeer(ucx);
    const { endpoint, ep } = await connectToPeer(await localWorker(), native);
    const seeds = [newSeed(), newSeed(), newSeed()];
    for (const seed of seeds) await native.call("tagSend", { ep, tag: 7n, size: 100, seed });
    await native.call("streamSend", { ep, size: 5000, seed: 1 });
    await native.call("close", { ep });

    expect((await endpoint.closed).error).toBeUndefined();
    for (const seed of seeds) {
      const { data } = await endpoint.tagRecv(7);
      expect(data).toHaveLength(100);
      checkPattern(data, seed);
    }
    checkPattern((await endpoint.streamRecv({ length: 5000 }))!, 1);
    expect(await endpoint.streamRecv()).toBeNull();
    await expect(endpoint.tagSend(7, new Uint8Array(1))).rejects.toMatchObject({
      name: "UcxError",
    });
  });

  test("a native peer that reads late gets all of 64 MiB before the close notice", async (context) => {
    const [ucxjs, native] = startPair(context, { ucx, client: "ucxjs" });
    const [near, far] = await link(ucxjs, native);
    await exchange(near, far);
    const message = { tag: 1n, size: 64 << 20, seed: newSeed() };
    const received = native.call("tagRecv", message);
    await native.call("flush", { ep: far.ep });

    await native.child.freeze();
    setTimeout(() => native.child.kill("SIGCONT"), 300);
    await ucxjs.call("tagSend", { ...message, ep: near.ep });
    await ucxjs.call("close", { ep: near.ep });
    expect(await received).toEqual({ tag: 1n, length: message.size });
    expect(await native.call("closed", { ep: far.ep })).toEqual({
      reason: STATUS.CONNECTION_RESET,
    });
  });
});
