import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import type { Report } from "../../bench/harness/model.js";
import { summarize } from "../../bench/harness/statistics.js";
import { drawChart } from "../../bench/report/chart.js";
import { withFigures } from "../../bench/report/docs.js";
import { targetsTable } from "../../bench/report/tables.js";

const PAGE = readFileSync(new URL("../../docs/performance.md", import.meta.url), "utf8");
const LOSS: Report = {
  date: "2000-01-01",
  machine: "A <test> machine",
  versions: {},
  settings: { rounds: 1, sampleSeconds: 1, warmUpSeconds: 1, nodeFlags: [] },
  guards: [],
  rows: [
    {
      id: "row",
      title: "A lost row",
      unit: "µs",
      standings: [
        summarize("ucxjs", [{ time: 3e-6 }], "µs", 8),
        summarize("native", [{ time: 1e-6 }], "µs", 8),
      ],
      verdicts: [
        {
          subject: "ucxjs",
          factor: 2,
          label: "native",
          reference: "native",
          ratio: 3,
          status: "missed",
        },
      ],
      failures: [],
    },
  ],
};

it("shows a loss on the page, and its verdict only in the benchmark's output", () => {
  const page = withFigures(PAGE, LOSS);
  expect(page).toMatch(/\| native .* 3 × slower/);
  expect(page).not.toContain("MISSED");
  expect(targetsTable(LOSS.rows)).toMatch(
    /A lost row .* at most 2 × native .* 3 × native .* MISSED/,
  );
});

it("replaces earlier figures and keeps the rest of the page", () => {
  const page = withFigures(`Before\n${PAGE}After`, LOSS);
  expect(page).toMatch(/^Before\n.*## Method.*After$/s);
  expect(withFigures(page, LOSS)).toBe(page);
});

it("puts another Node release's medians beside the figures", () => {
  const standings = [summarize("native", [{ time: 7e-6 }], "µs", 8)];
  const other = { ...LOSS, versions: { Node: "24.1.0" }, rows: [{ ...LOSS.rows[0]!, standings }] };
  expect(withFigures(PAGE, LOSS, other)).toMatch(
    /Node 24 \|\n.*\n\| ucxjs .* {3}\|\n\| native .* 7 \|/,
  );
});

it("refuses a page that has no place for figures", () => {
  expect(() => withFigures("# Performance", LOSS)).toThrow(/marks/);
});

it("escapes text in the chart", () => {
  expect(drawChart(LOSS)).toContain("A &lt;test> machine");
});
