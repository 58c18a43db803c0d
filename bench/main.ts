// npm run bench: ucxjs beside its rivals. A failed run or a missed guard exits with 1.
import { readFile, writeFile } from "node:fs/promises";
import { GUARDS } from "./guards.js";
import { compareBuilds, pairWithCommit } from "./harness/against.js";
import { buildCommit, resolveCommit } from "./harness/builds.js";
import { describeMachine, findVersions } from "./harness/machine.js";
import { measureGuard, measureRow } from "./harness/measure.js";
import type { GuardResult, Report, RowResult, Settings } from "./harness/model.js";
import { type Plan, select } from "./harness/selection.js";
import { failedIds } from "./harness/targets.js";
import { parseOptions, USAGE } from "./options.js";
import { incompleteRows, writeDocs } from "./report/docs.js";
import {
  againstTable,
  failureList,
  growthTable,
  guardsTable,
  meansTable,
  paragraphs,
  standingsTable,
  table,
  targetsTable,
} from "./report/tables.js";
import { NATIVE_VERSIONS, ROWS } from "./rows.js";
import { MEANS } from "./value-rows.js";

const print = (...parts: string[]) => process.stdout.write(paragraphs(...parts));

const readReport = async (path: string): Promise<Report> =>
  JSON.parse(await readFile(path, "utf8"));

function readCommandLine() {
  try {
    const options = parseOptions(process.argv.slice(2));
    const plan = select({ rows: ROWS, guards: GUARDS }, options.only);
    const commit = options.against === undefined ? undefined : resolveCommit(options.against);
    return { ...options, commit, plan: commit ? pairWithCommit(plan, commit) : plan };
  } catch (error) {
    console.error(`${(error as Error).message}\n\n${USAGE}`);
    process.exit(2);
  }
}

function planTable({ rows, guards }: Plan): string {
  return table(
    ["Id", "Work", "Contestants"],
    [
      ...rows.map((row) => [row.id, row.title, row.contestants.map(({ name }) => name).join(" ")]),
      ...guards.map(({ id, title }) => [id, title, ""]),
    ],
  );
}

async function run(plan: Plan, settings: Settings): Promise<Report> {
  const machine = describeMachine();
  print(machine);
  const rows: RowResult[] = [];
  for (const row of plan.rows) {
    const result = await measureRow(row, settings);
    print(`${row.title} (${row.id})`, standingsTable(result), failureList(result.failures));
    rows.push(result);
  }
  const guards: GuardResult[] = [];
  for (const guard of plan.guards) {
    const result = await measureGuard(guard, settings);
    print(`${guard.title} (${guard.id})`, failureList(result.failures));
    guards.push(result);
  }
  const date = new Date().toISOString().slice(0, 10);
  return { date, machine, versions: findVersions(NATIVE_VERSIONS), settings, rows, guards };
}

async function runAgainst(commit: string, plan: Plan, settings: Settings): Promise<Report> {
  // Built first, so that a commit that does not build is one error and not one for every row.
  print(`Against the build in ${buildCommit(commit)}`);
  const report = await run(plan, settings);
  const comparisons = report.rows.flatMap((row) => compareBuilds(row, commit));
  return { ...report, against: { commit, comparisons } };
}

const options = readCommandLine();
if (options.help) {
  print(USAGE);
} else if (options.list) {
  print(planTable(options.plan));
} else {
  const { commit, plan, settings } = options;
  const report: Report = options.from
    ? await readReport(options.from)
    : await (commit ? runAgainst(commit, plan, settings) : run(plan, settings));
  print(targetsTable(report.rows), meansTable(MEANS, report.rows));
  print(guardsTable(report.guards), growthTable(report.guards));
  if (report.against) print(againstTable(report.against));
  if (options.json) await writeFile(options.json, `${JSON.stringify(report, null, 2)}\n`);

  const failed = failedIds(report);
  if (failed.length > 0) {
    console.error(`Failed or missed: ${failed.join(", ")}.`);
    process.exitCode = 1;
  }
  const incomplete = incompleteRows(report, ROWS);
  if (options.writeDocs && incomplete.length === 0) {
    await writeDocs(report, options.beside ? await readReport(options.beside) : undefined);
  } else if (options.writeDocs) {
    console.error(`The figures are unchanged: --write-docs lacks ${incomplete.join(", ")}.`);
    process.exitCode = 1;
  }
}
