// The growth table: what ten times as many of a call cost.
import { MeasuredProcess } from "./harness/measured-process.js";
import type { Guard, Reading } from "./harness/model.js";
import { PILES } from "./measured/guards/piles.js";

const COUNT = 10_000;
const ENDINGS = { alone: "Alone", flush: "With flush", abort: "With abort", close: "With close" };
const MOST_GROWTH = 15;
const MOST_STALL_MS = 50;
/** Or the small pile would die young and cost the collector nothing, which is no fault of the large. */
const SMALL_NURSERY = "--max-semi-space-size=1";

function growthOf(pile: string): Guard {
  return {
    id: `guard-growth-${pile.replace(/\W+/g, "-")}`,
    title: pile,
    async read({ nodeFlags }) {
      const measured = new MeasuredProcess("guards/growth", [SMALL_NURSERY, ...nodeFlags]);
      const readings: Reading[] = [];
      for (const [ending, column] of Object.entries(ENDINGS)) {
        type Seen = { growth: number; stallMs: number };
        const seen = await measured.call<Seen>("measure", { pile, ending, count: COUNT });
        readings.push(
          {
            column,
            what: "growth of CPU time",
            value: seen.growth,
            unit: "×",
            atMost: MOST_GROWTH,
          },
          { column, what: "longest stall", value: seen.stallMs, unit: "ms", atMost: MOST_STALL_MS },
        );
      }
      await measured.stop();
      return readings;
    },
  };
}

export const GROWTH_GUARDS: readonly Guard[] = Object.keys(PILES).map(growthOf);
