// The growth table: what ten times as many of a call cost.
import { MeasuredProcess } from "./harness/measured-process.js";
import type { Guard, Reading } from "./harness/model.js";
import { PILES } from "./measured/guards/piles.js";

/** In the large run. The small one has a tenth of the calls and of the peers. */
const COUNT = 100_000;
const ENDINGS = { alone: "Alone", flush: "With flush", abort: "With abort", close: "With close" };
const CROWD_ENDINGS = {
  abort: "With abort",
  close: "With close",
  force: "With force",
  loss: "With loss",
};
const MOST_GROWTH = 15;
const MOST_STALL_MS = 50;
/** Or the small pile would die young and cost the collector nothing, which is no fault of the large. */
const SMALL_NURSERY = "--max-semi-space-size=1";

interface Cost {
  readonly cpuSeconds: number;
  readonly stallMs: number;
}

/** The first large run is also the compiler's. Of the three the best counts, since noise only adds. */
async function compareSizes(measured: MeasuredProcess, setup: object) {
  const [many, few]: [Cost[], Cost[]] = [[], []];
  for (const share of [1, 0.1, 0.1, 1, 0.1, 0.1, 1])
    (share === 1 ? many : few).push(await measured.call<Cost>("run", { ...setup, share }));
  const least = (key: keyof Cost) => Math.min(...many.map((cost) => cost[key]));
  const fewSeconds = few.reduce((sum, cost) => sum + cost.cpuSeconds, 0) / few.length;
  return { growth: least("cpuSeconds") / fewSeconds, stallMs: least("stallMs") };
}

function growthOf(title: string, module: string, endings: object, setup: object): Guard {
  return {
    id: `guard-growth-${title.replace(/\W+/g, "-")}`,
    title,
    async read({ nodeFlags }) {
      const measured = new MeasuredProcess(`guards/${module}`, [SMALL_NURSERY, ...nodeFlags]);
      const readings: Reading[] = [];
      for (const [ending, column] of Object.entries(endings) as [string, string][]) {
        const seen = await compareSizes(measured, { ...setup, ending });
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

function crowdOf(title: string, work: string, peers: number, count: number): Guard {
  const { abort, ...withoutAbort } = CROWD_ENDINGS;
  const endings = count > 0 ? { abort, ...withoutAbort } : withoutAbort;
  return growthOf(title, "crowd", endings, { work, peers, count });
}

export const GROWTH_GUARDS: readonly Guard[] = [
  ...Object.keys(PILES).map((pile) => growthOf(pile, "growth", ENDINGS, { pile, count: COUNT })),
  ...["tagRecv", "handler"].flatMap((work) => [
    crowdOf(`${work}, over 1 peer`, work, 1, COUNT),
    crowdOf(`${work}, over 1,000 peers`, work, 1000, COUNT),
  ]),
  crowdOf("10,000 endpoints", "tagRecv", 10_000, 0),
];
