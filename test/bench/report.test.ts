import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import type { Report } from "../../bench/harness/model.js";
import { summarize } from "../../bench/harness/statistics.js";
import { drawChart } from "../../bench/report/chart.js";
import { incompleteRows, withFigures } from "../../bench/report/docs.js";
import { growthTable, table } from "../../bench/report/tables.js";
import { MEANS } from "../../bench/value-rows.js";
import { cellsIn } from "../support/markdown.js";

const PAGE = readFileSync(new URL("../../bench/figures.md", import.meta.url), "utf8");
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

it("shows a loss on the page, below its verdict", () => {
  expect(withFigures(PAGE, LOSS)).toMatch(
    /## Targets\n[^#]*A lost row .* at most 2 × native .* 3 × native .* MISSED[^]*\| native .* 3 × slower/,
  );
});

it("has the means above the rows", () => {
  const rows = MEANS[0]!.rows.map((id) => ({ ...LOSS.rows[0]!, id }));
  const [, means] = withFigures(PAGE, { ...LOSS, rows }).split(/## (?:Means|A lost row)/);
  expect(cellsIn(means!)[1]).toEqual([MEANS[0]!.title, expect.any(String), "3", "3", "met"]);
});

it("names the rows that lack a figure, and asks for no guard", () => {
  const { id } = LOSS.rows[0]!;
  const row = (id: string, ...names: string[]) => ({
    id,
    contestants: names.map((name) => ({ name })),
  });
  expect(incompleteRows({ ...LOSS, guards: [] }, [row(id, "ucxjs", "native")])).toEqual([]);
  expect(incompleteRows(LOSS, [row(id, "ucxjs", "ws"), row("other", "ucxjs")])).toEqual([
    id,
    "other",
  ]);
});

it("takes a run beside that has only some rows", () => {
  const rows = [...LOSS.rows, { ...LOSS.rows[0]!, id: "other", title: "Another row" }];
  const page = withFigures(PAGE, { ...LOSS, rows }, { ...LOSS, versions: { Node: "26.1.0" } });
  const [before, after] = page.split("## Another row");
  expect(before).toContain("## Targets on Node 26");
  expect(cellsIn(before!).flat()).toContain("Node 26");
  expect(cellsIn(after!).flat()).not.toContain("Node 26");
});

it("replaces earlier figures and keeps the rest of the page", () => {
  const page = withFigures(`Before\n${PAGE}After`, LOSS);
  expect(page).toMatch(/^Before\n.*## Chart.*After$/s);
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
