// A side that also observes how its thread fares.
import { cpuSeconds } from "../meters.js";
import Side from "../side.js";
import { retainedMemory } from "./memory.js";

const TIMER_MS = 10;

export default class WatchedSide extends Side {
  #timer;
  #dueAt;
  #latenessMs;
  #peakResident;

  startWatching() {
    this.#latenessMs = [];
    this.#peakResident = 0;
    this.#arm();
  }

  stopWatching() {
    clearTimeout(this.#timer);
    // A timer that is overdue now counts too: it may have been starved from the start.
    this.#observe();
    return { latenessMs: this.#latenessMs, peakResident: this.#peakResident };
  }

  cpuSeconds() {
    return cpuSeconds();
  }

  retainedMemory() {
    return retainedMemory();
  }

  #arm() {
    this.#dueAt = performance.now() + TIMER_MS;
    this.#timer = setTimeout(() => {
      this.#observe();
      this.#arm();
    }, TIMER_MS);
  }

  #observe() {
    this.#latenessMs.push(Math.max(0, performance.now() - this.#dueAt));
    this.#peakResident = Math.max(this.#peakResident, process.memoryUsage.rss());
  }
}
