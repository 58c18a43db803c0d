import { expect, test } from "vitest";
import { expectBytes, MIB, pattern, shared, text, textOf } from "../support/bytes.js";
import { describeLanes, untilUnderWay } from "../support/lanes.js";

const reason = new Error("gave up");

function abortSwitch() {
  const controller = new AbortController();
  return { signal: controller.signal, abort: () => controller.abort(reason) };
}

describeLanes("abort", ({ connect, native }) => {
  test("before the call rejects it with the signal's reason, and does nothing", async () => {
    const { b, toB, toA } = await connect();
    const options = { signal: AbortSignal.abort(reason) };
    const region = b.mapMemory(new ArrayBuffer(8));
    const remote = toB.remoteMemory(region);
    const calls = [
      toB.tagSend(1, text("x"), options),
      toB.amSend(1, text("x"), options),
      toB.streamSend(text("x"), options),
      remote.put(0, text("x"), options),
      remote.get(0, 1, options),
      remote.atomic32("add", 0, 1, options),
      toB.flush(options),
      b.tagRecv(1, options),
      b.tagMessages(1, options).next(),
      toA.streamRecv(options),
      region.changed(options),
      b.flush(options),
      b.getAddress(options),
    ];
    expect(await Promise.allSettled(calls)).toEqual(
      calls.map(() => ({ status: "rejected", reason })),
    );
    expect(await remote.atomic64("add", 0, 0n)).toBe(0n);
    expect(b.stats()).toMatchObject({
      unexpectedMessages: 0,
      streamBacklogBytes: 0,
      amBacklogBytes: 0,
    });
  });

  test("of a posted receive leaves its buffer alone, and the message to the next", async () => {
    const { b, toB } = await connect();
    const { signal, abort } = abortSwitch();
    const into = new Uint8Array(8);
    const receiving = b.tagRecv(1, { into, signal });
    abort();
    await expect(receiving).rejects.toBe(reason);
    await toB.tagSend(1, text("message"));
    expect(textOf((await b.tagRecv(1)).data)).toBe("message");
    expect(into).toEqual(new Uint8Array(8));
  });

  test.each([
    ["private", (bytes) => bytes],
    ["shared", shared],
  ])("of a matched receive stops writing to its %s buffer", async (_, wrap) => {
    const { b, toB, announced } = await connect();
    const { signal, abort } = abortSwitch();
    const sending = toB.tagSend(1, pattern(3 * MIB));
    await announced();
    const into = wrap(new Uint8Array(3 * MIB));
    const receiving = b.tagRecv(1, { into, signal });
    abort();
    await expect(receiving).rejects.toBe(reason);
    into.fill(0);
    await sending;
    expectBytes((await b.tagRecv(1)).data, pattern(3 * MIB));
    expectBytes(into, new Uint8Array(3 * MIB));
  });

  test("of a queued send means that it never arrives", async () => {
    const { b, toB } = await connect({ rendezvousThreshold: Infinity });
    const { signal, abort } = abortSwitch();
    const ahead = toB.tagSend(1, pattern(24 * MIB));
    const queued = toB.tagSend(2, text("aborted"), { signal });
    abort();
    await expect(queued).rejects.toBe(reason);
    await Promise.all([ahead, toB.tagSend(2, text("kept"))]);
    expect(textOf((await b.tagRecv(2)).data)).toBe("kept");
  });

  test("of a half-written send still delivers the original bytes", async () => {
    const { a, b, toA, toB } = await connect({ rendezvousThreshold: Infinity });
    const { signal, abort } = abortSwitch();
    const data = pattern(48 * MIB);
    const sending = toB.tagSend(1, data, { signal });
    await untilUnderWay(a, toA);
    abort();
    await expect(sending).rejects.toBe(reason);
    data.fill(0);
    expectBytes((await b.tagRecv(1)).data, pattern(48 * MIB));
  });

  test("of an announced rendezvous withdraws it, except from native, which gets the original", async () => {
    const { b, toB, announced } = await connect();
    const { signal, abort } = abortSwitch();
    const data = shared(pattern(MIB));
    const sends = [toB.tagSend(1, data, { signal }), toB.tagSend(2, data, { signal })];
    await announced();
    abort();
    for (const sending of sends) await expect(sending).rejects.toBe(reason);
    data.fill(0);
    await toB.flush();
    if (native) expectBytes((await b.tagRecv(1)).data, pattern(MIB));
    else expect(b.tagProbe(0, { mask: 0 })).toBeUndefined();
    await toB.close(); // It does not wait for the one that is never matched.
    expect(await toB.closed).toEqual({});
  });

  test("of a stream read gives its bytes to the next", async () => {
    const { toB, toA } = await connect();
    const { signal, abort } = abortSwitch();
    const reading = toA.streamRecv({ length: 10, signal });
    await toB.streamSend(text("abc"));
    await toB.flush();
    abort();
    await expect(reading).rejects.toBe(reason);
    await toB.streamSend(text("de"));
    expect(textOf(await toA.streamRecv({ length: 5 }))).toBe("abcde");
  });

  test("of a get or a flush leaves the endpoint usable", async () => {
    const { b, toB } = await connect();
    const { signal, abort } = abortSwitch();
    const remote = toB.remoteMemory(b.mapMemory(pattern(MIB)));
    const into = new Uint8Array(MIB);
    const calls = [remote.get(0, into, { signal }), toB.flush({ signal })];
    abort();
    for (const call of calls) await expect(call).rejects.toBe(reason);
    expectBytes(await remote.get(0, MIB), pattern(MIB));
    expectBytes(into, new Uint8Array(MIB));
  });
});
