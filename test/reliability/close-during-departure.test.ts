import { expect, onTestFinished, test } from "vitest";
import { text, textOf } from "../support/bytes.js";
import { joinByListener } from "../support/lanes.js";
import { createSimulation } from "../support/simulation/simulation.js";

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
