// Draws every row as a small bar chart with a scale of its own.
import type { Report, RowResult, Standing } from "../harness/model.js";
import { lowerIsBetter } from "../harness/statistics.js";
import { formatNumber } from "./tables.js";

const COLUMNS = 3;
const MARGIN = 20;
const HEADER_HEIGHT = 84;
const PANEL = { width: 340, gap: 24, titleHeight: 38 };
const BAR = { left: 144, longest: 150, height: 11, pitch: 17 };

const KINDS = { ucxjs: "ucxjs", native: "native UCX", rival: "other ways in Node" };

const STYLE = `
  text { font: 11px system-ui, sans-serif; fill: #1f2328 }
  .heading { font-size: 17px; font-weight: 600 }
  .title { font-size: 12px; font-weight: 600 }
  .note { fill: #59636e }
  .ucxjs { fill: #0969da } .native { fill: #e8a33d } .rival { fill: #b6bfc9 }
  .range { stroke: #1f2328; stroke-opacity: 0.7 }`;

export function drawChart({ rows, machine, settings }: Report): string {
  const panels: string[] = [];
  let top = HEADER_HEIGHT;
  for (let first = 0; first < rows.length; first += COLUMNS) {
    const band = rows.slice(first, first + COLUMNS);
    for (const [column, row] of band.entries()) {
      panels.push(group(MARGIN + column * (PANEL.width + PANEL.gap), top, panel(row)));
    }
    const mostBars = Math.max(...band.map(({ standings }) => standings.length));
    top += PANEL.titleHeight + mostBars * BAR.pitch + PANEL.gap;
  }

  const width = 2 * MARGIN + COLUMNS * (PANEL.width + PANEL.gap) - PANEL.gap;
  const caption = `Medians of ${settings.rounds} rounds; lines span their range. ${machine}.`;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${top}" width="${width}" height="${top}" role="img">`,
    `<title>ucxjs beside native UCX and other ways to send messages in Node</title>`,
    `<style>${STYLE}\n</style>`,
    `<rect width="100%" height="100%" fill="#fff"/>`,
    text(MARGIN, 32, "ucxjs beside its rivals", "heading"),
    text(MARGIN, 52, caption, "note"),
    group(width - MARGIN - PANEL.width, 22, legend()),
    ...panels,
    "</svg>\n",
  ].join("\n");
}

function legend(): string[] {
  let left = 0;
  return Object.entries(KINDS).map(([kind, label]) => {
    const entry = group(left, 0, [box(0, BAR.height, kind), text(16, 10, label)]);
    left += 36 + 6 * label.length;
    return entry;
  });
}

function panel({ title, unit, standings }: RowResult): string[] {
  const scale = BAR.longest / Math.max(...standings.map(({ max }) => max));
  return [
    text(0, 12, title, "title"),
    text(0, 28, `${unit}, ${lowerIsBetter(unit) ? "lower" : "higher"} is better`, "note"),
    ...standings.map((standing, index) =>
      group(0, PANEL.titleHeight + index * BAR.pitch, bar(standing, scale)),
    ),
  ];
}

function bar({ name, median, min, max }: Standing, scale: number): string[] {
  const kind = Object.keys(KINDS).find((prefix) => name.startsWith(prefix)) ?? "rival";
  const x = (value: number) => round(BAR.left + value * scale);
  return [
    text(0, 10, name),
    box(BAR.left, Math.max(1, round(median * scale)), kind),
    `<path class="range" d="M${x(min)} ${BAR.height / 2}H${x(max)}"/>`,
    text(round(x(max) + 5), 10, formatNumber(median)),
  ];
}

function box(x: number, width: number, kind: string): string {
  return `<rect class="${kind}" x="${x}" width="${width}" height="${BAR.height}"/>`;
}

function text(x: number, y: number, content: string, style?: string): string {
  const escaped = content.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<text${style ? ` class="${style}"` : ""} x="${x}" y="${y}">${escaped}</text>`;
}

function group(x: number, y: number, children: string[]): string {
  return `<g transform="translate(${x} ${y})">${children.join("")}</g>`;
}

function round(coordinate: number): number {
  return Math.round(coordinate * 10) / 10;
}
