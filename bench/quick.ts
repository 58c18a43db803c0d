// npm start: a few seconds of ucxjs between two processes. It needs neither UCX nor the rivals.
import { defaultCpus, describeMachine } from "./harness/machine.js";
import { measureRow } from "./harness/measure.js";
import type { RowResult, Settings } from "./harness/model.js";
import { select } from "./harness/selection.js";
import { failureList, mediansTable, paragraphs } from "./report/tables.js";
import { ROWS } from "./rows.js";

const HEADINGS = { ucxjs: "ucxjs", net: "Bare node:net" };
const SETTINGS: Settings = {
  rounds: 3,
  sampleSeconds: 0.06,
  warmUpSeconds: 0.3,
  cpus: defaultCpus(),
  nodeFlags: [],
};

const { rows } = select({ rows: ROWS, guards: [] }, ["tcp-latency-tag", "tcp-rate", "tcp-1m-tag"]);

console.log(
  `Two processes over loopback, once warm: ${describeMachine()}, Node ${process.versions.node}\n`,
);
const results: RowResult[] = [];
for (const row of rows) {
  const contestants = row.contestants.filter(({ name }) => name in HEADINGS);
  const result = await measureRow({ ...row, contestants }, SETTINGS);
  if (result.failures.length > 0) {
    console.error(failureList(result.failures));
    process.exit(1);
  }
  results.push(result);
}
process.stdout.write(paragraphs(mediansTable(results, HEADINGS)));
console.log("`npm run bench` compares ucxjs with native UCX, ZeroMQ, ws, gRPC and postMessage.");
