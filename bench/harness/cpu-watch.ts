import { readFileSync } from "node:fs";

const INTERVAL_MS = 20;
/** The unit of CPU time in /proc, which Linux keeps at this for all user programs. */
const TICK_MS = 10;

/**
 * Follows the CPU time of other processes through /proc. A perftest process also starts up and
 * warms up, so its total would not tell what the timed part cost.
 */
export class CpuWatch {
  readonly #points: { at: number; cpuMs: number }[] = [];
  readonly #timer: NodeJS.Timeout;

  constructor(pids: readonly number[]) {
    this.#timer = setInterval(() => {
      try {
        const cpuMs = pids.reduce((sum, pid) => sum + cpuMsOf(pid), 0);
        this.#points.push({ at: performance.now(), cpuMs });
      } catch {
        this.stop(); // One of them has ended.
      }
    }, INTERVAL_MS);
  }

  stop(): void {
    clearInterval(this.#timer);
  }

  /** How many cores were busy between two readings of `performance.now()`, if that is known. */
  coresBetween(from: number, to: number): number | undefined {
    const points = this.#points.filter(({ at }) => at >= from && at <= to);
    if (points.length < 3) return undefined;
    const [first, last] = [points[0]!, points.at(-1)!];
    return (last.cpuMs - first.cpuMs) / (last.at - first.at);
  }
}

function cpuMsOf(pid: number): number {
  const stat = readFileSync(`/proc/${pid}/stat`, "latin1");
  const fieldsAfterName = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  const [user, system] = fieldsAfterName.slice(11, 13);
  return (Number(user) + Number(system)) * TICK_MS;
}
