// An abort that ends one call may end another with it. That one must not then be ended again.
import { expect, test } from "vitest";
import { MIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";

const READS = [
  { read: "a read", options: () => [{ length: 10 }] },
  { read: "a read into a buffer", options: () => [{ into: new Uint8Array(10) }] },
  { read: "a read into a list", options: () => [{ into: [new Uint8Array(2), new Uint8Array(8)] }] },
  { read: "two reads", options: () => [{ length: 10 }, { length: 10 }] },
];

async function restOfStream(endpoint) {
  let rest = "";
  for (let bytes; (bytes = await endpoint.streamRecv().catch(() => null));) rest += textOf(bytes);
  return rest;
}

async function expectRejected(calls) {
  const outcomes = await Promise.allSettled(calls);
  expect(outcomes.map(({ status }) => status)).toEqual(calls.map(() => "rejected"));
}

describeLanes(
  "a shared signal",
  ({ connect }) => {
    test.each(READS)("of $read and a close leaves the bytes there once", async ({ options }) => {
      const { b, toB, toA } = await connect();
      await toB.streamSend(text("abcd"));
      await toB.flush();
      const controller = new AbortController();
      const { signal } = controller;
      const reads = options().map((each) => toA.streamRecv({ ...each, signal }));
      const closing = toA.close({ signal });
      controller.abort();
      await expectRejected([...reads, closing]);
      expect(await restOfStream(toA)).toBe("abcd");
      expect(b.stats()).toMatchObject({ streamBacklogBytes: 0, pending: [] });
    });

    test("of a close and every kind of call ends each, and keeps what had arrived", async () => {
      const { a, b, toB, toA, announced } = await connect();
      const remote = toA.remoteMemory(a.mapMemory(new ArrayBuffer(MIB)));
      void toB.tagSend(1, pattern(MIB));
      void toB.tagSend(2, text("kept"));
      void toB.streamSend(text("abcd"));
      await announced();
      const controller = new AbortController();
      const options = { signal: controller.signal };
      const calls = [
        toA.streamRecv({ length: 10, ...options }),
        toA.tagRecv(1, options),
        toA.tagRecv(3, options),
        b.tagRecv(3, options),
        toA.tagMessages(3, options).next(),
        toA.tagSend(4, pattern(MIB), options),
        toA.tagSend(4, text("sync"), { sync: true, ...options }),
        toA.amSend(4, pattern(MIB), options),
        remote.get(0, MIB, options),
        remote.atomic32("add", 0, 1, options),
        toA.flush(options),
        toA.close(options),
      ];
      controller.abort();
      await expectRejected(calls);
      await toB.closed;
      expect(await restOfStream(toA)).toBe("abcd");
      expect(textOf((await toA.tagRecv(2)).data)).toBe("kept");
      expect(toA.tagProbe(2)).toBeUndefined();
      expect(b.stats()).toMatchObject({ streamBacklogBytes: 0, pending: [] });
    });
  },
  (lane) => !lane.name.includes("by address"),
);
