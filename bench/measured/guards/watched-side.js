// A side that also observes how its thread fares.
import { cpuSeconds, preemptedMs } from "../meters.js";
import Side from "../side.js";
import { retainedMemory } from "./memory.js";

const TIMER_MS = 10;

export default class WatchedSide extends Side {
  #timer;
  #dueAt;
  #preemptedAtArming;
  #latenessMs;
  #ownLatenessMs;
  #peakResident;

  startWatching() {
    this.#latenessMs = [];
    this.#ownLatenessMs = [];
    this.#peakResident = 0;
    this.#arm();
  }

  stopWatching() {
    clearTimeout(this.#timer);
    // A timer that is overdue now counts too: it may have been starved from the start.
    this.#observe();
    return {
      latenessMs: this.#latenessMs,
      ownLatenessMs: this.#ownLatenessMs,
      peakResident: this.#peakResident,
    };
  }

  cpuSeconds() {
    return cpuSeconds();
  }

  retainedMemory() {
    return retainedMemory();
  }

  #arm() {
    this.#preemptedAtArming = preemptedMs();
    this.#dueAt = performance.now() + TIMER_MS;
    this.#timer = setTimeout(() => {
      this.#observe();
      this.#arm();
    }, TIMER_MS);
  }

  #observe() {
    const lateMs = Math.max(0, performance.now() - this.#dueAt);
    this.#latenessMs.push(lateMs);
    this.#ownLatenessMs.push(Math.max(0, lateMs - (preemptedMs() - this.#preemptedAtArming)));
    this.#peakResident = Math.max(this.#peakResident, process.memoryUsage.rss());
  }
}
