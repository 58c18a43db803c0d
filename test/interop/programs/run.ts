// Fetches the real programs, and runs their cases in a network namespace of loopback alone.
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { type ProgramName, PROGRAMS } from "./catalog.js";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const ISOLATED = [
  "--net",
  ...(process.getuid?.() === 0 ? [] : ["--map-root-user"]),
  ...["sh", "-c", 'ip link set lo up && exec "$@"', "sh"],
];

/** Whether all passed. One that cannot be had fails only if it was asked for by name. */
export async function runPrograms(names: readonly ProgramName[], byName: boolean) {
  if (spawnSync("unshare", [...ISOLATED, "true"]).status !== 0) {
    console.error("The real programs need a network namespace, made with `unshare` and `ip`.");
    return false;
  }
  const files = [];
  for (const name of names) {
    const started = performance.now();
    const lack = await PROGRAMS[name].install();
    const seconds = Math.round((performance.now() - started) / 1000);
    console.log(lack ? `${name} is not run: ${lack}` : `${name}: ready after ${seconds} s`);
    if (lack && byName) return false;
    if (!lack) files.push(`programs/${name}.judge.ts`);
  }
  const vitest = [
    "node_modules/vitest/vitest.mjs",
    "run",
    "--config",
    "test/interop/programs/vitest.config.ts",
  ];
  const command = [...ISOLATED, process.execPath, ...vitest, ...files];
  return spawnSync("unshare", command, { cwd: ROOT, stdio: "inherit" }).status === 0;
}
