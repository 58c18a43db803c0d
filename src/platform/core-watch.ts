import { availableParallelism } from "node:os";

/** On idle cores a process is preempted less than once a millisecond. */
const MAX_PREEMPTIONS_PER_MS = 4;
const WINDOW_MS = 1;
const [FIRST_REST_MS, MAX_REST_MS] = [8, 256];

/**
 * Says whether there is a core to spin on. A spin that shares its core with the peer only delays the
 * answer, and yet often catches it, so its success shows nothing. Being preempted does.
 */
export class CoreWatch {
  private restsUntil = availableParallelism() > 1 ? 0 : Infinity;
  private restMs = FIRST_REST_MS;
  private windowStart = -Infinity;
  private preemptions = 0;

  restsAt(now: number): boolean {
    return now < this.restsUntil;
  }

  maySpin(now: number): boolean {
    if (this.restsAt(now)) return false;
    const elapsed = now - this.windowStart;
    if (elapsed < WINDOW_MS) return true;
    const { involuntaryContextSwitches: total } = process.resourceUsage();
    const scarce = total - this.preemptions > MAX_PREEMPTIONS_PER_MS * elapsed;
    this.preemptions = total;
    // What happens during a rest says nothing of spinning.
    this.windowStart = scarce ? -Infinity : now;
    if (scarce) this.restsUntil = now + this.restMs;
    if (elapsed < Infinity)
      this.restMs = Math.max(
        FIRST_REST_MS,
        Math.min(MAX_REST_MS, this.restMs * (scarce ? 2 : 0.75)),
      );
    return !scarce;
  }
}
