// An abort takes no message, and changes no order.
import { expect, test } from "vitest";
import { expectBytes, MIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes, untilUnderWay } from "../support/lanes.js";
import { track } from "../support/outcomes.js";

const LONG = pattern(300_000);
const BUFFERS = {
  "no buffer": () => undefined,
  "a buffer": (length) => new Uint8Array(length),
  "a list": (length) => [new Uint8Array(1), new Uint8Array(length)],
};

async function abortAtOnce(call) {
  const controller = new AbortController();
  const calling = call({ signal: controller.signal });
  controller.abort();
  await expect(calling).rejects.toBe(controller.signal.reason);
}

const RECEIVES = {
  tagRecv: (b, options) => b.tagRecv(1, options),
  "masked tagRecv": (b, options) => b.tagRecv(0, { mask: 0, ...options }),
  tagRecvObject: (b, options) => b.tagRecvObject(1, options),
  tagMessages: (b, options) => b.tagMessages(1, options).next(),
  "a probe's receive": (b, options) => b.tagProbe(1).receive(options),
};

describeLanes("an aborted receive", ({ connect, native, options: laneOptions }) => {
  test.each(Object.keys(RECEIVES))(
    "leaves its announced message first in line (%s)",
    async (call) => {
      const { b, toB, announced } = await connect();
      const sends = [toB.tagSend(1, LONG), toB.tagSend(1, text("second"))];
      await announced();
      await abortAtOnce((options) => RECEIVES[call](b, options));
      expectBytes((await b.tagRecv(1)).data, LONG);
      expect(textOf((await b.tagRecv(1)).data)).toBe("second");
      await Promise.all(sends);
    },
  );

  test.each([undefined, 0n])(
    "passes its message to a receive that waits behind it (mask %s)",
    async (mask) => {
      const { b, toB, announced } = await connect();
      void toB.tagSend(1, LONG);
      void toB.tagSend(mask === undefined ? 1 : 2, text("second"));
      await announced();
      let behind;
      await abortAtOnce((options) => {
        const first = b.tagRecv(1, options);
        behind = [b.tagRecv(1, { mask }), b.tagRecv(1, { mask })];
        return first;
      });
      expect((await Promise.all(behind)).map(({ length }) => length)).toEqual([LONG.length, 6]);
    },
  );

  test("of a claimed or a deferred message can be asked again", async () => {
    const { b, toB, announced } = await connect();
    const deferred = new Promise((resolve) => b.onAm(1, resolve, { deferred: true }));
    void toB.tagSend(1, LONG);
    void toB.amSend(1, LONG);
    await announced();
    for (const { receive } of [b.tagProbe(1, { claim: true }), await deferred]) {
      await abortAtOnce(receive);
      expectBytes((await receive()).data, LONG);
    }
  });

  if (!native) {
    test("is not the match that a synchronous send waits for", async () => {
      const { b, toB, announced } = await connect();
      const sending = track(toB.tagSend(1, LONG, { sync: true }));
      await announced();
      await abortAtOnce((options) => b.tagRecv(1, options));
      await toB.flush();
      expect(sending.settled).toBe(false);
      expectBytes((await b.tagRecv(1)).data, LONG);
      await sending.promise;
    });
  }

  // Megabytes take too long through tiny rings.
  if (laneOptions?.shm) return;

  test.each(Object.keys(BUFFERS))("keeps what had arrived of a message, with %s", async (shape) => {
    const { a, b, toA, toB } = await connect({ rendezvousThreshold: Infinity });
    const data = pattern(24 * MIB);
    const controller = new AbortController();
    const into = BUFFERS[shape](data.length);
    const receiving = b.tagRecv(1, { into, signal: controller.signal });
    void toB.tagSend(1, data);
    await untilUnderWay(a, toA);
    controller.abort();
    await expect(receiving).rejects.toBe(controller.signal.reason);
    for (const buffer of [into ?? []].flat()) buffer.fill(0);
    expectBytes((await b.tagRecv(1)).data, data);
  });

  test("of the stream, in a loop of short deadlines, gets to the end of a long read", async () => {
    const { toB, toA, sleep } = await connect();
    const data = pattern(40 * MIB);
    void toB.streamSend(data);
    let bytes;
    while (!bytes) {
      const controller = new AbortController();
      void sleep(0.01).then(() => controller.abort());
      bytes = await toA
        .streamRecv({ length: data.length, signal: controller.signal })
        .catch(() => undefined);
    }
    expectBytes(bytes, data);
  });

  test("in a loop of short deadlines gets every message, in order", async () => {
    const { b, toB, sleep } = await connect();
    const sizes = [8, 4 * MIB, 100, 300_000, 200_000, 2 * MIB];
    for (const size of sizes) void toB.tagSend(1, pattern(size));
    for (const size of sizes) {
      let message;
      while (!message) {
        const controller = new AbortController();
        void sleep(0.01).then(() => controller.abort());
        message = await b.tagRecv(1, { signal: controller.signal }).catch(() => undefined);
      }
      expectBytes(message.data, pattern(size));
    }
  });
});

describeLanes("an aborted send", ({ connect }) => {
  test("never lets a later message overtake an earlier one", async () => {
    const { b, toB, announced } = await connect();
    const controller = new AbortController();
    toB.tagSend(1, pattern(300_000, 0), { signal: controller.signal }).catch(() => {});
    for (const word of ["one", "two"]) void toB.tagSend(1, text(word));
    await announced();
    const receives = [b.tagRecv(1), b.tagRecv(1)];
    controller.abort();
    expect((await Promise.all(receives)).map(({ length }) => length)).toEqual([300_000, 3]);
    expect(textOf((await b.tagRecv(1)).data)).toBe("two");
  });
});
