import type { Scheduler } from "./scheduler.js";

/** Runs pieces of work that cannot be cut, in order, and only as many in one turn as the budget allows. */
export class Turns {
  private waiting = 0;

  constructor(private readonly scheduler: Scheduler) {}

  take<T>(bytes: number, work: () => T): T | Promise<T> {
    const { scheduler } = this;
    if (this.waiting === 0 && !scheduler.overdue(bytes)) return this.run(bytes, work);
    this.waiting++;
    return new Promise((resolve, reject) => {
      scheduler.ready.add(() => {
        this.waiting--;
        try {
          scheduler.overdue(bytes);
          resolve(this.run(bytes, work));
        } catch (error) {
          reject(error);
        }
      });
    });
  }

  private run<T>(bytes: number, work: () => T): T {
    const result = work();
    this.scheduler.overdue(bytes);
    return result;
  }
}
