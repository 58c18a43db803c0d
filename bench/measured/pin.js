import { execFileSync } from "node:child_process";
import { readlinkSync } from "node:fs";
import { basename } from "node:path";

/**
 * Binds the calling thread to a core, on Linux. Threads that exist already, such as V8's compiler
 * and collector or ZeroMQ's I/O thread, stay free to run anywhere.
 */
export function pinThread(cpu) {
  const threadId = basename(readlinkSync("/proc/thread-self"));
  execFileSync("taskset", ["--pid", "--cpu-list", String(cpu), threadId]);
}
