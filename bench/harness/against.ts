// --against: every contestant that runs ucxjs, beside itself on the build of a commit.
import type { Comparison, Contestant, RowResult } from "./model.js";
import type { Plan } from "./selection.js";
import { lowerIsBetter } from "./statistics.js";

export const shortHash = (commit: string) => commit.slice(0, 7);
const nameAt = (name: string, commit: string) => `${name}@${shortHash(commit)}`;

function runsUcxjs({ engine }: Contestant): boolean {
  return engine.kind === "node" ? engine.module.startsWith("ucxjs") : engine.ucxjs !== undefined;
}

export function pairWithCommit(plan: Plan, commit: string): Plan {
  const bothBuilds = (each: Contestant): Contestant[] => [
    each,
    { ...each, name: nameAt(each.name, commit), engine: { ...each.engine, commit } },
  ];
  const rows = plan.rows
    .map((row) => ({
      ...row,
      contestants: row.contestants.filter(runsUcxjs).flatMap(bothBuilds),
      targets: [],
    }))
    .filter(({ contestants }) => contestants.length > 0);
  if (rows.length === 0) throw new RangeError("Nothing that --only selects runs ucxjs.");
  return { rows, guards: [] };
}

/** Leaves out a pair of which either build failed. */
export function compareBuilds({ id, unit, standings }: RowResult, commit: string): Comparison[] {
  const speedRatio = (current: number, atCommit: number) =>
    lowerIsBetter(unit) ? atCommit / current : current / atCommit;
  return standings.flatMap(({ name, median, rounds }) => {
    const twin = standings.find((other) => other.name === nameAt(name, commit));
    if (!twin) return [];
    return {
      row: id,
      name,
      unit,
      current: median,
      atCommit: twin.median,
      ratio: speedRatio(median, twin.median),
      roundRatios: rounds.map((figure, round) => speedRatio(figure, twin.rounds[round]!)),
    };
  });
}
