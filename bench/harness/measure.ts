// Runs one row or one guard. A failure is recorded and the rest goes on.
import { spawn } from "node:child_process";
import { ColdRunner } from "./cold-runner.js";
import type {
  Contestant,
  Failure,
  Guard,
  GuardResult,
  Row,
  RowResult,
  Runner,
  Sample,
  Settings,
  Workload,
} from "./model.js";
import { NodeRunner } from "./node-runner.js";
import { PerftestRunner } from "./perftest-runner.js";
import { summarize } from "./statistics.js";
import { judge } from "./targets.js";

interface Entry {
  name: string;
  runner: Runner;
  samples: Sample[];
  failure?: Failure;
}

/** Contestants take turns, so that a slow spell of the machine falls on all of them. */
export async function measureRow(
  row: Row,
  settings: Settings,
  createRunner = runnerFor,
): Promise<RowResult> {
  const { id, title, unit, workload } = row;
  const entries: Entry[] = row.contestants.map((contestant) => ({
    name: contestant.name,
    runner: createRunner(contestant, { ...workload, ...contestant.variant }, settings),
    samples: [],
  }));

  const neighbour = workload.condition === "busy process" ? startBusyProcess() : undefined;
  for (const entry of entries) await attempt(entry, () => entry.runner.prepare());
  for (let round = 0; round < settings.rounds; round++) {
    for (const entry of rotated(entries, round).filter(({ failure }) => !failure)) {
      await attempt(entry, async () => entry.samples.push(await entry.runner.sample()));
    }
  }
  for (const entry of entries) await attempt(entry, () => entry.runner.close());
  neighbour?.kill();

  const standings = entries
    .filter(({ samples }) => samples.length === settings.rounds)
    .map(({ name, samples }) => summarize(name, samples, unit, workload.size));
  const verdicts = row.targets.flatMap((target) => judge(target, standings, unit) ?? []);
  const failures = entries.flatMap(({ failure }) => failure ?? []);
  return { id, title, unit, standings, verdicts, failures };
}

export async function measureGuard(guard: Guard, settings: Settings): Promise<GuardResult> {
  const { id, title } = guard;
  try {
    return { id, title, readings: await guard.read(settings), failures: [] };
  } catch (error) {
    return { id, title, readings: [], failures: [failureOf(id, error)] };
  }
}

/** It keeps one core busy, and ends by itself if this process does. */
function startBusyProcess() {
  const program = `while (process.ppid === ${process.pid}) for (let i = 0; i < 1e8; i++);`;
  return spawn(process.execPath, ["--eval", program], { stdio: "ignore" });
}

function runnerFor({ engine }: Contestant, workload: Workload, settings: Settings): Runner {
  if (engine.kind === "perftest") return new PerftestRunner(engine, workload, settings);
  return new (workload.cold ? ColdRunner : NodeRunner)(engine, workload, settings);
}

async function attempt(entry: Entry, step: () => Promise<unknown>): Promise<void> {
  try {
    await step();
  } catch (error) {
    entry.failure ??= failureOf(entry.name, error);
  }
}

function failureOf(name: string, error: unknown): Failure {
  return { name, reason: error instanceof Error ? error.message : String(error) };
}

function rotated<T>(items: readonly T[], by: number): T[] {
  const first = by % items.length;
  return [...items.slice(first), ...items.slice(0, first)];
}
