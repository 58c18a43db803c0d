// A caller that leaves while its calls wait at the server. Which of them run must not depend on the server's speed.
import { describe, expect, test } from "vitest";
import { ignore } from "../../src/base/errors.js";
import { aborted, describeCalls, upTo } from "./support.js";

const CALLS = 40;

/** Notes the call, and outlasts the thread's time slice so that the next one has to wait. */
function work(ran, index) {
  ran.push(index);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
}

async function callAndLeave({ client, toB }, force) {
  for (const index of upTo(CALLS)) client.call("log", index).catch(ignore);
  await toB.flush();
  await toB.close({ force });
}

describeCalls("a caller that flushes and leaves", ({ start }) => {
  describe.each([
    ["a close", false],
    ["force", true],
  ])("by %s", (_, force) => {
    test.each([
      ["plain", (ran) => (index) => work(ran, index)],
      ["async", (ran) => async (index) => work(ran, index)],
      ["failing", (ran) => (index) => (work(ran, index), Promise.reject(new Error("failed")))],
    ])("has all its calls started by a %s handler, before the end shows", async (_, handler) => {
      const [ran, warnings] = [[], []];
      const options = { onWarning: (warning) => warnings.push(warning), onError: ignore };
      const pair = await start({ log: handler(ran) }, {}, options);
      await callAndLeave(pair, force);
      await pair.toA.closed;
      expect(ran).toEqual(upTo(CALLS));
      expect(warnings).toEqual([]);
    });

    test("has its running calls aborted, and those that wait for a place dropped", async () => {
      const [ran, signals] = [[], []];
      const log = (index, { signal }) => (work(ran, index), signals.push(signal), aborted(signal));
      const pair = await start({ log }, { maxConcurrentCalls: 20 });
      await callAndLeave(pair, force);
      await pair.toA.closed;
      await Promise.all(signals.map(aborted));
      expect(ran).toEqual(upTo(20));
    });
  });

  test("is no cause for a warning when the server closes meanwhile", async () => {
    const [ran, warnings] = [[], []];
    let closed;
    const log = (index) => {
      work(ran, index);
      if (pair.toA.peer.ended) closed ??= pair.server.close();
    };
    const pair = await start({ log }, {}, { onWarning: (warning) => warnings.push(warning) });
    await callAndLeave(pair, true);
    await pair.toA.closed;
    await (closed ?? pair.server.close());
    expect([ran, warnings]).toEqual([upTo(CALLS), []]);
  });

  test.each(["server", "toA", "b"])("has no more started once %s closes by force", async (what) => {
    const ran = [];
    let closed;
    const log = (index) => {
      work(ran, index);
      if (index === CALLS / 2) closed = pair[what].close({ force: true });
    };
    const pair = await start({ log }, {}, { onWarning: ignore });
    await callAndLeave(pair, true).catch(ignore);
    await pair.toA.closed;
    await closed;
    expect(ran.length).toBeGreaterThan(CALLS / 2);
    expect(ran.length).toBeLessThan(CALLS);
  });
});
