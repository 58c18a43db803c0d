import { Queue } from "./queue.js";

/** How long the library may keep the event loop to itself. */
export interface Budget {
  readonly ready: ReadyQueue;
  /** Resolves after the event loop has served timers and I/O. */
  nextTurn(): Promise<void>;
  /** Accounts for one operation on so many bytes, and says whether it is time for `nextTurn`. */
  overdue(bytes: number): boolean;
}

/** What a step gives when there was nothing to do. */
export const IDLE = -1;

/** Anything that can take longer than the budget allows, cut into steps. */
export interface Work {
  /** Does a little, and gives the bytes that it handled, or `IDLE`. */
  step(): number;
  /** A run of steps has ended, for lack of work or of time. */
  afterSteps?(): void;
  /** Takes what a step threw. */
  fail(error: unknown): void;
}

/** A list is worked off in steps of this many items. */
const ITEMS_PER_STEP = 32;
/** Settling an operation takes about as long as copying so many bytes. */
const ITEM_WEIGHT = 1024;
/** Most starts have far fewer items than they may, and a look at the clock for each would show. */
const START_WEIGHT = ITEM_WEIGHT / 8;
/** So many items may begin after the budget is spent. A program with few peers thus never waits. */
const LATE_ITEMS = 256;

/** The jobs of one thread that wait for time. Each turn serves them in order while the budget lasts. */
export class ReadyQueue {
  private readonly waiting = new Queue<() => void>();
  /** They share one place in `waiting`, so that thousands of them hold up no other job. */
  private readonly starts = new Queue<() => void>();
  private lateItems = 0;

  constructor(readonly budget: Budget) {}

  add(resume: () => void): void {
    if (this.waiting.length === 0) this.requestTurn();
    this.waiting.push(resume);
  }

  /**
   * Calls `start` now, unless much else has begun since the budget was spent. What is short for one
   * peer is long for thousands, so work that can come for all of them at once begins here.
   */
  soon(start: () => void, items = ITEMS_PER_STEP): void {
    if (this.hasTimeFor(items)) {
      start();
      return;
    }
    if (this.starts.length === 0) this.add(this.serveStarts);
    this.starts.push(start);
  }

  private hasTimeFor(items: number): boolean {
    const { budget, lateItems } = this;
    if (!budget.overdue(items * START_WEIGHT)) return true;
    if (lateItems === 0) void budget.nextTurn().then(() => (this.lateItems = 0));
    this.lateItems += items;
    return lateItems < LATE_ITEMS;
  }

  private readonly serveStarts = (): void => {
    const { starts, budget } = this;
    do {
      starts.peek()?.();
      starts.shift();
    } while (starts.length > 0 && !budget.overdue(ITEMS_PER_STEP * ITEM_WEIGHT));
    if (starts.length > 0) this.add(this.serveStarts);
  };

  private requestTurn(): void {
    void this.budget.nextTurn().then(this.serve);
  }

  private readonly serve = (): void => {
    const { waiting, budget } = this;
    // The front keeps its place while it runs, so that `add` sees a queue that is being served.
    for (let left = waiting.length; left > 0; left--) {
      waiting.peek()?.();
      waiting.shift();
      if (budget.overdue(0)) break;
    }
    if (waiting.length > 0) this.requestTurn();
  };
}

/** Runs `Work` within the budget, and the rest of it in later turns. It is never entered twice. */
export class Job {
  private running = false;
  private again = false;
  private queued = false;

  constructor(
    private readonly ready: ReadyQueue,
    private readonly work: Work,
  ) {}

  /** Whether it has work left that lacks only time. */
  get waiting(): boolean {
    return this.queued;
  }

  private get changed(): boolean {
    return this.again && !this.queued;
  }

  /** Steps now, unless the job is running or waits for its turn: that run sees the change. */
  run(): void {
    this.again = true;
    if (this.running || this.queued) return;
    this.running = true;
    try {
      while (this.runSteps());
    } catch (error) {
      this.work.fail(error);
    }
    this.running = false;
  }

  runNextTurn(): void {
    if (this.queued) return;
    this.queued = true;
    this.ready.add(() => {
      this.queued = false;
      this.run();
    });
  }

  /** Gives whether something has changed since the last step, and there is time for it. */
  private runSteps(): boolean {
    const { work, ready } = this;
    for (;;) {
      this.again = false;
      const bytes = work.step();
      if (bytes === IDLE) break;
      if (!ready.budget.overdue(bytes)) continue;
      this.runNextTurn();
      break;
    }
    work.afterSteps?.();
    return this.changed;
  }
}

/** Work as a generator, which yields the bytes of each step that it has done. */
export type Steps = Iterable<number>;

/** Starts on the steps `soon`, and goes on in later turns when the budget is spent. */
export function runSteps(ready: ReadyQueue, steps: Steps): Promise<void> {
  const iterator = steps[Symbol.iterator]();
  return new Promise((resolve, fail) => {
    const step = (): number => {
      const next = iterator.next();
      if (!next.done) return next.value;
      resolve();
      return IDLE;
    };
    ready.soon(() => new Job(ready, { step, fail }).run());
  });
}

/** Runs steps that are known to be few, whatever the budget. */
export function finishSteps(steps: Steps): void {
  const iterator = steps[Symbol.iterator]();
  while (!iterator.next().done);
}

/** Calls `visit` with each item that `next` gives. A null is a step that was spent on looking. */
export function* eachOf<T>(next: () => T | null | undefined, visit: (item: T) => void): Steps {
  for (let count = 1, item; (item = next()) !== undefined; count++) {
    if (item !== null) visit(item);
    if (item === null || count % ITEMS_PER_STEP === 0) yield ITEMS_PER_STEP * ITEM_WEIGHT;
  }
}

export function eachIn<T>(items: Iterable<T>, visit: (item: T) => void): Steps {
  const iterator = items[Symbol.iterator]();
  return eachOf(() => iterator.next().value as T | undefined, visit);
}
