// --against-release: every contestant that runs ucxjs, beside itself on the released build.
import { pathToFileURL } from "node:url";
import { buildRelease } from "../../test/release/build.js";
import type { Comparison, Contestant, RowResult } from "./model.js";
import type { Plan } from "./selection.js";
import { lowerIsBetter } from "./statistics.js";

const releasedName = (name: string) => `${name}@release`;

/** Compiled by tsc, as it was released. */
export function releasedDist(): URL {
  return pathToFileURL(`${buildRelease("tsc")}/dist/`);
}

export function distOf({ released }: Contestant["engine"]): URL {
  return released ? releasedDist() : new URL("../../dist/", import.meta.url);
}

function runsUcxjs({ engine }: Contestant): boolean {
  return engine.kind === "node" ? engine.module === "ucxjs" : engine.ucxjs !== undefined;
}

function bothBuilds(contestant: Contestant): Contestant[] {
  const { name, engine } = contestant;
  return [
    contestant,
    { ...contestant, name: releasedName(name), engine: { ...engine, released: true } },
  ];
}

export function pairWithRelease(plan: Plan): Plan {
  const rows = plan.rows
    // The release has no such lane.
    .filter(({ workload }) => workload.link !== "ipc")
    .map((row) => ({
      ...row,
      contestants: row.contestants
        .filter((each) => runsUcxjs(each) && each.variant?.link !== "ipc")
        .flatMap(bothBuilds),
      targets: [],
    }))
    .filter(({ contestants }) => contestants.length > 0);
  if (rows.length === 0) throw new RangeError("Nothing that --only selects runs ucxjs.");
  return { rows, guards: [] };
}

/** Leaves out a pair of which either build failed. */
export function compareBuilds({ id, unit, standings }: RowResult): Comparison[] {
  const speedRatio = (current: number, released: number) =>
    lowerIsBetter(unit) ? released / current : current / released;
  return standings.flatMap(({ name, median, rounds }) => {
    const released = standings.find((other) => other.name === releasedName(name));
    if (!released) return [];
    return {
      row: id,
      name,
      unit,
      current: median,
      released: released.median,
      ratio: speedRatio(median, released.median),
      roundRatios: rounds.map((figure, round) => speedRatio(figure, released.rounds[round]!)),
    };
  });
}
