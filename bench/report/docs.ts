// Rewrites figures.md and its chart.
import { readFile, writeFile } from "node:fs/promises";
import { fileURLToPath } from "node:url";
import { format, resolveConfig } from "prettier";
import type { Report, Row, RowResult } from "../harness/model.js";
import { MEANS } from "../value-rows.js";
import { drawChart } from "./chart.js";
import { meansTable, paragraphs, standingsTable, targetsTable } from "./tables.js";

const PAGE = fileURLToPath(new URL("../figures.md", import.meta.url));
const CHART = new URL("../figures.svg", import.meta.url);
const BEGIN = "<!-- figures: written by the benchmark -->";
const END = "<!-- end of figures -->";

/** The page must never lose a figure because it failed or was not selected. */
export function incompleteRows({ rows }: Report, planned: readonly Row[]): string[] {
  const isComplete = ({ id, contestants }: Row) => {
    const measured = rows.find((row) => row.id === id)?.standings.map(({ name }) => name) ?? [];
    return contestants.every(({ name }) => measured.includes(name));
  };
  return planned.filter((row) => !isComplete(row)).map(({ id }) => id);
}

export async function writeDocs(report: Report, beside?: Report): Promise<void> {
  const page = withFigures(await readFile(PAGE, "utf8"), report, beside);
  await writeFile(PAGE, await format(page, { ...(await resolveConfig(PAGE)), filepath: PAGE }));
  await writeFile(CHART, drawChart(report));
}

export function withFigures(page: string, report: Report, beside?: Report): string {
  const [begin, end] = [page.indexOf(BEGIN), page.indexOf(END)];
  if (begin < 0 || end < begin) throw new Error(`The page needs the marks ${BEGIN} and ${END}.`);
  return page.slice(0, begin) + paragraphs(BEGIN) + figures(report, beside) + page.slice(end);
}

function figures({ date, machine, versions, settings, rows }: Report, beside?: Report): string {
  const heading = `Node ${beside?.versions.Node?.split(".")[0]}`;
  const tableOf = (row: RowResult) =>
    standingsTable(row, {
      heading,
      row: beside?.rows.find(({ id, unit }) => id === row.id && unit === row.unit),
    });
  const software = Object.entries(versions).map(([name, version]) => `${name} ${version}`);
  const pinning = `Node is ${settings.pinsNode ? "" : "not "}pinned`;
  return (
    paragraphs(
      [
        `- Measured on ${date}: ${settings.rounds} rounds of ${settings.sampleSeconds} s. ${pinning}, and is warmed up for ${settings.warmUpSeconds} s.`,
        `- Hardware: ${machine}.`,
        `- Software: ${software.join(", ")}.`,
        ...(beside
          ? [
              `- The column "${heading}" has the medians of a run of its own on ${beside.versions.Node}.`,
            ]
          : []),
      ].join("\n"),
    ) +
    section("Targets", targetsTable(rows)) +
    section("Means", meansTable(MEANS, rows)) +
    section(`Targets on ${heading}`, targetsTable(beside?.rows ?? [])) +
    rows.map((row) => section(row.title, tableOf(row))).join("")
  );
}

function section(title: string, table: string): string {
  return table && paragraphs(`## ${title}`, table);
}
