import { expect, it } from "vitest";
import { GUARDS } from "../../bench/guards.js";
import type { Unit } from "../../bench/harness/model.js";
import { compareBuilds, pairWithRelease } from "../../bench/harness/release.js";
import { select } from "../../bench/harness/selection.js";
import { summarize } from "../../bench/harness/statistics.js";
import { parseOptions } from "../../bench/options.js";
import { releaseTable } from "../../bench/report/tables.js";
import { ROWS } from "../../bench/rows.js";

const paired = (...words: string[]) =>
  pairWithRelease(select({ rows: ROWS, guards: GUARDS }, words));

function compared(unit: Unit, microseconds: Record<string, number[]>) {
  const standings = Object.entries(microseconds).map(([name, times]) => {
    const samples = times.map((time) => ({ time: time / 1e6 }));
    return summarize(name, samples, unit, 8);
  });
  return compareBuilds({ id: "row", title: "Row", unit, standings, verdicts: [], failures: [] });
}

it("runs each ucxjs contestant as both builds, and nothing else", () => {
  const { rows, guards } = paired("from-native-rate", "shm-rate", "guard-idle");
  const contestants = rows.flatMap((row) => row.contestants);
  expect(contestants.map(({ name, engine }) => [name, engine.released])).toEqual(
    ["ucxjs-from-1.13", "ucxjs-from-1.22", "ucxjs", "ucxjs-onTag"].flatMap((name) => [
      [name, undefined],
      [`${name}@release`, true],
    ]),
  );
  expect(contestants.at(-1)!.variant).toEqual({ operation: "onTag" });
  expect([...guards, ...rows.flatMap(({ targets }) => targets)]).toEqual([]);
  // The release has no calls.
  expect(paired().rows).toHaveLength(ROWS.filter(({ id }) => !id.includes("calls")).length);
});

it("refuses a selection without ucxjs, and --write-docs", () => {
  expect(() => paired("native")).toThrow(/runs ucxjs/);
  expect(() => parseOptions(["--against-release", "--write-docs"])).toThrow(/--write-docs/);
});

it.each(["µs", "M/s"] as const)("gives a faster current build a ratio above 1, in %s", (unit) => {
  const table = releaseTable(compared(unit, { a: [1, 2, 4], "a@release": [3, 4, 4] }));
  expect(table).toMatch(/\| a .*\| +2\.00 \| +1\.50 to 2\.50 \| +1\.00 to 3\.00 \|$/);
});

it("leaves out a pair of which one build failed", () => {
  expect(compared("µs", { a: [1], "b@release": [1] })).toEqual([]);
});
