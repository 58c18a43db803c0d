/** On idle cores a process is preempted less than once a millisecond. */
const MAX_PREEMPTIONS_PER_MS = 4;
const WINDOW_MS = 1;
/** Powers of two, so that a long rest ends together with a shorter one. */
const [MIN_REST_MS, SCARCE_REST_MS, MAX_REST_MS] = [1, 8, 256];
/** What a catch adds to the reserve, as a share of the spin: about the wake-up that it has saved. */
const CATCH_SHARE = 1 / 4;
/** And what time adds, as a share of itself. */
const TIME_SHARE = 1 / 128;
const MAX_RESERVE_MS = 1;
const MAX_RESERVE_SPINS = 10;
/** So many catches in time pay for the miss that ends them. */
const PAYING_CATCHES = 6;

export interface Machine {
  readonly cores: number;
  /** The time of day at which `now` was 0. */
  readonly timeOrigin: number;
  /** How often the process has been preempted so far. */
  preemptions(): number;
}

/**
 * Decides when to spin, and for how long. Two peers that both spin answer each other in time, but one
 * that sleeps may take longer to wake than the other spins, and then that one goes to sleep too. So a
 * spin may run over by a reserve that is earned slowly, and rests end at round times of day, at
 * which both peers try again together.
 */
export class SpinPolicy {
  private resting: boolean;
  private restsUntil = Infinity;
  private restMs = 0;
  /** 0 until the clock is first read after activity. */
  private deadline = 0;
  private reserveMs = 0;
  private timeOfOvertime = 0;
  private overran = false;
  private catches = 0;
  private windowStart = -Infinity;
  private preemptions = 0;

  constructor(
    private readonly machine: Machine,
    private readonly clock: { now(): number },
  ) {
    this.resting = machine.cores < 2;
  }

  get rests(): boolean {
    return (this.resting &&= this.clock.now() < this.restsUntil);
  }

  /**
   * A spin on a socket that shares its core with the peer only delays the answer, and yet often catches
   * it, so its success shows nothing. Being preempted does.
   */
  checkCore(): void {
    const now = this.clock.now();
    const elapsed = now - this.windowStart;
    if (elapsed < WINDOW_MS) return;
    const total = this.machine.preemptions();
    const scarce = total - this.preemptions > MAX_PREEMPTIONS_PER_MS * elapsed;
    this.preemptions = total;
    this.windowStart = now;
    if (scarce) this.rest(Math.max(2 * this.restMs, SCARCE_REST_MS));
    else if (this.catches === PAYING_CATCHES) this.restMs >>= 1;
  }

  /** Something was sent or received, so the spin's time starts anew. */
  onActivity(): void {
    this.deadline = 0;
  }

  mayGoOn(now: number, spinMs: number): boolean {
    const overtime = now - (this.deadline ||= now + spinMs);
    if (overtime <= 0) return true;
    const earned = this.reserveMs + (now - this.timeOfOvertime) * TIME_SHARE;
    const left = Math.min(earned, MAX_RESERVE_MS, MAX_RESERVE_SPINS * spinMs) - overtime;
    this.deadline = this.timeOfOvertime = now;
    this.reserveMs = Math.max(0, left);
    this.overran = true;
    return left >= 0;
  }

  onCatch(spinMs: number): void {
    this.reserveMs += spinMs * CATCH_SHARE;
    if (this.catches < PAYING_CATCHES && !this.overran) this.catches++;
    this.overran = false;
  }

  onMiss(): void {
    this.overran = false;
    if (this.catches < PAYING_CATCHES) this.rest(Math.max(2 * this.restMs, MIN_REST_MS));
    else this.restMs = this.catches = 0;
  }

  private rest(ms: number): void {
    const now = this.clock.now();
    const length = (this.restMs = Math.min(ms, MAX_REST_MS));
    this.resting = true;
    this.restsUntil = now + length - ((this.machine.timeOrigin + now) % length);
    this.catches = 0;
    // What happens during a rest says nothing of spinning.
    this.windowStart = -Infinity;
  }
}
