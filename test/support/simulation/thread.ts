import { ignore } from "../../../src/base/errors.js";
import { ReadyQueue } from "../../../src/base/ready-queue.js";
import type { Cancel, Scheduler, TurnTask } from "../../../src/base/scheduler.js";
import type { Clock } from "./clock.js";

/** One worker's event loop on the virtual clock. It can be frozen, as by SIGSTOP or a long computation. */
export class Thread implements Scheduler {
  readonly ready = new ReadyQueue(this);
  /** Timers that would keep a real thread alive. */
  timers = 0;
  private freezes = 0;
  private overdueTimers: (() => void)[] = [];
  private waitingIo: (() => void)[] = [];
  private loopTurn: Promise<void> | undefined = undefined;
  private work = 0;

  constructor(
    private readonly clock: Clock,
    /** Stands in for the time slice: so many operations fit in one. */
    private readonly operationsPerSlice: number,
  ) {}

  get frozen(): boolean {
    return this.freezes > 0;
  }

  now(): number {
    return this.clock.now;
  }

  after(ms: number, callback: () => void): Cancel {
    if (ms === Infinity) return ignore;
    let live = true;
    const retire = (): void => {
      if (live) this.timers--;
      live = false;
    };
    const fire = (): void => {
      if (this.frozen) this.overdueTimers.push(fire);
      else if (live) {
        retire();
        callback();
      }
    };
    const cancel = this.clock.after(ms, fire);
    this.timers++;
    return () => {
      retire();
      cancel();
    };
  }

  anchor(): void {}

  /** Reports I/O, which waits while the thread is frozen. */
  post(ms: number, callback: () => void): void {
    const fire = (): void => {
      if (this.frozen) this.waitingIo.push(fire);
      else callback();
    };
    this.clock.after(ms, fire);
  }

  atTurnEnd(task: TurnTask): void {
    this.clock.atTurnEnd(task);
  }

  afterContinuations(callback: () => void): void {
    this.clock.atTurnEnd({ endTurn: callback });
  }

  nextTurn(): Promise<void> {
    return (this.loopTurn ??= new Promise((resolve) => {
      this.post(0, () => {
        this.loopTurn = undefined;
        this.work = 0;
        resolve();
      });
    }));
  }

  readonly exhausted = true;

  overdue(): boolean {
    if (++this.work < this.operationsPerSlice) return false;
    void this.nextTurn();
    return true;
  }

  freeze(): void {
    this.freezes++;
  }

  /** As in Node, overdue timers run before the data that is already waiting. */
  thaw(): void {
    if (--this.freezes > 0) return;
    const waiting = [...this.overdueTimers, ...this.waitingIo];
    this.overdueTimers = [];
    this.waitingIo = [];
    for (const fire of waiting) this.clock.after(0, fire);
  }
}
