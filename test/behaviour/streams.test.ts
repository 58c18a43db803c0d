import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { expect, test } from "vitest";
import { expectBytes, KIB, MIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { awaitedLater, failure, track } from "../support/outcomes.js";

describeLanes("streams", ({ connect, native }) => {
  test("are read in other portions than they were sent in", async () => {
    const { toB, toA } = await connect();
    const data = pattern(MIB);
    let at = 0;
    for (const size of [1, 0, 65528, 65529, 300_000])
      void toB.streamSend(data.subarray(at, (at += size)));
    void toB.streamSend([data.subarray(at, at + 5), data.subarray(at + 5)]);
    const scattered = [new Uint8Array(3), new Uint8Array(99_997)];
    const parts = await Promise.all([
      toA.streamRecv({ length: 2 }),
      toA.streamRecv({ length: 0 }),
      toA.streamRecv({ into: new Uint8Array(200_000) }),
      toA.streamRecv({ into: scattered }),
      toA.streamRecv({ length: MIB - 300_002, into: new Uint8Array(MIB) }),
    ]);
    expectBytes(Buffer.concat(parts), data);
    expectBytes(Buffer.concat(scattered), parts[3]);
  });

  test("give what is there when no length is asked for", async () => {
    const { toB, toA } = await connect();
    await toB.streamSend(text("ab"));
    await toB.streamSend(text("c"));
    await toB.flush();
    expect(textOf(await toA.streamRecv())).toBe("abc");
  });

  test("that end short fail an exact read, which consumes nothing", async () => {
    const { toB, toA } = await connect();
    const reading = toA.streamRecv({ length: 10 });
    await toB.streamSend(text("short"));
    await toB.close();
    expect((await failure(reading, "UCS_ERR_MESSAGE_TRUNCATED")).length).toBe(5);
    expect(textOf(await toA.streamRecv())).toBe("short");
    expect(await toA.streamRecv({ length: 1 })).toBeNull();
  });

  test("carry a pipeline through duplex()", async () => {
    const { toB, toA } = await connect({ limits: { maxStreamBacklogBytes: 100 * KIB } });
    const chunks = Array.from({ length: 40 }, (_, seed) => pattern(50_001, seed));
    const received = buffer(toA.duplex());
    await pipeline(Readable.from(chunks), toB.duplex());
    await toB.close();
    expectBytes(await received, Buffer.concat(chunks));
  });

  test("destroy their duplex when the peer is lost", async () => {
    const { toB, toA } = await connect();
    const received = awaitedLater(buffer(toA.duplex()));
    await toB.close({ force: true });
    await failure(received, "UCS_ERR_CONNECTION_RESET");
  });

  if (!native) {
    test("hold their sender back at the backlog limit, and a longer read still finishes", async () => {
      const { b, toB, toA, sleep } = await connect({ limits: { maxStreamBacklogBytes: 10_000 } });
      const sending = track(toB.streamSend(pattern(100_000)));
      await Promise.all([toB.tagSend(1, text("passes")), b.tagRecv(1), sleep(10)]);
      expect([sending.settled, b.stats().streamBacklogBytes]).toEqual([false, 10_000]);
      expectBytes(await toA.streamRecv({ length: 100_000 }), pattern(100_000));
      await sending.promise;
    });
  }
});
