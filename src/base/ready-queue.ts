import { Queue } from "./queue.js";

/** How long the library may keep the event loop to itself. */
export interface Budget {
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

/** The jobs of one thread that wait for time. Each turn serves them in order while the budget lasts. */
export class ReadyQueue {
  private readonly waiting = new Queue<() => void>();

  constructor(readonly budget: Budget) {}

  add(resume: () => void): void {
    if (this.waiting.length === 0) this.requestTurn();
    this.waiting.push(resume);
  }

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

/** Starts on the steps now, and goes on in later turns when the budget is spent. */
export function runSteps(ready: ReadyQueue, steps: Steps): Promise<void> {
  const iterator = steps[Symbol.iterator]();
  return new Promise((resolve, fail) => {
    const step = (): number => {
      const next = iterator.next();
      if (!next.done) return next.value;
      resolve();
      return IDLE;
    };
    new Job(ready, { step, fail }).run();
  });
}

/** Runs steps that are known to be few, whatever the budget. */
export function finishSteps(steps: Steps): void {
  const iterator = steps[Symbol.iterator]();
  while (!iterator.next().done);
}

/** A list is worked off in steps of this many items, so a short one is done on the spot. */
const ITEMS_PER_STEP = 256;
/** Settling an operation takes about as long as copying so many bytes. */
const ITEM_WEIGHT = 1024;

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
