// By address, a native peer's endpoint can go on sending after ours to it has closed.
import { describe, expect, it } from "vitest";
import { joinByAddress } from "../support/joining.js";
import { simulate } from "./support.js";

const EACH = 200;
const ALL = Array.from({ length: 2 * EACH }, (_, index) => index);

const numberOf = (data: Uint8Array) => Buffer.from(data).readUInt16LE();

describe("tag messages from before and after our close of their endpoint", () => {
  async function closedHalfway() {
    const simulation = simulate({ operationsPerSlice: 1 });
    const options = { transports: ["tcp"] as const, extensions: false };
    const [a, b] = [await simulation.createWorker(options), await simulation.createWorker(options)];
    const [toB, toA] = await joinByAddress(a, b, { errorMode: "none" });
    const send = (numbers: number[]) =>
      Promise.all([
        ...numbers.map((number) => toB.tagSend(1, Uint16Array.of(number))),
        toB.flush(),
      ]);
    await send(ALL.slice(0, EACH));
    await toA.close();
    return { b, toA, sleep: simulation.sleep, sendRest: () => send(ALL.slice(EACH)) };
  }

  it("reach a handler in order", async () => {
    const { b, sleep, sendRest } = await closedHalfway();
    await sendRest();
    const handled: number[] = [];
    b.onTag(1, ({ data }) => handled.push(numberOf(data)));
    await sleep(100);
    expect(handled).toEqual(ALL);
  });

  it("reach a handler before the worker has closed", async () => {
    const { b, sendRest } = await closedHalfway();
    await sendRest();
    const handled: number[] = [];
    b.onTag(1, ({ data }) => handled.push(numberOf(data)));
    await b.close();
    expect(handled).toEqual(ALL);
  });

  it("are the closed endpoint's only if they came before the close", async () => {
    const { b, toA, sleep, sendRest } = await closedHalfway();
    await sendRest();
    const [own, others]: number[][] = [[], []];
    toA.onTag(1, ({ data }) => own.push(numberOf(data)));
    await sleep(100);
    expect(toA.tagProbe(1)).toBeUndefined();
    b.onTag(1, ({ data }) => others.push(numberOf(data)));
    await sleep(100);
    expect([own, others]).toEqual([ALL.slice(0, EACH), ALL.slice(EACH)]);
  });

  it("reach a loop in order", async () => {
    const { b, sendRest } = await closedHalfway();
    const sent = sendRest();
    const yielded: number[] = [];
    for await (const { data } of b.tagMessages(1))
      if (yielded.push(numberOf(data)) === ALL.length) break;
    await sent;
    expect(yielded).toEqual(ALL);
  });
});
