import { ignore } from "../base/errors.js";
import { ReadyQueue } from "../base/ready-queue.js";
import type { Refs } from "../base/refs.js";
import type { Cancel, Scheduler, TurnTask } from "../base/scheduler.js";

/** The longest that ucxjs keeps the event loop to itself. */
const SLICE_MS = 1;
/** Reading the clock costs about as much as a small message, so it is read once per this much work. */
const BYTES_PER_CLOCK_READ = 32 * 1024;
const BYTES_PER_OPERATION = 512;
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** The scheduler of a real thread. */
export abstract class EventLoop implements Scheduler {
  readonly ready: ReadyQueue = new ReadyQueue(this);
  private tasks: TurnTask[] = [];
  private spareTasks: TurnTask[] = [];
  private turnEndDue = false;
  /** The callbacks of `afterContinuations` that are due. The turn's end waits, so that they share a write. */
  private extensions = 0;
  private turnEndWaits = false;
  private loopTurn: Promise<void> | undefined = undefined;
  private sliceEnd = 0;
  private work = 0;
  private late = false;
  private veryLate = false;

  get exhausted(): boolean {
    return this.veryLate;
  }

  after(ms: number, callback: () => void, refs?: Refs): Cancel {
    return ms > MAX_TIMER_MS ? ignore : this.startTimer(ms, callback, refs);
  }

  atTurnEnd(task: TurnTask): void {
    this.tasks.push(task);
    this.requestTurnEnd();
  }

  afterContinuations(callback: () => void): void {
    this.extensions++;
    this.afterMicrotasks(() => {
      this.extensions--;
      callback();
      if (this.extensions > 0 || !this.turnEndWaits) return;
      this.turnEndWaits = false;
      this.afterMicrotasks(this.endTurn);
    });
  }

  /** Also starts the slice: until this resolves, the event loop has not had a turn. */
  nextTurn(): Promise<void> {
    return (this.loopTurn ??= this.startSlice());
  }

  overdue(bytes: number): boolean {
    this.work += BYTES_PER_OPERATION + bytes;
    if (this.work >= BYTES_PER_CLOCK_READ) this.readClock();
    return this.late;
  }

  abstract now(): number;
  abstract anchor(change: 1 | -1): void;
  protected abstract startTimer(ms: number, callback: () => void, refs: Refs | undefined): Cancel;
  /** Calls back once the promise continuations that are due have run. */
  protected abstract afterMicrotasks(callback: () => void): void;
  /** Calls back once timers and I/O have had their turn. */
  protected abstract afterIo(callback: () => void): void;

  protected isLateAt(now: number): boolean {
    void this.nextTurn();
    this.veryLate = now > this.sliceEnd + SLICE_MS;
    return (this.late = now > this.sliceEnd);
  }

  protected requestTurnEnd(): void {
    if (this.markTurnEndDue()) this.afterMicrotasks(this.endTurn);
  }

  /** Gives whether `endTurn` has yet to be scheduled, which the caller must then do. */
  protected markTurnEndDue(): boolean {
    if (this.turnEndDue) return false;
    this.turnEndDue = true;
    return true;
  }

  protected readonly endTurn = (): void => {
    if ((this.turnEndWaits = this.extensions > 0)) return;
    const { tasks } = this;
    this.tasks = this.spareTasks;
    this.spareTasks = tasks;
    this.turnEndDue = false;
    for (const task of tasks) task.endTurn();
    while (tasks.pop());
    if (this.tasks.length === 0) this.onIdle();
  };

  /** The turn has ended and left nothing to do. */
  protected onIdle(): void {
    // A loop that cannot poll just sleeps.
  }

  private readClock(): void {
    this.work = 0;
    this.isLateAt(this.now());
  }

  private startSlice(): Promise<void> {
    this.sliceEnd = this.now() + SLICE_MS;
    return new Promise((resolve) => {
      this.afterIo(() => {
        this.loopTurn = undefined;
        this.late = this.veryLate = false;
        resolve();
      });
    });
  }
}
