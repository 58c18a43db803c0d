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

  test("finds no gap passed over in the messages of a sender that has failed", async () => {
    const warnings = [];
    const { b, toB, toA, announced, until } = await connect({
      onWarning: (warning) => warnings.push(warning),
    });
    for (const send of ["tagSend", "amSend"])
      for (const data of [text("one"), LONG[0], text("three"), LONG[1]]) void toB[send](1, data);
    await announced();
    await toB.close({ force: true });
    await toA.closed;
    expect(textOf((await b.tagRecv(1)).data)).toBe("one");
    await failure(b.tagRecv(1), "UCS_ERR_CONNECTION_RESET");
    expect(textOf((await b.tagRecv(1)).data)).toBe("three");
    expect(b.tagProbe(1)).toBeUndefined();
    await collect(2, (handler) => b.onAm(1, handler));
    await until(() => warnings.length > 0);
    expect(warnings).toMatchObject([{ code: "UCS_ERR_CONNECTION_RESET" }]);
    expect(b.stats().retainedBytes).toBe(0);
  });

  test("ends a loop over a failed sender at its first gap, and warns a handler once", async () => {
    const warnings = [];
    const { b, toB, toA, announced } = await connect({
      onWarning: ({ message }) => warnings.push(message),
    });
    const messages = [text("one"), LONG[0], text("three"), LONG[1], text("five")];
    for (const tag of [1, 2]) for (const data of messages) void toB.tagSend(tag, data);
    await announced();
    await toB.close({ force: true });
    await toA.closed;
    const loop = toA.tagMessages(1);
    expect(textOf((await loop.next()).value.data)).toBe("one");
    await failure(loop.next(), "UCS_ERR_CONNECTION_RESET");
    expect(warnings).toEqual([]);
    await collect(3, (handler) => b.onTag(2, handler));
    expect(warnings).toEqual([expect.stringContaining("cut short are lost")]);
  });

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

describeLanes("a duplex beside the endpoint's own calls", ({ connect }) => {
  const CHUNKS = [1, 2, 3, 4, 5].map((seed) => pattern(20_000, seed));
  const ALL = Buffer.concat(CHUNKS);

  test.each(["toB", "a"])("has its buffered writes covered by %s.flush()", async (flusher) => {
    const pair = await connect();
    const duplex = pair.toB.duplex();
    for (const chunk of CHUNKS) duplex.write(chunk);
    await pair[flusher].flush();
    expect(pair.toA.stats().streamBacklogBytes).toBe(ALL.length);
    duplex.destroy();
  });

  test("keeps its writes in order with streamSend", async () => {
    const { toB, toA } = await connect();
    const duplex = toB.duplex();
    for (const chunk of [...CHUNKS, ...CHUNKS]) {
      if (chunk === CHUNKS[3]) void toB.streamSend(chunk);
      else duplex.write(chunk);
    }
    expectBytes(await toA.streamRecv({ length: 2 * ALL.length }), Buffer.concat([ALL, ALL]));
    duplex.destroy();
  });

  test.each([0, 1, 5])(
    "gives back what it has read ahead, %i turns after a read",
    async (turns) => {
      const { toB, toA, sleep } = await connect();
      const duplex = toA.duplex();
      for (const chunk of CHUNKS) await toB.streamSend(chunk).then(() => toB.flush());
      await once(duplex, "readable");
      const head = duplex.read(99_000);
      await toB.streamSend(ALL).then(() => toB.flush());
      const more = duplex.read(10);
      for (let left = turns; left > 0; left--) await sleep(1);
      duplex.destroy();
      const rest = await toA.streamRecv({ length: 2 * ALL.length - 99_010 });
      expectBytes(Buffer.concat([head, more, rest]), Buffer.concat([ALL, ALL]));
    },
  );
});

test("a sender's close resolves although its receiver is busy with the message for long", async () => {
  const { simulation, sleep, a, b, toB } = await simulatedPair();
  await sleep(100);
  await toB.tagSend(1, text("work"));
  await b.tagRecv(1);
  simulation.threadOf(b).freeze();
  await expect(a.close()).resolves.toBeUndefined();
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
