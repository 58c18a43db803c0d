// The two programs that perftest uses where the host has them.
import { spawnSync } from "node:child_process";
import type { Terminal } from "../command.js";
import { parseRelease } from "./versions.js";

const TOOL_OPTIONS = { encoding: "utf8", timeout: 5000 } as const;

/** The release of the UCX on PATH, if there is one and ucxjs speaks it. */
export function installedRelease(): number | undefined {
  const { status, stdout } = spawnSync("ucx_info", ["-v"], TOOL_OPTIONS);
  return status === 0 ? parseRelease(/version\D*(\d+\.\d+)/i.exec(stdout)?.[1] ?? "") : undefined;
}

/** Pins this thread and those it starts. V8's compiler and collector stay free to run beside it. */
export function pinToCpus(cpus: string, terminal: Terminal): void {
  const args = ["-p", "-c", cpus, String(process.pid)];
  const { error, status, stderr } = spawnSync("taskset", args, TOOL_OPTIONS);
  if (error) terminal.warn(`-c needs taskset, so this run is not pinned (${error.message})`);
  else if (status !== 0) throw new Error(`cannot pin to CPUs ${cpus}: ${stderr.trim()}`);
}
