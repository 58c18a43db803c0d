// worker.close() delivers what the peer takes, however slowly, and more than the peer has room for.
import { expect, test } from "vitest";
import { expectBytes, KIB, pattern } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";

const MESSAGES = [1, 2, 3, 4, 5, 6].map((seed) => pattern(300_000, seed));
/** The messages add up to several times these. */
const SMALL_LIMITS = { maxUnexpectedBytes: 512 * KIB, maxAmBacklogBytes: 512 * KIB };

const HANDLERS = [
  { on: "onTag", call: "tagSend" },
  { on: "onAm", call: "amSend" },
];

describeLanes(
  "a sender's worker.close()",
  ({ connect, native }) => {
    async function setUp(limits = {}) {
      const warnings = [];
      const onWarning = (warning) => warnings.push(warning);
      const pair = await connect({ limits, timeouts: { closeMs: Infinity }, onWarning });
      const received = [];
      const sendAll = (call) => MESSAGES.map((data) => pair.toB[call](1, data));
      const closeAndExpectAll = async (sends) => {
        await pair.a.close();
        await Promise.all(sends);
        expect([await pair.toB.closed, await pair.toA.closed]).toEqual([{}, {}]);
        await pair.until(() => received.length === MESSAGES.length);
        MESSAGES.forEach((data, index) => expectBytes(received[index], data));
        expect(warnings).toEqual([]);
      };
      return { ...pair, received, sendAll, closeAndExpectAll };
    }

    test.each(HANDLERS)("delivers what $on has matched", async ({ on, call }) => {
      const { b, received, sendAll, closeAndExpectAll } = await setUp();
      b[on](1, ({ data }) => void received.push(data));
      await closeAndExpectAll(sendAll(call));
    });

    test.each(HANDLERS)("delivers to a slow asynchronous $on", async ({ on, call }) => {
      // UCX's protocol cannot report a match without fetching, so there it all has to fit.
      const limits = native ? {} : SMALL_LIMITS;
      const { b, sleep, received, sendAll, closeAndExpectAll } = await setUp(limits);
      b[on](1, async ({ data }) => {
        received.push(data);
        await sleep(5);
      });
      await closeAndExpectAll(sendAll(call));
    });

    if (native) return;

    test("delivers to a deferred handler that receives later", async () => {
      const { b, sleep, received, sendAll, closeAndExpectAll } = await setUp(SMALL_LIMITS);
      let turn = Promise.resolve();
      const handler = (message) =>
        (turn = turn.then(async () => {
          await sleep(3);
          received.push((await message.receive()).data);
        }));
      b.onAm(1, handler, { deferred: true });
      await closeAndExpectAll(sendAll("amSend"));
    });

    test("delivers what a probe has claimed", async () => {
      const { b, announced, sleep, received, sendAll, closeAndExpectAll } =
        await setUp(SMALL_LIMITS);
      const sends = sendAll("tagSend");
      await announced();
      const claimed = MESSAGES.map(() => b.tagProbe(1, { claim: true }));
      const receiveLater = async () => {
        await sleep(20);
        for (const message of claimed) received.push((await message.receive()).data);
      };
      await Promise.all([closeAndExpectAll(sends), receiveLater()]);
    });

    test.each(["b", "toA"])("delivers to a slow tagMessages loop on %s", async (receiver) => {
      const pair = await setUp(SMALL_LIMITS);
      const loop = async () => {
        for await (const { data } of pair[receiver].tagMessages(1)) {
          if (pair.received.push(data) === MESSAGES.length) return;
          await pair.sleep(3);
        }
      };
      await Promise.all([loop(), pair.closeAndExpectAll(pair.sendAll("tagSend"))]);
    });

    test("delivers what is matched from behind a message without room, and then rejects", async () => {
      const { a, b, toB } = await connect({ limits: SMALL_LIMITS, timeouts: { closeMs: 1000 } });
      const received = [];
      b.onTag(1, ({ data }) => void received.push(data));
      const unmatched = toB.tagSend(2, pattern(600_000));
      const sends = MESSAGES.map((data) => toB.tagSend(1, data));
      await expect(a.close()).rejects.toThrow(/tagSend was waiting for a matching receive/);
      await Promise.all(sends);
      await expect(unmatched).rejects.toMatchObject({ code: "UCS_ERR_TIMED_OUT" });
      expect(received).toHaveLength(MESSAGES.length);
    });
  },
  // Megabytes take too long through tiny rings.
  (lane) => !lane.oneWorker && !lane.options?.shm,
);
