// Results as tables that are aligned for a terminal and are also Markdown.
import { shortHash } from "../harness/against.js";
import type {
  Failure,
  GuardResult,
  Mean,
  Reading,
  Report,
  RowResult,
  Standing,
  Verdict,
} from "../harness/model.js";
import { isSteady, lowerIsBetter, quantile } from "../harness/statistics.js";
import { judgeReading } from "../harness/targets.js";

const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

export function formatNumber(value: number | undefined): string {
  return value === undefined ? "" : threeDigits.format(value);
}

/** Misses are in capitals, so that they stand out as plain text too. */
function formatStatus(status: Verdict["status"] | undefined): string {
  return status === "missed" ? "MISSED" : (status ?? "");
}

/** A heading that ends in a colon makes its column right-aligned. */
export function table(headings: readonly string[], lines: readonly string[][]): string {
  const uneven = lines.find((line) => line.length !== headings.length);
  if (uneven) {
    throw new RangeError(
      `${uneven.length} cells under ${headings.length} headings: ${uneven.join(" | ")}`,
    );
  }
  const isRight = headings.map((heading) => heading.endsWith(":"));
  const cells = [headings.map((heading) => heading.replace(/:$/, "")), ...lines];
  const widths = headings.map((_, i) => Math.max(3, ...cells.map((line) => line[i]!.length)));
  const padded = cells.map((line) =>
    line.map((cell, i) => (isRight[i] ? cell.padStart(widths[i]!) : cell.padEnd(widths[i]!))),
  );
  const rule = widths.map((width, i) => (isRight[i] ? ":" : "-").padStart(width, "-"));
  return padded
    .toSpliced(1, 0, rule)
    .map((line) => `| ${line.join(" | ")} |`)
    .join("\n");
}

/** The same row from another run, and the heading for its medians. */
export interface Beside {
  readonly heading: string;
  readonly row: RowResult | undefined;
}

export function standingsTable({ unit, standings }: RowResult, beside?: Beside): string {
  const first = standings[0];
  if (first === undefined) return "";
  const columns: [string, (standing: Standing) => string][] = [
    ["Contestant", ({ name }) => name],
    [`Median, ${unit}:`, ({ median }) => formatNumber(median)],
    ["Range:", ({ min, max }) => `${formatNumber(min)} to ${formatNumber(max)}`],
    ["Within 15%", (standing) => (isSteady(standing) ? "yes" : "no")],
    ["p99, µs:", ({ p99Microseconds }) => formatNumber(p99Microseconds)],
    ["CPU per message, µs:", ({ cpuMicroseconds }) => formatNumber(cpuMicroseconds)],
    [
      `${first.name} is`,
      (other) => (other === first ? "" : compare(first.median / other.median, lowerIsBetter(unit))),
    ],
    [
      `${beside?.heading}:`,
      ({ name }) => formatNumber(beside?.row?.standings.find((each) => each.name === name)?.median),
    ],
  ];
  const filled = columns.filter(([, cell]) => standings.some((standing) => cell(standing)));
  return table(
    filled.map(([heading]) => heading),
    standings.map((standing) => filled.map(([, cell]) => cell(standing))),
  );
}

function compare(ratio: number, isLowerBetter: boolean): string {
  const speed = isLowerBetter ? 1 / ratio : ratio;
  return speed >= 1 ? `${formatNumber(speed)} × faster` : `${formatNumber(1 / speed)} × slower`;
}

export function targetsTable(rows: readonly RowResult[]): string {
  const lines = rows.flatMap(({ title, unit, verdicts }) =>
    verdicts.map(({ subject, factor, label, reference, ratio, status }) => [
      title,
      subject,
      `${lowerIsBetter(unit) ? "at most" : "at least"} ${formatNumber(factor)} × ${label}`,
      `${formatNumber(ratio)} × ${reference}`,
      formatStatus(status),
    ]),
  );
  return lines.length > 0 ? table(["Work", "Of", "Target", "Measured", "Verdict"], lines) : "";
}

