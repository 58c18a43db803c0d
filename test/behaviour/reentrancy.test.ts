// User code that ucxjs calls may call ucxjs.
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { describe, expect, onTestFinished, test } from "vitest";
import { simulatedPair } from "../reliability/support.js";
import { expectBytes, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes, joinByListener, testWorker } from "../support/lanes.js";
import { collect, failure } from "../support/outcomes.js";

/** Runs `action` inside the subscriber, for the first event that is `wanted`. */
function onFirst(channel, wanted, action) {
  return new Promise((resolve) => {
    let done = false;
    const subscriber = (event) => {
      if (done || !wanted(event)) return;
      done = true;
      resolve(action());
    };
    subscribe(channel, subscriber);
    onTestFinished(() => void unsubscribe(channel, subscriber));
  });
}

const onFirstFrame = (direction, action) =>
  onFirst("ucxjs:frame", (event) => event.direction === direction, action);

/** Each starts a send, and gives the bytes that arrive. */
const TRANSFERS = {
  tagSend: async ({ toA, toB }, data) =>
    (await Promise.all([toB.tagSend(1, data), toA.tagRecv(1)]))[1].data,
  amSend: async ({ b, toB }, data) => {
    const arriving = collect(1, (handler) => b.onAm(1, handler));
    await toB.amSend(1, data, { header: text("header") });
    await toB.flush();
    return (await arriving)[0].data;
  },
  streamSend: async ({ toA, toB }, data) =>
    (await Promise.all([toB.streamSend(data), toA.streamRecv({ length: data.length })]))[1],
};

describeLanes(
  "a ucxjs:frame subscriber",
  ({ connect }) => {
    const cases = Object.keys(TRANSFERS).flatMap((call) =>
      [100, 100_000].map((size) => ({ call, size })),
    );

    test.each(cases)("may send during a $call of $size bytes", async ({ call, size }) => {
      const pair = await connect();
      const inner = onFirstFrame("send", () => pair.toB.tagSend(2, pattern(200, 2)));
      expectBytes(await TRANSFERS[call](pair, pattern(size)), pattern(size));
      await inner;
      expectBytes((await pair.toA.tagRecv(2)).data, pattern(200, 2));
    });

    test("may receive and answer when a frame arrives", async () => {
      const { toA, toB } = await connect();
      const inner = onFirstFrame("receive", () =>
        Promise.all([toA.tagRecv(1), toA.tagSend(2, text("answer")), toA.flush()]),
      );
      await toB.tagSend(1, pattern(100_000));
      expectBytes((await inner)[0].data, pattern(100_000));
      expect(textOf((await toB.tagRecv(2)).data)).toBe("answer");
    });

    test("may close the endpoint, and the message still arrives", async () => {
      const { toA, toB } = await connect();
      const closing = onFirstFrame("send", () => toB.close());
      await Promise.all([toB.tagSend(1, pattern(100)), closing]);
      expect([await toB.closed, await toA.closed]).toEqual([{}, {}]);
      expectBytes((await toA.tagRecv(1)).data, pattern(100));
    });
  },
  // Simulated workers publish to no channel.
  (lane) => !lane.world && !lane.name.includes("by address"),
);

describe("a ucxjs:endpoint subscriber", () => {
  test("may send when an endpoint is ready, behind what had queued", async () => {
    const [a, b] = [await testWorker(), await testWorker()];
    const toB = await a.connect({ address: await b.getAddress() });
    const inner = onFirst(
      "ucxjs:endpoint",
      ({ type, peer }) => type === "ready" && peer === toB.name,
      () => Promise.all([toB.tagSend(1, text("second")), toB.close()]),
    );
    await Promise.all([toB.tagSend(1, text("first")), inner]);
    for (const word of ["first", "second"]) expect(textOf((await b.tagRecv(1)).data)).toBe(word);
  });

  test("may close the worker when an endpoint has closed", async () => {
    const [a, b] = [await testWorker(), await testWorker()];
    const [[first], [second, fromSecond]] = [
      await joinByListener(a, b),
      await joinByListener(a, b),
    ];
    const closing = onFirst(
      "ucxjs:endpoint",
      ({ type }) => type === "closed",
      () => Promise.all([second.tagSend(1, text("last")), a.close()]),
    );
    await Promise.all([first.close({ force: true }), closing]);
    expect(textOf((await fromSecond.tagRecv(1)).data)).toBe("last");
    expect(a.stats()).toMatchObject({ endpoints: 0, pending: [] });
  });
});

describe("onWarning", () => {
  test("may send and close when a message is skipped", async () => {
    const inner = [];
    const onWarning = () => inner.push(toA.tagSend(2, text("too long")), toA.close());
    const { b, toA, toB, sleep } = await simulatedPair({
      both: { extensions: false },
      b: { limits: { maxMessageBytes: 1000 }, onWarning },
    });
    b.onAm(1, () => undefined);
    await toB.amSend(1, pattern(2000));
    await sleep(10);
    expect(await Promise.all(inner)).toHaveLength(2);
    expect(textOf((await toB.tagRecv(2)).data)).toBe("too long");
  });

  test("may close the worker by force when a send is dropped", async () => {
    const inner = [];
    const onWarning = () => inner.push(a.close({ force: true }));
    const limits = { maxUnexpectedBytes: 1000 };
    const { a, toA, toB } = await simulatedPair({ a: { onWarning }, b: { limits } });
    const sending = toB.tagSend(1, pattern(300_000));
    await toA.close();
    await toB.closed;
    await failure(sending, "UCS_ERR_CONNECTION_RESET");
    expect(await Promise.all(inner)).toHaveLength(1);
    expect(a.stats()).toMatchObject({ endpoints: 0, pending: [] });
  });
});

describe.each([false, true])("while a value is encoded (richTypes: %s)", (richTypes) => {
  const HOOKS = {
    toJSON: (action) =>
      new (class {
        toJSON() {
          action();
          return { field: 1 };
        }
      })(),
    getter: (action) => ({
      get field() {
        action();
        return 1;
      },
    }),
  };
  const around = (middle) => ({ before: "b".repeat(100), middle, after: [1, 2, 3] });

  const cases = Object.keys(HOOKS).flatMap((hook) =>
    [false, true].map((innerRich) => ({ hook, innerRich })),
  );
  test.each(cases)(
    "a $hook's tagSendObject (richTypes: $innerRich) and the value both arrive whole",
    async ({ hook, innerRich }) => {
      const { toA, toB } = await simulatedPair();
      let inner;
      const send = () => toB.tagSendObject(2, { inner: "i".repeat(50) }, { richTypes: innerRich });
      const middle = HOOKS[hook](() => (inner ??= Promise.allSettled([send()])));
      await toB.tagSendObject(1, around(middle), { richTypes });
      expect((await toA.tagRecvObject(1, { richTypes })).value).toEqual(around({ field: 1 }));
      expect(await inner).toMatchObject([{ status: "fulfilled" }]);
      const { value } = await toA.tagRecvObject(2, { richTypes: innerRich });
      expect(value).toEqual({ inner: "i".repeat(50) });
    },
  );
});
