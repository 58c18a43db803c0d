// timeouts.closeMs bounds a close that stands still, and no other, whatever keepalive does.
import { describe, expect, it } from "vitest";
import { KIB, MIB, pattern } from "../support/bytes.js";
import { failure, track } from "../support/outcomes.js";
import { PROTOCOLS, simulatedPair } from "./support.js";

const CLOSE_MS = 5000;
const timeouts = { closeMs: CLOSE_MS };
/**
 * Its buffers take everything at once, so the sender sees no room appear. Its segments have 800
 * bytes, as do the frames below, so no read ends inside a frame, just as on a WebSocket.
 */
const SLOW_LINK = { bytesPerMs: 200, bufferBytes: 4 * MIB, splitChance: 0 };
const COUNT = 2000;
const DATA = pattern(787);
const AM_DATA = pattern(779);

const CONDITIONS = [
  { when: "in error mode none", connect: { errorMode: "none" as const } },
  { when: "with a long keepalive interval", keepalive: { intervalMs: 60_000 } },
];

/** Each gives a send from `a`, and the bytes that `b` has. */
const TRAFFIC = {
  tagSend: ({ b, toB }) => [() => toB.tagSend(1, DATA), () => b.stats().unexpectedBytes],
  amSend: ({ b, toB }) => [() => toB.amSend(1, AM_DATA), () => b.stats().amBacklogBytes],
  streamSend: ({ b, toB }) => [() => toB.streamSend(DATA), () => b.stats().streamBacklogBytes],
};

async function expectSlowDelivery(pair, call, close) {
  const [send, delivered] = TRAFFIC[call](pair);
  const sends = Array.from({ length: COUNT }, send);
  await close();
  await Promise.all(sends);
  expect([await pair.toB.closed, await pair.toA.closed]).toEqual([{}, {}]);
  expect(delivered()).toBe(COUNT * (call === "amSend" ? AM_DATA : DATA).length);
  expect(pair.simulation.now).toBeGreaterThan(1.5 * CLOSE_MS);
  expect(pair.simulation.warnings).toEqual([]);
}

describe.each(PROTOCOLS)("a close in $name", ({ extensions }) => {
  describe.each(extensions ? CONDITIONS : CONDITIONS.slice(0, 1))(
    "$when",
    ({ connect, keepalive = {} }) => {
      const both = { extensions, timeouts, keepalive };

      it.each(Object.keys(TRAFFIC))("waits for a slow link to carry each %s", async (call) => {
        const pair = await simulatedPair({ both, connect, link: SLOW_LINK });
        await expectSlowDelivery(pair, call, () => pair.toB.close());
      });

      it("waits for a slow link when the worker closes", async () => {
        const pair = await simulatedPair({ both, connect, link: SLOW_LINK });
        await expectSlowDelivery(pair, "tagSend", () => pair.a.close());
      });

      it("times out once a slow link stands still", async () => {
        const pair = await simulatedPair({ both, connect, link: SLOW_LINK });
        for (let index = 0; index < COUNT; index++) void pair.toB.tagSend(1, DATA);
        const closing = track(pair.toB.close());
        await pair.sleep(7000);
        expect(closing.settled).toBe(false);
        pair.partition();
        await pair.sleep(2 * CLOSE_MS);
        expect(closing.settled).toBe(true);
        await failure(closing.promise, "UCS_ERR_TIMED_OUT");
      });
    },
  );

  it.each([
    { chatter: "small messages", talk: (toA) => toA.tagSend(2, DATA) },
    { chatter: "flushes", talk: (toA) => toA.tagSend(2, DATA).then(() => toA.flush()) },
    { chatter: "keepalive probes", talk: async () => undefined },
  ])("times out if the peer sends $chatter but never matches", async ({ talk }) => {
    const both = { extensions, timeouts, keepalive: { intervalMs: 100 } };
    const b = { limits: { maxUnexpectedBytes: MIB / 2 } };
    const { a, toA, toB, sleep } = await simulatedPair({ both, b });
    a.onTag(2, () => undefined);
    void toB.tagSend(1, pattern(MIB));
    const closing = track(toB.close());
    for (let waited = 0; waited < 2 * CLOSE_MS && !closing.settled; waited += 500) {
      talk(toA).catch(() => undefined);
      await sleep(500);
    }
    expect(closing.settled).toBe(true);
    await failure(closing.promise, "UCS_ERR_TIMED_OUT");
  });
});

describe("between ucxjs peers", () => {
  it.each([
    { closers: ["toB", "toA"], errorMode: "peer" },
    { closers: ["toB", "toA"], errorMode: "none" },
    { closers: ["a", "b"], errorMode: "peer" },
    { closers: ["toA"], errorMode: "none" },
  ] as const)(
    "the side with nothing to send waits for the other ($closers close, error mode $errorMode)",
    async ({ closers, errorMode }) => {
      const options = { both: { timeouts }, connect: { errorMode }, link: SLOW_LINK };
      const pair = await simulatedPair(options);
      const sends = Array.from({ length: COUNT }, () => pair.toB.streamSend(DATA));
      await Promise.all(closers.map((closer) => pair[closer].close()));
      await Promise.all(sends);
      expect(pair.b.stats().bytesReceived).toBeGreaterThan(COUNT * DATA.length);
      expect([await pair.toB.closed, await pair.toA.closed]).toEqual([{}, {}]);
      expect(pair.simulation.warnings).toEqual([]);
    },
  );

  const cases = [
    { on: "onTag", call: "tagSend" },
    { on: "onAm", call: "amSend" },
  ].flatMap((kind) =>
    [60_000, 300_000].flatMap((size) => ["toB", "a"].map((closer) => ({ ...kind, size, closer }))),
  );

  it.each(cases)(
    "a close waits for a slow $on to take messages of $size bytes ($closer closes)",
    async ({ on, call, size, closer }) => {
      const limits = { maxUnexpectedBytes: 64 * KIB, maxAmBacklogBytes: 64 * KIB };
      const pair = await simulatedPair({
        both: { timeouts, limits },
        connect: { errorMode: "none" },
      });
      let handled = 0;
      pair.b[on](1, () => pair.sleep(CLOSE_MS / 2).then(() => handled++));
      const data = pattern(size);
      const sends = Array.from({ length: 16 }, () => pair.toB[call](1, data));
      await pair[closer].close();
      await Promise.all(sends);
      await pair.sleep(16 * CLOSE_MS);
      expect(handled).toBe(16);
      expect([await pair.toB.closed, await pair.toA.closed]).toEqual([{}, {}]);
      expect(pair.simulation.warnings).toEqual([]);
    },
  );
});
