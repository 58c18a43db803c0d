// npm start: a few seconds of ucxjs between two processes. It needs neither UCX nor the rivals.
import { defaultCpus, describeMachine } from "./harness/machine.js";
import { measureRow } from "./harness/measure.js";
import type { Settings } from "./harness/model.js";
import { select } from "./harness/selection.js";
import { failureList, formatNumber, paragraphs, table } from "./report/tables.js";
import { ROWS } from "./rows.js";

const CONTESTANTS = ["ucxjs", "net"];
const SETTINGS: Settings = {
  rounds: 3,
  sampleSeconds: 0.06,
  warmUpSeconds: 0.3,
  cpus: defaultCpus(),
  nodeFlags: [],
};

const words = ["tcp-latency-tag", "tcp-rate", "tcp-1m-tag", ...CONTESTANTS];
const { rows } = select({ rows: ROWS, guards: [] }, words);

console.log(
  `Two processes over loopback, once warm: ${describeMachine()}, Node ${process.versions.node}\n`,
);
const lines: string[][] = [];
for (const row of rows) {
  const { title, unit, standings, failures } = await measureRow(row, SETTINGS);
  if (failures.length > 0) {
    console.error(failureList(failures));
    process.exit(1);
  }
  lines.push([title, ...standings.map(({ median }) => `${formatNumber(median)} ${unit}`)]);
}
process.stdout.write(paragraphs(table(["Work", "ucxjs:", "Bare node:net:"], lines)));
console.log("`npm run bench` compares ucxjs with native UCX, ZeroMQ, ws, gRPC and postMessage.");
