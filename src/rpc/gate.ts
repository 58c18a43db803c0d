import { Queue } from "../base/queue.js";
import type { Scheduler } from "../base/scheduler.js";

/**
 * What an async handler returns, or a source yields, reaches us only some microtasks later. Another
 * handler that ran in between could change it. So whoever starts such code closes the thread's gate,
 * which opens when no microtask is left, as between two messages of a `MessageChannel`.
 */
export class Gate {
  private static readonly byThread = new WeakMap<Scheduler, Gate>();
  private holder: object | undefined = undefined;
  private readonly waiting = new Queue<() => void>();

  static of(scheduler: Scheduler): Gate {
    return Gate.byThread.get(scheduler) ?? new Gate(scheduler);
  }

  private constructor(private readonly scheduler: Scheduler) {
    Gate.byThread.set(scheduler, this);
  }

  get isOpen(): boolean {
    return this.holder === undefined;
  }

  close(holder: object): void {
    if (this.isOpen) this.scheduler.afterContinuations(this.open);
    this.holder = holder;
  }

  /** Calls back when it opens next, in order with the others that wait. */
  wait(callback: () => void): void {
    this.waiting.push(callback);
    if (this.isOpen) this.close(this);
  }

  /** Closes it for `holder`, which has to wait first if this gives a promise. */
  enter(holder: object): Promise<void> | undefined {
    if (this.isOpen) this.close(holder);
    if (this.holder === holder) return undefined;
    return new Promise((resolve) => {
      this.wait(() => {
        this.close(holder);
        resolve();
      });
    });
  }

  private readonly open = (): void => {
    this.holder = undefined;
    while (this.isOpen && this.waiting.length > 0) this.waiting.shift()?.();
  };
}
