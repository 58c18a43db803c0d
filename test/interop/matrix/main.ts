// npm run interop: the perftest matrix, its table, every other test against real UCX, and then the
// programs that are built on it.
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { format } from "prettier";
import type { JsonTestResults } from "vitest/reporters";
import { PROGRAM_NAMES, type ProgramName } from "../programs/catalog.js";
import { runPrograms } from "../programs/run.js";
import { ALL_VERSIONS, CI_VERSIONS, ensureUcx } from "../support/installations.js";
import type { CellResult } from "./cells.js";
import { withResults } from "./table.js";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const PAGE = join(ROOT, "docs/internals/interop.md");
const INTEROP_TESTS = ["test/interop", "--exclude", "**/matrix.ts"];
const USAGE = `Usage: npm run interop -- [--versions 1.13,1.22] [--matrix-only | --exhaustive]
       npm run interop -- --programs all

  --versions LIST  only these of ${ALL_VERSIONS.join(", ")}
  --matrix-only    stop after the perftest matrix and its table
  --exhaustive     run every case of the other tests on every release
  --programs LIST  only the real programs: all, or these of ${PROGRAM_NAMES.join(", ")}`;

function readOptions() {
  try {
    const { values } = parseArgs({
      options: {
        versions: { type: "string", default: ALL_VERSIONS.join() },
        "matrix-only": { type: "boolean", default: false },
        exhaustive: { type: "boolean", default: false },
        programs: { type: "string" },
        help: { type: "boolean", short: "h" },
      },
    });
    const versions = values.versions.split(",");
    const unknown = versions.find((version) => !ALL_VERSIONS.includes(version));
    if (unknown !== undefined) throw new Error(`There is no build of UCX "${unknown}".`);
    const named = values.programs === "all" ? undefined : values.programs?.split(",");
    const stranger = named?.find((name) => !PROGRAM_NAMES.includes(name as ProgramName));
    if (stranger !== undefined) throw new Error(`There is no program "${stranger}".`);
    return {
      versions,
      programsOnly: values.programs !== undefined,
      programs: named as ProgramName[] | undefined,
      matrixOnly: values["matrix-only"],
      exhaustive: values.exhaustive,
      help: values.help,
    };
  } catch (error) {
    console.error(`${(error as Error).message}\n${USAGE}`);
    process.exit(2);
  }
}

function vitest(args: readonly string[], versions: readonly string[], everyCase = true): boolean {
  const env = {
    ...process.env,
    UCXJS_SLOW: everyCase ? "1" : "0",
    UCXJS_TEST_VERSIONS: versions.join(),
  };
  const config = ["--config", "test/interop/matrix/vitest.config.ts"];
  const command = [join(ROOT, "node_modules/vitest/vitest.mjs"), "run", ...config, ...args];
  return spawnSync(process.execPath, command, { cwd: ROOT, env, stdio: "inherit" }).status === 0;
}

function runMatrix(versions: readonly string[]): { passed: boolean; results: CellResult[] } {
  const folder = mkdtempSync(join(tmpdir(), "ucxjs-matrix-"));
  try {
    const reportFile = join(folder, "report.json");
    const reporting = ["--reporter=dot", "--reporter=json", `--outputFile.json=${reportFile}`];
    const passed = vitest(["matrix/matrix.ts", ...reporting], versions);
    if (!existsSync(reportFile))
      throw new Error("The matrix was interrupted; no table was written.");
    const report = JSON.parse(readFileSync(reportFile, "utf8")) as JsonTestResults;
    const tests = report.testResults.flatMap((file) => file.assertionResults);
    return { passed, results: tests.flatMap(({ meta }) => meta.cell ?? []) };
  } finally {
    rmSync(folder, { recursive: true });
  }
}

/** The ordinary tests on every release, and the slow ones on those that CI uses. */
function runOthers(versions: readonly string[]): boolean {
  const others = ["--exclude", "**/{perftest,*.slow}.test.ts"];
  const usual = vitest([...INTEROP_TESTS, ...others], versions, false);
  const main = versions.filter((version) => CI_VERSIONS.includes(version));
  return vitest([".slow.test.ts"], main.length > 0 ? main : versions) && usual;
}

const { versions, programsOnly, programs, matrixOnly, exhaustive, help } = readOptions();
if (help) {
  console.log(USAGE);
  process.exit();
}

const programsPass = () => runPrograms(programs ?? PROGRAM_NAMES, programs !== undefined);
if (programsOnly) process.exit((await programsPass()) ? 0 : 1);

for (const version of versions) console.log(`UCX ${version}: ${(await ensureUcx(version)).prefix}`);

const { passed, results } = runMatrix(versions);
writeFileSync(
  PAGE,
  await format(withResults(readFileSync(PAGE, "utf8"), results), { filepath: PAGE }),
);
console.log("The table is in docs/internals/interop.md.");
const skipped = new Set(
  results.flatMap((cell) => (cell.verdict === "skipped" ? cell.version : [])),
);
for (const version of skipped) {
  console.warn(`UCX ${version} was not run and keeps its old row: it needs network namespaces.`);
}

const othersPassed =
  matrixOnly || (exhaustive ? vitest(INTEROP_TESTS, versions) : runOthers(versions));
const programsPassed = matrixOnly || (await programsPass());
process.exitCode = passed && othersPassed && programsPassed ? 0 : 1;
