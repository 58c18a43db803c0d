import type { LaneInfo } from "../../index.js";
import type { Row } from "./sweep.js";

/** The figures of one way to a peer. It is also a line of `--json`. */
export interface Report {
  readonly link: string;
  readonly lane: LaneInfo | undefined;
  readonly rows: readonly Row[];
  /** Node's own channel to the same peer. */
  readonly node?: { readonly channel: string; readonly rows: readonly Row[] };
}

export const LEGEND =
  "Latency is half a round trip. The bars are ucxjs's bandwidth; ~ marks an unsteady figure.";

const CELL = 9;
const BAR = 20;

export function showSize(bytes: number): string {
  if (bytes >= 2 ** 20) return `${bytes / 2 ** 20} MiB`;
  return bytes >= 2 ** 10 ? `${bytes / 2 ** 10} KiB` : `${bytes} B`;
}

export function table({ link, lane, rows, node }: Report): string {
  const width = node ? CELL : 2 * CELL;
  const cells = (texts: string[]): string => texts.map((text) => text.padStart(width)).join("");
  const fastest = Math.max(...rows.map((row) => row.mibPerSecond));
  const lines = rows.map((row, index) => {
    const sides = node ? [row, node.rows[index]] : [row];
    return [
      showSize(row.bytes).padStart(7),
      cells(sides.map((side) => figure(side?.latencyUs, side?.steady.latency))),
      cells(sides.map((side) => figure(side?.mibPerSecond, side?.steady.bandwidth))),
      figure(row.messagesPerSecond, true).padStart(12),
      `  ${"█".repeat(Math.round((BAR * row.mibPerSecond) / fastest)) || "▏"}`,
    ].join("");
  });
  const beside = node ? `, beside ${node.channel}` : "";
  return [
    `${link}: ucxjs on ${lane?.transport ?? "?"} (${lane?.device ?? "?"})${beside}`,
    "   size       latency, µs  bandwidth, MiB/s  messages/s",
    ...(node ? [`       ${cells(["ucxjs", "Node", "ucxjs", "Node"])}       ucxjs`] : []),
    ...lines,
    "",
  ].join("\n");
}

function figure(value: number | undefined, steady = true): string {
  const text = value?.toLocaleString("en-US", { maximumSignificantDigits: 3 }) ?? "";
  return steady ? text : `~${text}`;
}
