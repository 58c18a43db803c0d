// Work in proportion to what waits has to leave the event loop its turns.
import { describe, expect, it } from "vitest";
import { pattern } from "../support/bytes.js";
import { simulatedPair } from "./support.js";

const MANY = 5000;

/** A pair whose budget for a turn is one step. */
async function hurriedPair() {
  const pair = await simulatedPair({ operationsPerSlice: 1 });
  const turnsUntil = async (done: () => boolean) => {
    let turns = 0;
    for (; !done(); turns++) await pair.simulation.threadOf(pair.b).nextTurn();
    return turns;
  };
  return { ...pair, turnsUntil };
}

it("wakes the many that wait for one write over several turns, each once", async () => {
  const { b, toB, sleep, turnsUntil } = await hurriedPair();
  const region = b.mapMemory(new Uint8Array(8));
  let woken = 0;
  const wake = () => {
    woken++;
    void region.changed().then(wake, () => {});
  };
  const first = region.changed();
  for (let count = 0; count < MANY; count++) void region.changed().then(wake);

  void toB.remoteMemory(region).put(0, pattern(8));
  await first;
  expect(await turnsUntil(() => woken >= MANY)).toBeGreaterThan(10);
  await sleep(100);
  expect(woken).toBe(MANY);
});

describe("a tag handler whose messages wait behind many others", () => {
  const WANTED = 0;

  async function crowded() {
    const pair = await hurriedPair();
    const send = (tag: number, byte: number) => pair.toB.tagSend(tag, Uint8Array.of(byte));
    for (let tag = 1; tag <= MANY; tag++) void send(tag, 0);
    await Promise.all([send(WANTED, 1), pair.toB.flush()]);
    return { ...pair, send, handled: [] as number[] };
  }

  it("looks for them over several turns", async () => {
    const { b, handled, turnsUntil } = await crowded();
    b.onTag(WANTED, ({ data }) => handled.push(data[0]!));
    expect(await turnsUntil(() => handled.length > 0)).toBeGreaterThan(10);
  });

  it("gets them before those that come meanwhile, and ahead of a later receive", async () => {
    const { b, send, sleep, handled, simulation } = await crowded();
    simulation.threadOf(b).freeze();
    void send(WANTED, 2);
    await sleep(10);
    simulation.threadOf(b).thaw();
    b.onTag(WANTED, ({ data }) => handled.push(data[0]!));
    await sleep(0);
    void b.tagRecv(WANTED);
    await sleep(100);
    expect(handled).toEqual([1, 2]);
  });

  it("leaves them to a later receive if it is stopped meanwhile", async () => {
    const { b, handled } = await crowded();
    const stop = b.onTag(WANTED, ({ data }) => handled.push(data[0]!));
    const later = b.tagRecv(WANTED);
    stop();
    expect([...(await later).data]).toEqual([1]);
    expect(handled).toEqual([]);
  });

  it("looks for the next over several turns too, when the first was at hand", async () => {
    const { b, toB, turnsUntil } = await hurriedPair();
    for (let tag = 0; tag <= MANY; tag++) void toB.tagSend(tag % MANY, pattern(1));
    await toB.flush();
    let handled = 0;
    b.onTag(WANTED, () => handled++);
    expect(await turnsUntil(() => handled === 2)).toBeGreaterThan(10);
  });

  it("finds them while handlers with many other masks are looking too", async () => {
    const { b, sleep, handled } = await crowded();
    b.onTag(WANTED, ({ data }) => handled.push(data[0]!));
    for (let bit = 20n; bit < 60n; bit++) b.onTag(1n << bit, () => {}, { mask: 1n << bit });
    await sleep(100);
    expect(handled).toEqual([1]);
  });
});

describe("announced messages whose endpoint is ending over several turns", () => {
  async function ending() {
    const pair = await hurriedPair();
    const announce = { protocol: "rendezvous" } as const;
    for (let tag = 0; tag < MANY; tag++)
      pair.toB.tagSend(tag, pattern(8), announce).catch(() => {});
    await pair.sleep(100);
    void pair.toA.close({ force: true });
    return pair;
  }

  it("fail a receive that matches one meanwhile", async () => {
    const { b, sleep } = await ending();
    let outcome;
    b.tagRecv(MANY - 1).catch((error) => (outcome = error.code));
    await sleep(100);
    expect(outcome).toBe("UCS_ERR_CANCELED");
  });

  it("fail the receive of one that is claimed meanwhile", async () => {
    const { b, sleep } = await ending();
    let outcome;
    b.tagProbe(MANY - 1, { claim: true })!
      .receive()
      .catch((error) => (outcome = error.code));
    await sleep(100);
    expect(outcome).toBe("UCS_ERR_CANCELED");
  });
});
