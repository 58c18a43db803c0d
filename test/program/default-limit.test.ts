// The default of limits.maxWorkerBytes leaves out the young generation, which keeps nothing for long.
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { MIB } from "../support/bytes.js";
import { bundledLibrary } from "../support/elsewhere.js";

const REPORT = `import(${JSON.stringify(bundledLibrary())})
  .then((ucx) => ucx.createWorker())
  .then((worker) => console.log(String(worker.info().settings.limits.maxWorkerBytes)))`;
const BIG_YOUNG = "--max-semi-space-size=64";

async function defaultLimit({ flags = [], variable = "", thread }) {
  const options = JSON.stringify({ eval: true, ...thread });
  const program = thread
    ? `new (require("node:worker_threads").Worker)(${JSON.stringify(REPORT)}, ${options})`
    : REPORT;
  const env = { ...process.env, NODE_OPTIONS: variable };
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, "-e", program], {
    env,
  });
  return Number(stdout);
}

test.concurrent.each([
  { flags: ["--max-old-space-size=120"] },
  { flags: ["--max-old-space-size=500", "--max_old_space_size=120", BIG_YOUNG] },
  { variable: `${BIG_YOUNG} --max-old-space-size=120` },
  { variable: "--max-old-space-size=500", flags: ["--max-old-space-size=120"] },
  { thread: { resourceLimits: { maxOldGenerationSizeMb: 120 } } },
  { thread: { resourceLimits: { maxOldGenerationSizeMb: 120, maxYoungGenerationSizeMb: 100 } } },
  {
    flags: ["--max-old-space-size=120"],
    thread: { resourceLimits: { maxOldGenerationSizeMb: 64 } },
  },
  { flags: ["--max-old-space-size=120"], thread: { execArgv: [] } },
  { flags: [BIG_YOUNG], thread: { execArgv: [], resourceLimits: { maxOldGenerationSizeMb: 120 } } },
])("is a third of an old generation of 120 MiB with %j", async (setup) => {
  expect(await defaultLimit(setup)).toBe(40 * MIB);
});

test("does not grow with the young generation", async () => {
  const [small, large] = await Promise.all(
    ["--max-semi-space-size=1", BIG_YOUNG].map((flag) => defaultLimit({ flags: [flag] })),
  );
  expect(large).toBe(small);
});
