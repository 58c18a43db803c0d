// What a program has handed over without waiting for it arrives at a close, or is reported.
import { text as readText } from "node:stream/consumers";
import { expect, test } from "vitest";
import { expectBytes, pattern } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";

const MESSAGES = [1, 2, 3, 4, 5, 6].map((seed) => pattern(300_000, seed));

async function connectWithWarnings(connect, options = {}) {
  const warnings = [];
  const pair = await connect({ ...options, onWarning: (warning) => warnings.push(warning) });
  return { ...pair, warnings };
}

describeLanes("at a close", ({ connect, native }) => {
  test.each(["endpoint", "worker"])(
    "of the %s, a duplex's buffered writes arrive",
    async (what) => {
      const { a, toA, toB, warnings } = await connectWithWarnings(connect);
      const read = readText(toA.duplex());
      const duplex = toB.duplex();
      for (const word of ["one ", "two ", "three"]) duplex.write(word);
      duplex.cork();
      duplex.write(" four");
      await (what === "worker" ? a : toB).close();
      expect(await read).toBe("one two three four");
      expect(warnings).toEqual([]);
    },
  );

  test.each([
    { on: "onTag", call: "tagSend" },
    { on: "onAm", call: "amSend" },
  ])("of the receiver, $on gets what was announced before", async ({ on, call }) => {
    const { b, sleep, toA, toB, warnings } = await connectWithWarnings(connect);
    const sends = MESSAGES.map((data) => toB[call](1, data));
    await toB.flush();
    const received = [];
    b[on](1, async ({ data }) => {
      received.push(data);
      await sleep(3);
    });
    await toA.close();
    await Promise.all(sends);
    MESSAGES.forEach((data, index) => expectBytes(received[index], data));
    expect(warnings).toEqual([]);
  });

  test("of both workers at once, each one's handler gets all of the other's messages", async () => {
    const { a, b, sleep, toA, toB, warnings } = await connectWithWarnings(connect);
    let count = 0;
    for (const worker of new Set([a, b])) worker.onTag(1, () => (count++, sleep(3)));
    await Promise.all([toA.flush(), toB.flush()]);
    const sends = MESSAGES.flatMap((data) => [toA.tagSend(1, data), toB.tagSend(1, data)]);
    // UCX's protocol has no goodbye, so a close cannot know of what the peer has yet to announce.
    if (native) await Promise.all([toA.flush(), toB.flush()]);
    await Promise.all([a.close(), b.close(), ...sends]);
    expect(count).toBe(sends.length);
    expect(warnings).toEqual([]);
  });

  test("a deferred handler that closes without deciding holds the close up only briefly", async () => {
    const { b, toB } = await connectWithWarnings(connect);
    const closed = new Promise((resolve) =>
      b.onAm(1, ({ endpoint }) => resolve(endpoint.close()), { deferred: true }),
    );
    await failure(toB.amSend(1, MESSAGES[0]), "UCS_ERR_CANCELED");
    await closed;
  });

  test("a send that comes too late warns, unless it is awaited", async () => {
    const { sleep, toA, toB, warnings } = await connectWithWarnings(connect);
    await Promise.all([toA.close(), toB.closed]);
    await expect(toB.tagSend(1, pattern(8))).rejects.toThrow("closed");
    await sleep(5);
    expect(warnings).toEqual([]);
    void toB.tagSend(1, pattern(8));
    void toB.amSend(1, pattern(8));
    await sleep(5);
    expect(warnings).toMatchObject([{ message: expect.stringContaining("a send was refused") }]);
  });
});

describeLanes(
  "a send over the peer's limit",
  ({ connect }) => {
    test("warns, unless it is awaited", async () => {
      const limits = { maxMessageBytes: 100 };
      const { sleep, toB, warnings } = await connectWithWarnings(connect, { limits });
      await failure(toB.tagSend(1, pattern(101)), "UCS_ERR_EXCEEDS_LIMIT");
      await sleep(5);
      expect(warnings).toEqual([]);
      void toB.tagSend(1, pattern(101));
      await sleep(5);
      expect(warnings).toMatchObject([{ code: "UCS_ERR_EXCEEDS_LIMIT" }]);
    });
  },
  ({ native }) => !native,
);
