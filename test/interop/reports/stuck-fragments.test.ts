// In UCX, a receive that had some of its fragments when the sender left never finished, and could
// not be cancelled.
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect, test } from "vitest";
import { connectToPeer, localWorker } from "../peer/local.js";
import { checkPattern } from "../peer/pattern.js";
import { startNativePeer } from "../peer/start.js";
import { describeEachUcx } from "../support/describe-ucx.js";
import { within } from "../support/waiting.js";

/** Far more than the sockets hold, so the sender is stopped with most of it unsent. */
const message = { tag: 1n, size: 48 << 20, seed: 1 };

describeEachUcx("stuck-fragments", (ucx) => {
  /** Leaves a native sender frozen, part of the way through an eager message. */
  async function sendPart(into?: Uint8Array, signal?: AbortSignal) {
    const worker = await localWorker();
    const native = startNativePeer(ucx, { settings: { UCX_RNDV_THRESH: "inf" } });
    const { endpoint, ep } = await connectToPeer(worker, native);
    const received = into && worker.tagRecv(message.tag, { into, signal });
    const sent = native.call("tagSend", { ...message, ep }).catch((error: unknown) => error);
    while (into ? into[0] === 0 : !worker.tagProbe(message.tag)) await nextTurn();
    await native.child.freeze();
    return { worker, native, endpoint, ep, received, sent };
  }

  test("the receive rejects within a second of the sender's death", async () => {
    const { native, received } = await sendPart(new Uint8Array(message.size));
    native.child.kill();
    await expect(within(1000, "failing the receive", received!)).rejects.toMatchObject({
      name: "UcxError",
    });
  });

  test("the receive can be aborted; the message goes whole to the next, and so does a later one", async () => {
    const [into, abort] = [new Uint8Array(message.size), new AbortController()];
    const { worker, native, ep, received, sent } = await sendPart(into, abort.signal);
    abort.abort(new Error("gave up"));
    await expect(received).rejects.toThrow("gave up");
    into.fill(0);

    native.child.kill("SIGCONT");
    expect(await sent).toEqual({});
    await native.call("tagSend", { ep, tag: message.tag, size: 100_000, seed: 2 });
    const first = await worker.tagRecv(message.tag);
    expect(first.length).toBe(message.size);
    checkPattern(first.data, message.seed);
    const next = await worker.tagRecv(message.tag);
    expect(next.length).toBe(100_000);
    checkPattern(next.data, 2);
    expect(Buffer.alloc(into.length).equals(into)).toBe(true);
  });

  test("a half-arrived unexpected message is discarded", async () => {
    const { worker, native, endpoint } = await sendPart();
    native.child.kill();
    await endpoint.closed;
    expect(worker.tagProbe(message.tag)).toBeUndefined();
  });
});
