import { expect, it } from "vitest";
import { runScenario } from "./model/scenario.js";

const BATCH = 100;
const BATCHES = 4;

it.each(Array.from({ length: BATCHES }, (_, index) => [index * BATCH, (index + 1) * BATCH - 1]))(
  "keeps every promise under random calls and faults, seeds %i to %i",
  async (first, last) => {
    for (let seed = first; seed <= last; seed++)
      expect(await runScenario(seed), `replay with: npm run soak -- --seed ${seed}`).toEqual([]);
  },
);
