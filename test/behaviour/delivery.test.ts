// A flush or a close that resolves has delivered, and one that has not says so.
import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { PROTOCOLS, simulatedPair } from "../reliability/support.js";
import { expectBytes, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { collect, failure, track } from "../support/outcomes.js";

const LONG = [1, 2, 3].map((seed) => pattern(270_000, seed));

describeLanes(
  "long messages that nothing has matched",
  ({ connect }) => {
    const ENDS = {
      "flush() and a forced close": async ({ a, toB }) => {
        await toB.flush();
        await a.close({ force: true });
      },
      "worker.flush() and a forced close": async ({ a }) => {
        await a.flush();
        await a.close({ force: true });
      },
      "close()": ({ toB }) => toB.close(),
      "worker.close()": ({ a }) => a.close(),
      "the receiver's close()": ({ toA }) => toA.close(),
    };

    test.each(Object.keys(ENDS))("are all there after %s", async (end) => {
      const pair = await connect();
      const sends = LONG.flatMap((data) => [pair.toB.tagSend(1, data), pair.toB.amSend(1, data)]);
      await ENDS[end](pair);
      await Promise.all([...sends, pair.toA.closed]);
      for (const data of LONG) expectBytes((await pair.b.tagRecv(1)).data, data);
      const active = await collect(LONG.length, (handler) => pair.b.onAm(1, handler));
      LONG.forEach((data, index) => expectBytes(active[index].data, data));
    });

    test("stay within the receiver's limit, and the flush waits for room", async () => {
      const { b, toB, until } = await connect({ limits: { maxUnexpectedBytes: 600_000 } });
      for (const data of LONG) void toB.tagSend(1, data);
      const flushing = track(toB.flush());
      await until(() => b.stats().unexpectedBytes === 540_000);
      expect(flushing.settled).toBe(false);
      expectBytes((await b.tagRecv(1)).data, LONG[0]);
      await flushing.promise;
      expect(b.stats().unexpectedBytes).toBe(540_000);
    });
  },
  (lane) => !lane.native && !lane.oneWorker,
);

describeLanes("a close of the receiver", ({ connect, oneWorker }) => {
  async function loopOverHundred(receiver, options) {
    const pair = await connect();
    for (let count = 0; count < 100; count++) void pair.toB.tagSend(1, text(`${count}`));
    await pair.toB.flush();
    const seen = [];
    const loop = async () => {
      for await (const { data } of pair[receiver].tagMessages(1))
        if (seen.push(Number(textOf(data))) === 3) await pair.b.close(options);
    };
    return { seen, looping: loop() };
  }

  test.each(["b", "toA"])("lets a loop on %s have all that has arrived", async (receiver) => {
    const { seen, looping } = await loopOverHundred(receiver);
    await looping;
    expect(seen).toEqual(Array.from({ length: 100 }, (_, count) => count));
  });

  test.each(["b", "toA"])(
    "by force makes a loop on %s throw if it cuts it short",
    async (receiver) => {
      const { looping } = await loopOverHundred(receiver, { force: true });
      await failure(looping, "UCS_ERR_CANCELED");
    },
  );

  if (oneWorker) return;

  test("by force is no loss to a sender that has had an answer", async () => {
    const { a, toB, toA } = await connect();
    await toB.tagSend(1, text("question"));
    await toA.tagRecv(1);
    await toA.tagSend(2, text("answer"));
    await toB.tagRecv(2);
    await toA.close({ force: true });
    await toB.closed;
    await expect(toB.close()).resolves.toBeUndefined();
    await expect(a.close()).resolves.toBeUndefined();
  });

  test("by force is an error of a duplex", async () => {
    const { toB, toA } = await connect();
    const failing = once(toB.duplex().resume(), "error");
    await toA.close({ force: true });
    expect(await failing).toMatchObject([{ code: "UCS_ERR_CONNECTION_RESET" }]);
  });
});

describe.each(PROTOCOLS)("after a peer has died with sends unread, in $name", ({ extensions }) => {
  async function afterTheCrash() {
    const pair = await simulatedPair({ both: { extensions } });
    pair.simulation.threadOf(pair.b).freeze();
    for (let count = 0; count < 100; count++) await pair.toB.tagSend(1, pattern(100));
    for (const link of pair.simulation.network.links) link.reset();
    await pair.sleep(5000);
    expect(pair.toB.state).toBe("closed");
    return pair;
  }

  test.each(["toB", "a"])("%s.close() rejects, and only once", async (closer) => {
    const pair = await afterTheCrash();
    await failure(pair[closer].close(), "UCS_ERR_CONNECTION_RESET");
    await expect(pair.a.close()).resolves.toBeUndefined();
  });

  test("a close that nobody waits for warns", async () => {
    const { toB, simulation, sleep } = await afterTheCrash();
    void toB.close();
    await sleep(10);
    expect(simulation.warnings).toMatchObject([{ code: "UCS_ERR_CONNECTION_RESET" }]);
  });

  test("a forced close resolves", async () => {
    const { a } = await afterTheCrash();
    await expect(a.close({ force: true })).resolves.toBeUndefined();
  });
});