/** Leaves out a mean of which a row was not measured. */
export function meansTable(means: readonly Mean[], results: readonly RowResult[]): string {
  const lines = means.flatMap(({ title, rows, atLeast }) => {
    const verdicts = rows.flatMap((id) => results.find((row) => row.id === id)?.verdicts[0] ?? []);
    if (verdicts.length < rows.length) return [];
    const ratios = verdicts.map(({ ratio }) => ratio);
    const mean = ratios.reduce((product, ratio) => product * ratio) ** (1 / ratios.length);
    return [
      [
        title,
        `at least ${formatNumber(atLeast)} × ${verdicts[0]!.label}`,
        formatNumber(mean),
        formatNumber(Math.min(...ratios)),
        formatStatus(mean >= atLeast ? "met" : "missed"),
      ],
    ];
  });
  const headings = ["Work", "Target", "Geometric mean:", "Worst:", "Verdict"];
  return lines.length > 0 ? table(headings, lines) : "";
}

export function againstTable({ commit, comparisons }: NonNullable<Report["against"]>): string {
  const lines = comparisons.map(({ row, name, unit, current, atCommit, ratio, roundRatios }) => {
    const between = (...fractions: number[]) =>
      fractions.map((fraction) => quantile(roundRatios, fraction).toFixed(2)).join(" to ");
    const medians = [current, atCommit].map((median) => `${formatNumber(median)} ${unit}`);
    return [row, name, ...medians, ratio.toFixed(2), between(0.25, 0.75), between(0, 1)];
  });
  const headings = [
    "Row",
    "Contestant",
    "Working tree:",
    `${shortHash(commit)}:`,
    "Speed ratio:",
    "Middle half of rounds:",
    "All rounds:",
  ];
  return lines.length > 0 ? table(headings, lines) : "";
}

export function guardsTable(guards: readonly GuardResult[]): string {
  const plain = guards.filter(({ readings }) => readings[0]?.column === undefined);
  const lines = plain.flatMap(({ title, readings }) =>
    readings.map((reading, index) => [
      index === 0 ? title : "",
      reading.unit ? `${reading.what}, ${reading.unit}` : reading.what,
      formatNumber(reading.value),
      reading.atMost?.toLocaleString("en-US") ?? "",
      formatStatus(judgeReading(reading)),
    ]),
  );
  const headings = ["Guard", "Reading", "Measured:", "At most:", "Verdict"];
  return lines.length > 0 ? table(headings, lines) : "";
}

/** A line for each kind of reading that a call has, and a column for each way that its pile ends. */
export function growthTable(guards: readonly GuardResult[]): string {
  const rows = guards.filter(({ readings }) => readings[0]?.column !== undefined);
  const columns = [
    ...new Set(rows.flatMap(({ readings }) => readings.map(({ column }) => column))),
  ];
  const show = (reading?: Reading) =>
    reading
      ? `${formatNumber(reading.value)} ${reading.unit}${judgeReading(reading) === "missed" ? " MISSED" : ""}`
      : "";
  const lines = rows.flatMap(({ title, readings }) =>
    [...new Set(readings.map(({ what }) => what))].map((what, index) => [
      index === 0 ? title : "",
      what,
      ...columns.map((column) =>
        show(readings.find((each) => each.what === what && each.column === column)),
      ),
    ]),
  );
  const headings = ["Call", "Reading", ...columns.map((name) => `${name}:`)];
  return lines.length > 0 ? table(headings, lines) : "";
}

export function failureList(failures: readonly Failure[]): string {
  return failures.map(({ name, reason }) => `FAILED ${name}: ${reason}`).join("\n");
}

/** Joins the parts that are not empty, with a blank line after each. */
export function paragraphs(...parts: string[]): string {
  return parts.map((part) => part && `${part}\n\n`).join("");
}
