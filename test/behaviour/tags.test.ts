import { expect, test } from "vitest";
import { expectBytes, KIB, MIB, pattern, shared, text, textOf } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { collect, failure, track } from "../support/outcomes.js";

const around = (size) => [size - 1, size, size + 1];
const BOUNDARIES = [
  0,
  1,
  8,
  ...around(65512),
  ...around(65528),
  ...around(131032),
  ...around(256 * KIB),
  MIB + 3,
];
/** One frame, several frames, and rendezvous. */
const SIZE_CLASSES = [100, 100_000, 400_000];

describeLanes("tag messages", ({ connect, transport }) => {
  test("use the expected lane", async () => {
    const { toA, toB } = await connect();
    for (const endpoint of [toA, toB]) {
      expect(endpoint.lanes.map((lane) => lane.transport)).toEqual([transport]);
      expect(endpoint.explain()).toMatch(
        new RegExp(`lane: ${transport}[^]*262144 bytes and more: rendezvous`),
      );
    }
  });

  test("that came before their receives stay whole, and show nothing of each other", async () => {
    const { b, toB } = await connect();
    const received = [];
    for (const [index, size] of [150_000, 120_000, 150_000, 150_000, 110_000].entries()) {
      await toB.tagSend(7, pattern(size, index));
      await toB.flush();
      const into = index % 2 === 0 ? new Uint8Array(size) : undefined;
      received.push({ size, ...(await b.tagRecv(7, { into })) });
    }
    for (const [index, { size, data }] of received.entries()) {
      expectBytes(data, pattern(size, index));
      expect(data.buffer.byteLength).toBe(size);
    }
  });

  test.each([false, true])(
    "arrive whole at every boundary, posted or not (sync: %s)",
    async (sync) => {
      const { b, toB, toA } = await connect();
      for (const size of BOUNDARIES) {
        const data = pattern(size, size);
        const [early] = await Promise.all([b.tagRecv(7), toB.tagSend(7, data, { sync })]);
        expect(early).toMatchObject({ tag: 7n, length: size });
        expect(early.endpoint).toBe(toA);
        expect(early.data.byteOffset % 8).toBe(0);
        expectBytes(early.data, data);

        const sending = toB.tagSend(7, data, { sync });
        await toB.flush();
        const into = new Uint8Array(size + 5);
        const late = await b.tagRecv(7, { into });
        expect(late.data.buffer).toBe(into.buffer);
        expectBytes(late.data, data);
        await sending;
      }
    },
  );

  test("go from and into shared buffers at any alignment", async () => {
    const { b, toB } = await connect();
    const data = pattern(3 * MIB + 1);
    for (const [source, into] of [
      [shared(data, 3), undefined],
      [data, shared(new Uint8Array(data.length), 5)],
      [shared(data), shared(new Uint8Array(data.length), 1)],
    ]) {
      const [message] = await Promise.all([b.tagRecv(1, { into }), toB.tagSend(1, source)]);
      expectBytes(message.data, data);
    }
  });

  test("honour a view's offset and length, and gather and scatter lists", async () => {
    const { b, toB } = await connect();
    for (const size of SIZE_CLASSES) {
      const data = pattern(size);
      const parts = [
        new DataView(data.buffer, 0, 10),
        new ArrayBuffer(0),
        new Uint16Array(data.buffer, 10, 20),
        data.subarray(50),
      ];
      const into = [new Uint8Array(7), new ArrayBuffer(size - 9), new Uint8Array(9)];
      const [message] = await Promise.all([b.tagRecv(1, { into }), toB.tagSend(1, parts)]);
      expectBytes(message.data, data);
      expectBytes(Buffer.concat(into.map((part) => new Uint8Array(part))).subarray(0, size), data);
    }
  });

  test("match by mask, the earliest receive first", async () => {
    const { b, toB, toA } = await connect();
    const high = 0xffff_0000_0000_0012n;
    const receives = [
      b.tagRecv(0x10, { mask: 0xf0 }),
      toA.tagRecv(high),
      b.tagRecv(high),
      b.tagRecv(0, { mask: 0 }),
      b.tagRecv(0x300n, { mask: ~0xffn }),
    ];
    for (const [index, tag] of [high, high, high, 0x345n, 0x346n].entries())
      await toB.tagSend(tag, text(`${index}`));
    const messages = await Promise.all(receives);
    expect(messages.map(({ data }) => textOf(data))).toEqual(["0", "1", "2", "3", "4"]);
    expect(messages.map(({ tag }) => tag)).toEqual([high, high, high, 0x345n, 0x346n]);
  });

  test("that wait are taken by tag, or in order of arrival", async () => {
    const { b, toB } = await connect();
    for (const tag of [1, 2, 3, 2]) await toB.tagSend(tag, text(`${tag}`));
    await toB.flush();
    expect(b.stats()).toMatchObject({ unexpectedMessages: 4, unexpectedBytes: 4 });
    const taken = [
      await b.tagRecv(3),
      ...(await Promise.all([0, 0, 0].map(() => b.tagRecv(0, { mask: 0 })))),
    ];
    expect(taken.map(({ tag }) => tag)).toEqual([3n, 1n, 2n, 2n]);
  });

  test("go to an endpoint's receive only from its own peer", async () => {
    const { b, toB, toA, addClient } = await connect();
    const other = await addClient();
    const tied = toA.tagRecv(1);
    await other.toB.tagSend(1, text("other"));
    await other.toB.flush();
    await toB.tagSend(1, text("own"));
    expect(textOf((await tied).data)).toBe("own");
    expect((await b.tagRecv(1)).endpoint).toBe(other.fromB);
  });

  test.each(["early", "late", "iterator", "handler", "late handler"])(
    "of mixed protocols match in the order sent (%s)",
    async (manner) => {
      const { b, toB } = await connect();
      const sizes = [4 * MIB, 8, 9, 100_000, 300_000, 0];
      const receiveAll =
        {
          iterator: async () => {
            const messages = [];
            for await (const message of b.tagMessages(1))
              if (messages.push(message) === sizes.length) break;
            return messages;
          },
          handler: () => collect(sizes.length, (push) => b.onTag(1, push)),
        }[manner.replace("late ", "")] ?? (() => Promise.all(sizes.map(() => b.tagRecv(1))));
      const early = manner.startsWith("late") ? undefined : receiveAll();
      const sends = sizes.map((size) => toB.tagSend(1, pattern(size), { sync: size === 9 }));
      await toB.flush();
      const messages = await (early ?? receiveAll());
      messages.forEach(({ data }, index) => expectBytes(data, pattern(sizes[index])));
      await Promise.all(sends);
    },
  );

  test("finish at once when eager, and otherwise wait for the match, as stats() says", async () => {
    const { a, b, toB, announced } = await connect();
    await toB.tagSend(1, pattern(256 * KIB - 1));
    const waiting = [
      toB.tagSend(2, pattern(256 * KIB)),
      toB.tagSend(3, pattern(1), { sync: true }),
    ].map(track);
    await announced();
    expect(waiting.map(({ settled }) => settled)).toEqual([false, false]);
    const sends = a.stats().pending.filter(({ operation }) => operation === "tagSend");
    expect(sends.sort((left, right) => Number(left.tag - right.tag))).toMatchObject([
      { tag: 2n, bytes: 256 * KIB, waitingFor: "a matching receive at the peer" },
      { tag: 3n, bytes: 1, waitingFor: "a matching receive at the peer" },
    ]);
    await Promise.all([b.tagRecv(2), b.tagRecv(3), ...waiting.map(({ promise }) => promise)]);
    expect(a.stats().pending).toEqual([]);
  });

  test.each([0, Infinity])("obey a rendezvous threshold of %d", async (rendezvousThreshold) => {
    const { b, toB, announced } = await connect({ rendezvousThreshold });
    for (const size of [0, 1, 2 * MIB]) {
      const sending = track(toB.tagSend(1, pattern(size)));
      await (rendezvousThreshold === 0 ? announced() : sending.promise);
      expect(sending.settled).toBe(rendezvousThreshold === Infinity);
      expectBytes((await b.tagRecv(1)).data, pattern(size));
      await sending.promise;
    }
  });

  test.each(["posted", "waiting"])(
    "too long for `into` reject with their length, and leave the next intact (%s)",
    async (manner) => {
      const { b, toB } = await connect();
      for (const size of SIZE_CLASSES) {
        for (const room of [0, size - 1]) {
          const receive = () =>
            failure(b.tagRecv(1, { into: new Uint8Array(room) }), "UCS_ERR_MESSAGE_TRUNCATED");
          const posted = manner === "posted" ? receive() : undefined;
          const sends = [
            toB.tagSend(1, pattern(size), { sync: room === 0 }),
            toB.tagSend(1, pattern(50, 2)),
          ];
          await toB.flush();
          expect(await (posted ?? receive())).toMatchObject({ status: -9, length: size });
          expectBytes((await b.tagRecv(1)).data, pattern(50, 2));
          await Promise.all(sends);
        }
      }
    },
  );

  test("can be probed, and claimed", async () => {
    const { b, toB, toA } = await connect();
    expect(b.tagProbe(1)).toBeUndefined();
    const sends = [toB.tagSend(1, pattern(400_000)), toB.tagSend(1, pattern(3))];
    await toB.flush();
    const seen = b.tagProbe(0, { mask: 0 });
    expect(seen).toMatchObject({ tag: 1n, length: 400_000 });
    const claimed = toA.tagProbe(1, { claim: true });
    await failure(seen.receive(), "UCS_ERR_INVALID_PARAM");
    expectBytes((await b.tagProbe(1).receive()).data, pattern(3));
    expectBytes((await claimed.receive({ into: new Uint8Array(400_000) })).data, pattern(400_000));
    await failure(claimed.receive(), "UCS_ERR_INVALID_PARAM");
    await Promise.all(sends);
  });

  test("sent 10,000 at a time without awaiting all arrive in order, and stay the user's", async () => {
    const { b, toB } = await connect();
    for (let index = 0; index < 10_000; index++) void toB.tagSend(1, Uint32Array.of(index));
    const messages = [];
    while (messages.length < 10_000) messages.push((await b.tagRecv(1)).data);
    expect(messages.map((data) => Buffer.from(data).readUInt32LE())).toEqual([...messages.keys()]);
  });

  test("that come in one batch keep their own tags, lengths and bytes in a loop of receives", async () => {
    const { b, toB } = await connect();
    const tags = [1n, 1n, 1n, 2n ** 40n, 2n ** 40n, 2n ** 63n + 1n, 2n ** 63n + 1n];
    const sent = Array.from({ length: 280 }, (_, index) => ({
      tag: tags[index % tags.length],
      data: pattern(index % 53, index),
    }));
    for (const mask of [undefined, 0n]) {
      for (const into of [undefined, new Uint8Array(52), [new Uint8Array(3), new Uint8Array(49)]]) {
        for (const { tag, data } of sent) void toB.tagSend(tag, data);
        for (const { tag, data } of sent) {
          const message = await b.tagRecv(mask === undefined ? tag : 0, { mask, into });
          expect(message.tag).toBe(tag);
          expectBytes(message.data, data);
        }
      }
    }
  });

  test("that come in one batch are refused singly by a buffer that is too short", async () => {
    const { b, toB } = await connect();
    const into = new Uint8Array(4);
    const receiving = (async () => {
      for (let index = 0; index < 5; index++) await b.tagRecv(1, { into });
      await failure(b.tagRecv(1, { into }), "UCS_ERR_MESSAGE_TRUNCATED");
      return b.tagRecv(1, { into });
    })();
    for (const size of [4, 4, 4, 4, 4, 5, 3]) void toB.tagSend(1, pattern(size));
    expectBytes((await receiving).data, pattern(3));
  });

  test("that come in one batch go to a handler that is set in the middle of a loop of receives", async () => {
    const { b, toB } = await connect();
    const handled = [];
    const receiving = (async () => {
      for (let index = 0; index < 5; index++) await b.tagRecv(1);
      const stop = b.onTag(1, ({ data }) => handled.push(data[0]) === 3 && stop());
      return b.tagRecv(1);
    })();
    for (let index = 0; index < 10; index++) void toB.tagSend(1, Uint8Array.of(index));
    expect((await receiving).data[0]).toBe(8);
    expect(handled).toEqual([5, 6, 7]);
  });

  test("leave the sender's buffer free once the send resolves", async () => {
    const { b, toB, sleep } = await connect();
    const sizes = [8, 40_000, 200_000, 200_000, 3 * MIB, 8];
    const sending = (async () => {
      for (const size of sizes) {
        const data = pattern(size);
        await toB.tagSend(1, data);
        data.fill(0);
      }
    })();
    for (const size of sizes) {
      await sleep(2);
      expectBytes((await b.tagRecv(1)).data, pattern(size));
    }
    await sending;
  });

  test("behind a stopped handler stay for the next receive", async () => {
    const errors = [];
    const { b, toB } = await connect({ onError: (error) => errors.push(error) });
    const stop = b.onTag(1, () => {
      stop();
      throw new Error("from the handler");
    });
    const sends = [400_000, 500_000, 8].map((size) => toB.tagSend(1, pattern(size)));
    await sends[0];
    await toB.flush();
    await toB.tagSend(2, text(""));
    await b.tagRecv(2);
    expectBytes((await b.tagRecv(1)).data, pattern(500_000));
    expectBytes((await b.tagRecv(1)).data, pattern(8));
    expect(errors).toEqual([new Error("from the handler")]);
  });
});
