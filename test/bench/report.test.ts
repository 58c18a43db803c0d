import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import type { Report } from "../../bench/harness/model.js";
import { summarize } from "../../bench/harness/statistics.js";
import { drawChart } from "../../bench/report/chart.js";
import { withFigures } from "../../bench/report/docs.js";
import { growthTable, table, targetsTable } from "../../bench/report/tables.js";
import { cellsIn } from "../support/markdown.js";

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

it("leaves out another run's medians that are in another unit", () => {
  const other = { ...LOSS, versions: { Node: "26.1.0" }, rows: [{ ...LOSS.rows[0]!, unit: "ms" }] };
  expect(cellsIn(withFigures(PAGE, LOSS, other)).flat()).not.toContain("Node 26");
});

it.each([[["a"]], [["a", "b", "c"]]])("refuses the cells %j under two headings", (line) => {
  expect(() => table(["One", "Two"], [line])).toThrow(`${line.length} cells under 2 headings`);
});

it("gives each reading of the growth table a cell of its own", () => {
  const guard = (title: string, ...readings) => ({ id: title, title, readings, failures: [] });
  const time = (column: string, value: number) => ({ column, what: "time", value, unit: "×" });
  const stall = { column: "Alone", what: "stall", value: 60, unit: "ms", atMost: 50 };
  const guards = [guard("send", time("Alone", 1), stall), guard("put", time("Closed", 2))];
  expect(cellsIn(growthTable(guards))).toEqual([
    ["Call", "Reading", "Alone", "Closed"],
    ["send", "time", "1 ×", ""],
    ["", "stall", "60 ms MISSED", ""],
    ["put", "time", "", "2 ×"],
  ]);
});

it("draws each bar with its own name, colour, length and median", () => {
  const bars = drawChart(LOSS).matchAll(
    />(\w+)<\/text><rect class="(\w+)" x="\d+" width="(\d+)".*?>([\d.]+)<\/text>/g,
  );
  expect(Array.from(bars, (bar) => bar.slice(1))).toEqual([
    ["ucxjs", "ucxjs", "150", "3"],
    ["native", "native", "50", "1"],
  ]);
});

it("refuses a page that has no place for figures", () => {
  expect(() => withFigures("# Performance", LOSS)).toThrow(/marks/);
});

it("escapes text in the chart", () => {
  expect(drawChart(LOSS)).toContain("A &lt;test> machine");
});
