import { readFileSync } from "node:fs";

/** Seconds on the system's monotonic clock, which all processes and threads share. */
export function now() {
  return Number(process.hrtime.bigint()) / 1e9;
}

/** User and system time of this process, over all its threads. */
export function cpuSeconds() {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1e6;
}

/** How long this thread has been ready to run while Linux gave its core to another. */
export function preemptedMs() {
  const [, waitingNs] = readFileSync("/proc/thread-self/schedstat", "latin1").split(" ");
  return Number(waitingNs) / 1e6;
}

/** Records the time between marks without allocating. */
export class Laps {
  #marks;
  #count = 0;

  constructor(capacity) {
    this.#marks = new Float64Array(capacity);
  }

  mark() {
    this.#marks[this.#count++] = performance.now();
  }

  seconds() {
    const marks = this.#marks;
    return Array.from({ length: this.#count - 1 }, (_, i) => (marks[i + 1] - marks[i]) / 1e3);
  }
}
