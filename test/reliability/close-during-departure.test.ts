import { expect, onTestFinished, test } from "vitest";
import { pattern, text, textOf } from "../support/bytes.js";
import { joinByListener } from "../support/lanes.js";
import { createSimulation } from "../support/simulation/simulation.js";
import { simulatedPair } from "./support.js";

test("a close that starts at any point of a native peer's own close succeeds", async () => {
  for (let delayMs = 0; delayMs < 6; delayMs += 0.5) {
    const simulation = createSimulation(1, { link: { latencyMs: 1 } });
    onTestFinished(simulation.stop);
    const create = () => simulation.createWorker({ extensions: false });
    const [first, second] = await joinByListener(await create(), await create());
    await second.tagSend(1, text("unflushed"));
    expect(textOf((await first.tagRecv(1)).data)).toBe("unflushed");
    await Promise.all([first.close(), simulation.sleep(delayMs).then(() => second.close())]);
    expect(await second.closed).toEqual({});
  }
});

test("a close takes what a native peer announces before our own messages are confirmed", async () => {
  const { a, b, toA, toB, sleep } = await simulatedPair({ both: { extensions: false } });
  const seen = [];
  for (const worker of [a, b]) worker.onTag(1, ({ length }) => (seen.push(length), sleep(3)));
  const sends = [toA, toB, toA, toB].map((endpoint) => endpoint.tagSend(1, pattern(300_000)));
  await Promise.all([a.close(), b.close(), ...sends]);
  expect(seen).toEqual(sends.map(() => 300_000));
});

test("a busy native peer that leaves on reading our last message has confirmed it", async () => {
  const { b, toA, toB } = await simulatedPair({
    both: { extensions: false },
    link: { splitChance: 0 },
    operationsPerSlice: 1,
  });
  const leaving = b.tagRecv(1).then(() => toA.close({ force: true }));
  await Promise.all([toB.tagSend(1, text("last")), leaving, toB.closed]);
  await expect(toB.close()).resolves.toBeUndefined();
});
