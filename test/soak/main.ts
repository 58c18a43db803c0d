// The long runs: the seeded simulation, and a million damaged inputs for each parser.
import { parseArgs } from "node:util";
import { watchInvariants } from "../../src/base/invariant.js";
import { mutate, randomEdits } from "../reliability/fuzz/mutation.js";
import { judge, type Target } from "../reliability/fuzz/target.js";
import { TARGETS } from "../reliability/fuzz/targets.js";
import { runScenario } from "../reliability/model/scenario.js";
import { runCallScenario } from "../rpc/scenario.js";
import { Random } from "../support/simulation/random.js";

const USAGE = `Usage: npm run soak -- [options]
  --seeds N    simulate N seeds, and a tenth as many with calls (default 100000)
  --inputs N   give each parser N inputs (default 1000000)
  --first N    the seed to start from (default 0)
  --seed N     only replay this seed, and print every call, fault and frame
  --calls      only the simulation of ucxjs/rpc, with all N seeds`;

/** More than these rarely show another cause. */
const MAX_REPORTS = 10;
const PROGRESS_SEEDS = 10_000;

let running = "starting";

function fail(report: string): void {
  console.error(`FAILED ${running}\n  ${report}`);
  process.exitCode = 1;
}

async function timed(name: string, run: () => Promise<string>): Promise<void> {
  const start = process.cpuUsage();
  const outcome = await run();
  const { user, system } = process.cpuUsage(start);
  console.log(`${name}: ${outcome} (${Math.round((user + system) / 1e6)} s of CPU)`);
}

async function simulate(
  calls: boolean,
  first: number,
  count: number,
  log?: (line: string) => void,
): Promise<string> {
  let [seed, failures] = [first, 0];
  for (; seed < first + count && failures < MAX_REPORTS; seed++) {
    running = `seed ${seed}; replay with: npm run soak -- ${calls ? "--calls " : ""}--seed ${seed}`;
    if (seed > first && seed % PROGRESS_SEEDS === 0) console.log(`  at seed ${seed}`);
    const violations = await (calls ? runCallScenario : runScenario)(seed, log);
    if (violations.length === 0) continue;
    fail(violations.slice(0, MAX_REPORTS).join("\n  "));
    failures++;
  }
  return `${seed - first} seeds, ${failures} failed`;
}

async function fuzz(target: Target, seed: number, count: number): Promise<string> {
  const random = new Random(seed);
  const counts = { taken: 0, refused: 0, failed: 0 };
  watchInvariants((what) => fail(`invariant: ${what}`));
  running = `fuzzing ${target.name} from seed ${seed}`;
  for (let left = count; left > 0 && counts.failed < MAX_REPORTS; left--) {
    const input = mutate(random.pick(target.samples), randomEdits(random));
    try {
      counts[await judge(target, input)]++;
    } catch (error) {
      fail(`${String(error)}\n  input: ${Buffer.from(input).toString("hex")}`);
      counts.failed++;
    }
  }
  return `${counts.taken} inputs taken, ${counts.refused} refused, ${counts.failed} failed`;
}

function readOptions(): Partial<Record<"seeds" | "inputs" | "first" | "seed" | "calls", number>> {
  const number = { type: "string" } as const;
  try {
    const { values } = parseArgs({
      options: {
        seeds: number,
        inputs: number,
        first: number,
        seed: number,
        calls: { type: "boolean" },
      },
    });
    if (Object.values(values).every((value) => /^(\d+|true)$/.test(String(value))))
      return Object.fromEntries(
        Object.entries(values).map(([name, value]) => [name, Number(value)]),
      );
  } catch {
    // The usage says what is wrong.
  }
  console.error(USAGE);
  process.exit(2);
}

const { seeds = 100_000, inputs = 1_000_000, first = 0, seed, calls } = readOptions();
process.on("unhandledRejection", (reason) => fail(`an unhandled rejection: ${String(reason)}`));
process.on("uncaughtExceptionMonitor", () => fail("an uncaught exception"));

if (seed !== undefined) console.log(await simulate(Boolean(calls), seed, 1, console.log));
else {
  // Stack traces would take a third of the time.
  Error.stackTraceLimit = 0;
  if (seeds > 0 && !calls) await timed("simulation", () => simulate(false, first, seeds));
  if (seeds > 0) await timed("calls", () => simulate(true, first, calls ? seeds : seeds / 10));
  for (const target of inputs > 0 && !calls ? TARGETS : [])
    await timed(target.name, () => fuzz(target, first, inputs));
}
