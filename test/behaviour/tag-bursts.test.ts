// What a handler may do in the middle of many small messages that arrived in one read.
import { expect, test } from "vitest";
import { describeLanes } from "../support/lanes.js";
import { collect } from "../support/outcomes.js";

const COUNT = 200;
/** Well inside a batch. */
const TURNING_POINT = 150;
const indexes = (from, to) => Array.from({ length: to - from }, (_, index) => from + index);

function sendBurst(endpoint, tagOf: (index) => number = () => 1) {
  const sends = indexes(0, COUNT).map((index) =>
    endpoint.tagSend(tagOf(index), new Uint8Array(1 + (index % 60)).fill(index)),
  );
  return Promise.all(sends);
}

describeLanes("a burst for a tag handler", ({ connect }) => {
  test("arrives whole, each message with its own tag and bytes", async () => {
    const { b, toB } = await connect();
    const tagOf = (index) => [1, 2, 2 ** 32 + 2][Math.floor(index / 7) % 3];
    const messages = collect(COUNT, (push) => b.onTag(0, push, { mask: 0 }));
    await sendBurst(toB, tagOf);
    expect((await messages).map(({ tag, data }) => [Number(tag), [...data]])).toEqual(
      indexes(0, COUNT).map((index) => [tagOf(index), Array(1 + (index % 60)).fill(index)]),
    );
  });

  test("goes to the next handler from where the first one stops", async () => {
    const { b, toB } = await connect();
    const first = [];
    const stop = b.onTag(1, ({ data }) => first.push(data[0]) === TURNING_POINT && stop());
    const second = collect(COUNT - TURNING_POINT, (push) => b.onTag(1, push));
    await sendBurst(toB);
    expect((await second).map(({ data }) => data[0])).toEqual(indexes(TURNING_POINT, COUNT));
    expect(first).toEqual(indexes(0, TURNING_POINT));
  });

  test("ends where the handler closes its worker by force", async () => {
    const { b, toB, sleep } = await connect();
    const seen = [];
    const closed = new Promise((resolve) =>
      b.onTag(1, ({ data }) => {
        if (seen.push(data[0]) === TURNING_POINT) resolve(b.close({ force: true }));
      }),
    );
    await Promise.allSettled([sendBurst(toB), closed]);
    await sleep(10);
    expect(seen).toEqual(indexes(0, TURNING_POINT));
  });

  test("is confirmed to a flush, and gives its credit back", async () => {
    const { b, toB } = await connect({ limits: { maxUnexpectedMessages: COUNT } });
    let handled = 0;
    b.onTag(1, () => void handled++);
    for (let round = 0; round < 10; round++) await sendBurst(toB);
    await toB.flush();
    expect(handled).toBe(10 * COUNT);
  });
});
