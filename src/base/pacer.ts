import type { Scheduler } from "./scheduler.js";

/** Runs pieces of work that cannot be cut, in order, and only as many in one turn as the budget allows. */
export class Pacer {
  private waiting = 0;

  constructor(private readonly scheduler: Scheduler) {}

  run<T>(bytes: number, work: () => T): T | Promise<T> {
    const { scheduler } = this;
    if (this.waiting === 0 && !scheduler.overdue(bytes)) return this.runNow(bytes, work);
    this.waiting++;
    return new Promise((resolve, reject) => {
      scheduler.ready.add(() => {
        this.waiting--;
        try {
          scheduler.overdue(bytes);
          resolve(this.runNow(bytes, work));
        } catch (error) {
          reject(error);
        }
      });
    });
  }

  private runNow<T>(bytes: number, work: () => T): T {
    const result = work();
    this.scheduler.overdue(bytes);
    return result;
  }
}
