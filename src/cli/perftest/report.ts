// Native's output, column for column, because scripts parse it.
import { basename } from "node:path";
import type { Result } from "./meter.js";
import { messageSize, type Params, type TestParams } from "./params.js";

export interface Format {
  readonly csv: boolean;
  readonly finalOnly: boolean;
  readonly groupDigits: boolean;
}

const TOP_RULE = rule(14, 14, 30, 21, 23);
const COLUMN_RULE = rule(14, 14, 10, 9, 9, 10, 10, 11, 11);
export const BANNER_RULE = rule(106);
const LABEL_WIDTH = 10;

function rule(...widths: number[]): string {
  return `+${widths.map((width) => "-".repeat(width)).join("+")}+`;
}

/** What a server prints about its test, open at the bottom. */
export function banner(params: TestParams): string[] {
  const facts: [label: string, value: string | number][] = [
    ["API", "protocol layer"],
    ["Test", params.test.title],
    ["Data layout", "(automatic)"],
    ["Send memory", "host"],
    ["Recv memory", "host"],
    ["Message size", messageSize(params)],
    ["Window size", params.window],
  ];
  if (params.test.operation === "am") facts.push(["AM header size", params.amHeaderSize]);
  const rows = facts.map(([label, value]) => `| ${`${label}:`.padEnd(13)} ${value}`);
  return [BANNER_RULE, ...rows.map((row) => `${row.padEnd(BANNER_RULE.length - 1)}|`)];
}

export function heading(format: Format, params: Params, batchFiles: readonly string[]): string[] {
  const rank = params.percentile.toFixed(1);
  if (format.csv) {
    const columns = `iterations,${rank}_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr`;
    return [[...batchFiles.map((file) => csvField(basename(file))), columns].join(",")];
  }
  const measures = (params.test?.measures ?? "overhead").padStart(8);
  const label = format.finalOnly ? " Test" : "Stage";
  return [
    TOP_RULE,
    `|              |              |       ${measures} (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |`,
    COLUMN_RULE,
    `|    ${label}     | # iterations | ${rank.padStart(4)}%ile | average | overall |  average |  overall |  average  |  overall  |`,
    COLUMN_RULE,
  ];
}

export function caption(names: readonly string[], params: TestParams): string {
  return `${names.join("/")}: ${params.test.name}, ${messageSize(params)} bytes`;
}

/** What comes before the rows of a test that batch files gave these names. */
export function divider(format: Format, names: readonly string[], params: TestParams): string[] {
  if (format.csv || format.finalOnly || names.length === 0) return [];
  const title = `+${caption(names, params)} `;
  return [title + COLUMN_RULE.slice(title.length)];
}

export function progressRow(format: Format, names: readonly string[], result: Result): string[] {
  return format.finalOnly ? [] : [row(format, names, "[thread 0]", result)];
}

export function finalRow(format: Format, names: readonly string[], result: Result): string[] {
  const label = format.finalOnly
    ? names.join("/").padStart(LABEL_WIDTH)
    : "Final:".padEnd(LABEL_WIDTH);
  return [row(format, names, label, result)];
}

function row(format: Format, names: readonly string[], label: string, result: Result): string {
  const { recent, overall } = result;
  const count = (value: number): string =>
    format.groupDigits && !format.csv
      ? Math.round(value).toLocaleString("en-US")
      : value.toFixed(0);
  const cells: [text: string, width: number][] = [
    [count(result.iterations).padStart(4), 18],
    [result.percentileTime.toFixed(3), 10],
    [recent.time.toFixed(3), 9],
    [overall.time.toFixed(3), 9],
    [recent.bandwidth.toFixed(2), 11],
    [overall.bandwidth.toFixed(2), 10],
    [count(recent.rate), 11],
    [count(overall.rate), 11],
  ];
  return format.csv
    ? [...names.map(csvField), ...cells.map(([text]) => text)].join(",")
    : label + cells.map(([text, width]) => text.padStart(width)).join(" ");
}

function csvField(text: string): string {
  return /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}
