import { expect, it } from "vitest";
import { GUARDS } from "../../bench/guards.js";
import { compareBuilds, pairWithCommit } from "../../bench/harness/against.js";
import type { Unit } from "../../bench/harness/model.js";
import { select } from "../../bench/harness/selection.js";
import { summarize } from "../../bench/harness/statistics.js";
import { parseOptions } from "../../bench/options.js";
import { againstTable } from "../../bench/report/tables.js";
import { ROWS } from "../../bench/rows.js";

const COMMIT = "abcdef0123456789";
const paired = (...words: string[]) =>
  pairWithCommit(select({ rows: ROWS, guards: GUARDS }, words), COMMIT);

function compared(unit: Unit, microseconds: Record<string, number[]>) {
  const standings = Object.entries(microseconds).map(([name, times]) => {
    const samples = times.map((time) => ({ time: time / 1e6 }));
    return summarize(name, samples, unit, 8);
  });
  const row = { id: "row", title: "Row", unit, standings, verdicts: [], failures: [] };
  return compareBuilds(row, COMMIT);
}

it("runs each ucxjs contestant as both builds, and nothing else", () => {
  const { rows, guards } = paired("from-native-rate", "shm-rate", "guard-idle");
  const contestants = rows.flatMap((row) => row.contestants);
  expect(contestants.map(({ name, engine }) => [name, engine.commit])).toEqual(
    ["ucxjs-from-1.13", "ucxjs-from-1.22", "ucxjs", "ucxjs-onTag"].flatMap((name) => [
      [name, undefined],
      [`${name}@abcdef0`, COMMIT],
    ]),
  );
  expect(contestants.at(-1)!.variant).toEqual({ operation: "onTag" });
  expect([...guards, ...rows.flatMap(({ targets }) => targets)]).toEqual([]);
  expect(paired().rows).toHaveLength(ROWS.length);
});

it("refuses a selection without ucxjs, and --write-docs", () => {
  expect(() => paired("native")).toThrow(/runs ucxjs/);
  expect(() => parseOptions(["--against=HEAD", "--write-docs"])).toThrow(/--write-docs/);
});

it.each(["µs", "M/s"] as const)("gives a faster current build a ratio above 1, in %s", (unit) => {
  const comparisons = compared(unit, { a: [1, 2, 4], "a@abcdef0": [3, 4, 4] });
  const table = againstTable({ commit: COMMIT, comparisons });
  expect(table).toMatch(/\| a .*\| +2\.00 \| +1\.50 to 2\.50 \| +1\.00 to 3\.00 \|$/);
});

it("leaves out a pair of which one build failed", () => {
  expect(compared("µs", { a: [1], "b@abcdef0": [1] })).toEqual([]);
});
