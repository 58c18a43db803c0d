import { expect, test } from "vitest";
import { expectBytes, MIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes, untilUnderWay } from "../support/lanes.js";
import { failure, track } from "../support/outcomes.js";

/** Too little for a long message to be taken without its receive. */
const limits = { maxUnexpectedBytes: MIB / 2 };

describeLanes("closing", ({ connect, native, oneWorker }) => {
  test("leaves what has arrived readable, and fails the peer's sends at once", async () => {
    const { b, toB, toA } = await connect();
    for (const word of ["one", "two", "three"]) void toB.tagSend(1, text(word));
    void toB.streamSend(text("bytes"));
    await toB.close();
    expect([await toB.closed, await toA.closed]).toEqual([{}, {}]);
    expect(textOf((await b.tagRecv(1)).data)).toBe("one");
    const rest = [];
    for await (const { data } of toA.tagMessages(1)) rest.push(textOf(data));
    expect(rest).toEqual(["two", "three"]);
    expect(textOf(await toA.streamRecv())).toBe("bytes");
    expect(await toA.streamRecv()).toBeNull();
    await failure(toA.tagSend(1, text("late")), "UCS_ERR_CONNECTION_RESET");
    await failure(toB.tagSend(1, text("late")), "UCS_ERR_CANCELED");
    await Promise.all([toB.close(), toA.close(), toA.close({ force: true })]);
  });

  test("straight after a big send gives a slow reader every byte, then the end", async () => {
    const { toB, toA, sleep } = await connect({ limits: { maxStreamBacklogBytes: 4 * MIB } });
    const data = pattern(16 * MIB);
    const sending = toB.streamSend(data).then(() => toB.close());
    for (let at = 0; at < data.length; at += 2 * MIB) {
      await sleep(2);
      expectBytes(await toA.streamRecv({ length: 2 * MIB }), data.subarray(at, at + 2 * MIB));
    }
    expect(await toA.streamRecv()).toBeNull();
    await sending;
  });

  test("waits for the match of a message that the peer has no room for", async () => {
    const { b, toB, sleep } = await connect({ limits });
    void toB.tagSend(1, pattern(MIB));
    const closing = track(toB.close());
    await sleep(20);
    expect(closing.settled).toBe(false);
    expectBytes((await b.tagRecv(1)).data, pattern(MIB));
    await closing.promise;
  });

  test("rejects at its deadline, and says what it waited for", async () => {
    const { toB } = await connect({ limits, timeouts: { closeMs: 200 } });
    const sending = toB.tagSend(1, pattern(MIB));
    expect((await failure(toB.close(), "UCS_ERR_TIMED_OUT")).message).toMatch(
      /tagSend was waiting for a matching receive/,
    );
    await failure(sending, "UCS_ERR_TIMED_OUT");
  });

  test("on both sides at once rejects if a send has no room, and delivers the rest", async () => {
    const { toB, toA } = await connect({ limits, timeouts: { closeMs: Infinity } });
    const unmatched = [toB, toA].map((endpoint) => endpoint.tagSend(1, pattern(MIB)));
    for (const endpoint of [toB, toA]) void endpoint.tagSend(2, pattern(200_000));
    const closes = [toB.close(), toA.close()];
    for (const call of [...closes, ...unmatched]) await failure(call, "UCS_ERR_CANCELED");
    for (const endpoint of [toB, toA])
      expectBytes((await endpoint.tagRecv(2)).data, pattern(200_000));
  });

  test.each(["peer", "none"])(
    "by force settles what belongs to the peer, and nothing else (error mode %s)",
    async (errorMode) => {
      const { b, toB, toA, addClient } = await connect({}, { errorMode });
      const anyPeer = b.tagRecv(1);
      const tied = [
        toA.streamRecv(),
        toA.tagRecv(1),
        toA.tagMessages(1).next(),
        toA.tagSend(2, pattern(MIB)),
        toA.tagSend(2, text(""), { sync: true }),
      ];
      const failures = tied.map((call) => failure(call, "UCS_ERR_CONNECTION_RESET"));
      await toB.close({ force: true });
      await Promise.all(failures);
      expect((await toA.closed).error.code).toBe("UCS_ERR_CONNECTION_RESET");
      await (await addClient()).toB.tagSend(1, text("from another"));
      expect(textOf((await anyPeer).data)).toBe("from another");
    },
  );

  test("stuck-fragments: a half-arrived message rejects its receive, or is never seen", async () => {
    const { b, addClient } = await connect({ rendezvousThreshold: Infinity });
    for (const posted of [true, false]) {
      const { worker, toB, fromB } = await addClient();
      const receiving = posted ? b.tagRecv(1) : undefined;
      const sending = toB.tagSend(1, pattern(48 * MIB));
      await untilUnderWay(worker, fromB);
      await toB.close({ force: true });
      await failure(sending, "UCS_ERR_CANCELED");
      await fromB.closed;
      if (receiving) await failure(receiving, "UCS_ERR_CONNECTION_RESET");
      expect(b.tagProbe(1)).toBeUndefined();
      expect(b.stats()).toMatchObject({ unexpectedBytes: 0, pending: [] });
    }
  });

  test("atomics-with-peer-errors: client after client works in both error modes, with both closes", async () => {
    for (const errorMode of ["peer", "none"]) {
      const { b, addClient } = await connect({}, { errorMode });
      const region = b.mapMemory(new ArrayBuffer(8));
      for (const [index, force] of [false, true, false, true].entries()) {
        const { toB, fromB } = await addClient();
        const remote = toB.remoteMemory(region);
        expect(await remote.atomic32("add", 0, 1)).toBe(index);
        await Promise.all([
          toB.tagSend(1, pattern(MIB)),
          toB.tagSend(1, text(""), { sync: true }),
          b.tagRecv(1),
          b.tagRecv(1),
        ]);
        await toB.close({ force });
        expect((await fromB.closed).error !== undefined).toBe(force);
      }
      const { toB, fromB } = await addClient();
      void fromB.close({ force: true });
      await failure(toB.remoteMemory(region).atomic32("add", 0, 1), "UCS_ERR_CONNECTION_RESET");
    }
  });

  test("the worker flushes, settles everything left, and refuses more", async () => {
    const { a, toB, toA } = await connect({ timeouts: { closeMs: Infinity } });
    const left = [
      a.tagRecv(9),
      toB.tagRecv(9),
      toB.tagSend(8, text("never matched"), { sync: true }),
      a.mapMemory(new ArrayBuffer(1)).changed(),
    ];
    const iterating = a.tagMessages(9).next();
    void toB.tagSend(1, text("flushed"));
    await a.close();
    for (const call of left) await failure(call, "UCS_ERR_CANCELED");
    expect(await iterating).toEqual({ done: true, value: undefined });
    await failure(a.tagRecv(9), "UCS_ERR_CANCELED");
    expect(a.stats()).toMatchObject({ endpoints: 0, mappedRegions: 0, pending: [] });
    if (!oneWorker) expect(textOf((await toA.tagRecv(1)).data)).toBe("flushed");
  });

  if (!native) {
    test("still delivers what the other side had sent by then", async () => {
      const { toB, toA } = await connect();
      const sends = [1, 2, 3, 4].map((seed) => toA.tagSend(1, pattern(200_000, seed)));
      await toB.close();
      await Promise.all(sends);
      for (const seed of [1, 2, 3, 4])
        expectBytes((await toB.tagRecv(1)).data, pattern(200_000, seed));
    });
  }
});
