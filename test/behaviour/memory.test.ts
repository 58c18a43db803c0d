import { expect, test } from "vitest";
import { expectBytes, MIB, pattern, shared, text } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { failure, track } from "../support/outcomes.js";

const KINDS = [
  ["private", (length) => new Uint8Array(length)],
  ["shared", (length) => shared(new Uint8Array(length))],
];

describeLanes("remote memory", ({ connect, native }) => {
  test.each(KINDS)("takes puts and gets of every size (%s)", async (_, allocate) => {
    const { b, toB } = await connect();
    const bytes = allocate(3 * MIB + 10);
    const remote = toB.remoteMemory(structuredClone(b.mapMemory(bytes)));
    for (const size of [0, 1, 65516, 65517, 65521, 3 * MIB + 3]) {
      const data = pattern(size, size);
      await remote.put(7, [data.subarray(0, 1), data.subarray(1)]);
      await toB.flush();
      expectBytes(bytes.subarray(7, 7 + size), data);
      expectBytes(await remote.get(7, size), data);
      const into = [new Uint8Array(size >> 1), new Uint8Array(size - (size >> 1))];
      await remote.get(7, into);
      expectBytes(Buffer.concat(into), data);
    }
    expectBytes(bytes.subarray(0, 7), new Uint8Array(7));
  });

  test.each(
    KINDS.flatMap(([kind, allocate]) => ["peer", "none"].map((mode) => [kind, mode, allocate])),
  )("does every atomic at both widths (%s, error mode %s)", async (_, errorMode, allocate) => {
    const { b, toB } = await connect({}, { errorMode });
    const bytes = allocate(16);
    const remote = toB.remoteMemory(b.mapMemory(bytes));
    const steps = [
      ["swap", 0b1100, undefined, 0b1100],
      ["and", 0b0110, undefined, 0b0100],
      ["or", 0b0011, undefined, 0b0111],
      ["xor", 0b1001, undefined, 0b1110],
      ["cswap", 1, 5, 0b1110],
      ["cswap", 1, 0b1110, 1],
      ["add", -2, undefined, -1],
      ["add", 1, undefined, 0],
    ];
    const widths = [
      {
        call: remote.atomic32.bind(remote),
        offset: 4,
        word: (value) => value >>> 0,
        view: new Uint32Array(bytes.buffer, 4, 1),
      },
      {
        call: remote.atomic64.bind(remote),
        offset: 8,
        word: (value) => BigInt.asUintN(64, BigInt(value)),
        view: new BigUint64Array(bytes.buffer, 8, 1),
      },
    ];
    for (const { call, offset, word, view } of widths) {
      for (const fetch of [true, false]) {
        for (const [op, value, compare, after] of steps) {
          const before = view[0];
          expect(await call(op, offset, value, { compare, fetch })).toBe(
            fetch ? before : undefined,
          );
          await toB.flush();
          expect(view[0]).toBe(word(after));
        }
      }
    }
  });

  test("is read by a get before a put that follows a fence", async () => {
    const { b, toB } = await connect();
    const remote = toB.remoteMemory(b.mapMemory(pattern(12 * MIB)));
    const reading = remote.get(0, 12 * MIB);
    toB.fence();
    await remote.put(12 * MIB - 4, text("late"));
    expectBytes(await reading, pattern(12 * MIB));
  });

  test("has answered every get once a flush resolves", async () => {
    const { a, b, toB } = await connect();
    const into = new Uint8Array(2 * MIB);
    void toB.remoteMemory(b.mapMemory(pattern(2 * MIB))).get(0, into);
    await a.flush();
    expectBytes(into, pattern(2 * MIB));
  });

  test.each(KINDS)("tells its owner of each write, and of no read (%s)", async (_, allocate) => {
    const { b, toB, sleep } = await connect();
    const bytes = allocate(8);
    const region = b.mapMemory(bytes);
    const remote = toB.remoteMemory(region);
    for (const write of [
      () => remote.put(0, Uint8Array.of(1)),
      () => remote.atomic32("add", 0, 1),
    ]) {
      const [before, change] = [bytes[0], track(region.changed())];
      await Promise.all([remote.get(0, 8), sleep(5)]);
      expect(change.settled).toBe(false);
      await Promise.all([write(), change.promise]);
      expect(bytes[0]).toBe(before + 1);
    }
    const change = region.changed();
    await region.unmap();
    await failure(change, "UCS_ERR_CANCELED");
  });

  test("refuses an access outside its bounds before anything is sent", async () => {
    const { a, b, toB } = await connect();
    const remote = toB.remoteMemory(b.mapMemory(new Uint8Array(24).subarray(4, 20)));
    const { framesSent } = a.stats();
    await failure(remote.put(16, text("x")), "UCS_ERR_OUT_OF_RANGE");
    await failure(remote.get(1, 16), "UCS_ERR_OUT_OF_RANGE");
    await failure(remote.atomic64("add", 12, 1n), "UCS_ERR_OUT_OF_RANGE");
    await failure(remote.put(-1, text("x")), "UCS_ERR_INVALID_PARAM");
    await failure(remote.atomic64("add", 8, 1n), "UCS_ERR_INVALID_PARAM");
    await failure(remote.atomic32("cswap", 0, 1), "UCS_ERR_INVALID_PARAM");
    expect(a.stats().framesSent).toBe(framesSent);
    expect(await remote.atomic64("add", 4, 1n)).toBe(0n);
  });

  const SIZE = 200_000;
  const accesses = {
    put: (remote) => remote.put(0, pattern(SIZE)),
    get: (remote) => remote.get(0, SIZE),
    atomic: (remote) => remote.atomic32("add", SIZE - 4, 1, { fetch: false }),
  };
  const mistakes = {
    "address 0": (b, bytes) => ({ ...b.mapMemory(bytes), address: 0n }),
    "one byte past the region": (b, bytes) => ({
      ...b.mapMemory(bytes.subarray(0, SIZE - 1)),
      length: SIZE,
    }),
    "an unmapped region": async (b, bytes, toB) => {
      const region = b.mapMemory(bytes);
      await toB.remoteMemory(region).get(0, 1);
      await region.unmap();
      return region;
    },
    "a read-only region": (b, bytes) => b.mapMemory(bytes, { readOnly: true }),
  };

  test.each(
    Object.keys(mistakes).flatMap((mistake) =>
      KINDS.map(([kind, allocate]) => [mistake, kind, allocate]),
    ),
  )(
    "aimed at %s fails the initiator, changes nothing and spares the worker (%s)",
    async (mistake, _, allocate) => {
      const { b, addClient, toB: bystander } = await connect();
      const bytes = allocate(SIZE);
      for (const [name, access] of Object.entries(accesses)) {
        if (name === "get" && mistake === "a read-only region") continue;
        const { toB } = await addClient();
        const remote = toB.remoteMemory(await mistakes[mistake](b, bytes, toB));
        await failure(
          access(remote).then(() => toB.flush()),
          native ? "UCS_ERR_CONNECTION_RESET" : "UCS_ERR_INVALID_ADDR",
        );
      }
      expectBytes(
        await bystander.remoteMemory(b.mapMemory(bytes, { readOnly: true })).get(0, SIZE),
        new Uint8Array(SIZE),
      );
    },
  );
});
