// What keeps one peer, or one long queue, from holding up the rest.
import { expect, test } from "vitest";
import { expectBytes, KIB, MIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes, joinByAddress, testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";

const numbered = (index) => Uint32Array.of(index);
const numberOf = ({ data }) => new DataView(data.buffer).getUint32(data.byteOffset, true);
const upTo = (count) => Array.from({ length: count }, (_, index) => index);

describeLanes("bounds", ({ connect }) => {
  test("drop() frees a claimed message of any size, and lets its sender finish", async () => {
    const { b, toB } = await connect();
    const sends = [0, 100 * KIB, MIB].map((size) => toB.tagSend(1, pattern(size), { sync: true }));
    await toB.tagSend(1, text("kept"));
    await toB.flush();
    for (let left = sends.length; left > 0; left--) {
      const claimed = b.tagProbe(1, { claim: true });
      claimed.drop();
      claimed.drop();
      await failure(claimed.receive(), "UCS_ERR_INVALID_PARAM");
    }
    await Promise.all(sends);
    expect(textOf((await b.tagRecv(1)).data)).toBe("kept");
    expect(b.stats()).toMatchObject({ unexpectedMessages: 0, retainedBytes: 0, pending: [] });
  });

  test.each(["onTag", "onAm", "tagMessages"])(
    "%s takes over a long queue in order, while more arrives",
    async (call) => {
      const { b, toB, until } = await connect();
      const [waiting, count] = [6000, 8000];
      // No two neighbours are alike, so each is an entry of its own.
      const send = (index) =>
        call === "onAm"
          ? toB.amSend(1, numbered(index), { header: pattern(index % 2) })
          : toB.tagSend(index, numbered(index), { sync: call === "tagMessages" });
      for (const index of upTo(waiting)) void send(index);
      await toB.flush();
      const seen = [];
      const take = (message) => void seen.push(numberOf(message));
      if (call === "onAm") b.onAm(1, take);
      else if (call === "onTag") b.onTag(0, take, { mask: 0 });
      else
        void (async () => {
          for await (const message of b.tagMessages(0, { mask: 0 })) take(message);
        })();
      for (let index = waiting; index < count; index++) void send(index);
      await until(() => seen.length >= count);
      expect(seen).toEqual(upTo(count));
    },
  );

  test("a handler that is stopped before it has been through a long queue loses nothing", async () => {
    const { b, toB } = await connect();
    for (const index of upTo(6000)) void toB.tagSend(index, numbered(index));
    await toB.flush();
    const stop = b.onTag(0, () => expect.unreachable(), { mask: 0 });
    const receives = upTo(6000).map((index) => b.tagRecv(index));
    stop();
    expect((await Promise.all(receives)).map(numberOf)).toEqual(upTo(6000));
  });

  test("a long message reaches a list of buffers whole", async () => {
    const { b, toB } = await connect();
    const into = [new Uint8Array(3 * MIB + 1), new Uint8Array(0), new Uint8Array(2 * MIB)];
    await Promise.all([toB.tagSend(1, pattern(5 * MIB)), b.tagRecv(1, { into })]);
    expectBytes(Buffer.concat(into).subarray(0, 5 * MIB), pattern(5 * MIB));
  });
});

describeLanes(
  "bounds",
  ({ connect, transport, join }) => {
    test("an aborted send still arrives if a receive has just matched it, and before the next", async () => {
      const { b, toB, announced } = await connect();
      const aborter = new AbortController();
      const sending = toB.tagSend(1, pattern(MIB), { signal: aborter.signal });
      await announced();
      const receiving = b.tagRecv(1);
      aborter.abort();
      await expect(sending).rejects.toBe(aborter.signal.reason);
      await toB.tagSend(1, text("next"));
      expectBytes((await receiving).data, pattern(MIB));
      expect(textOf((await b.tagRecv(1)).data)).toBe("next");
    });

    test("an active message that nobody handles is named once it holds up other ids", async () => {
      const warnings = [];
      const { b, toB, until } = await connect({
        limits: { maxAmBacklogBytes: 64 * KIB },
        onWarning: ({ message }) => warnings.push(message),
      });
      const served = new Promise((resolve) => b.onAm(2, resolve));
      for (let left = 9; left > 0; left--) void toB.amSend(1, pattern(8 * KIB));
      void toB.amSend(2, pattern(1));
      await until(() => warnings.length > 0);
      expect(warnings).toEqual([expect.stringMatching(/maxAmBacklogBytes.*other active message/)]);
      b.onAm(1, () => {});
      expect(await served).toMatchObject({ length: 1 });
    });

    // There the worker dials its clients too, and its own dials have no limit.
    if (transport === "self" || join === joinByAddress) return;

    test("a peer over maxEndpoints is told so, and is taken once another has left", async () => {
      const { addClient, toB, toA } = await connect({ limits: { maxEndpoints: 2 } });
      await addClient();
      await expect(addClient()).rejects.toThrow("limits.maxEndpoints");
      await Promise.all([toB.close(), toA.closed]);
      expect((await addClient()).toB.state).toBe("open");
    });
  },
  (lane) => !lane.native,
);

test.each(["shm", "tcp"])(
  "maxEndpoints refuses a peer that dials by address on %s",
  async (lane) => {
    const options = { transports: [lane], limits: { maxEndpoints: 1 }, onWarning() {} };
    const address = await (await testWorker(options)).getAddress();
    const dial = async () => (await (await testWorker(options)).connect({ address })).ready;
    await dial();
    await expect(dial()).rejects.toThrow("limits.maxEndpoints");
  },
);
