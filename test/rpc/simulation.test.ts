import { expect, it } from "vitest";
import { runCallScenario } from "./scenario.js";

it.each([0, 100])("calls keep every promise under faults, 100 seeds from %i", async (first) => {
  for (let seed = first; seed < first + 100; seed++)
    expect(
      await runCallScenario(seed),
      `replay with: npm run soak -- --calls --seed ${seed}`,
    ).toEqual([]);
});
