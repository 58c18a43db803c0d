import { abortable } from "../../base/operation.js";
import type { Scheduler } from "../../base/scheduler.js";

const [FIRST_PAUSE_MS, MAX_PAUSE_MS] = [1, 100];
/** Only Linux tells a full backlog from a socket that nobody listens on. Elsewhere time has to. */
const REFUSED_PATIENCE_MS = 1000;

export function errnoOf(error: unknown): string | undefined {
  return (error as NodeJS.ErrnoException).code;
}

export function pause(scheduler: Scheduler, ms: number): Promise<void> {
  return new Promise((resolve) => scheduler.after(ms, resolve));
}

function mayBeFull(error: unknown, waitedMs: number): boolean {
  if (process.platform === "linux") return errnoOf(error) === "EAGAIN";
  return errnoOf(error) === "ECONNREFUSED" && waitedMs < REFUSED_PATIENCE_MS;
}

/** A local socket whose backlog is full turns a dial away, where TCP would make it wait. This waits. */
export async function dialPatiently<T>(
  dial: () => Promise<T>,
  scheduler: Scheduler,
  signal: AbortSignal,
): Promise<T> {
  for (let [ms, waitedMs] = [FIRST_PAUSE_MS, 0]; ; ms = Math.min(2 * ms, MAX_PAUSE_MS)) {
    signal.throwIfAborted();
    try {
      return await dial();
    } catch (error) {
      if (!mayBeFull(error, waitedMs)) throw error;
    }
    await abortable(pause(scheduler, ms), signal);
    waitedMs += ms;
  }
}
