import type { Cancel, TurnTask } from "../../../src/base/scheduler.js";

interface Event {
  readonly time: number;
  readonly order: number;
  callback: (() => void) | undefined;
}

/** Node's own loop is served this often, so that a test that hangs still times out. */
const TURNS_PER_REAL_TURN = 2000;
const MAX_TURNS_AT_ONE_TIME = 5_000_000;

function isBefore(a: Event, b: Event): boolean {
  return a.time < b.time || (a.time === b.time && a.order < b.order);
}

/**
 * Virtual time. It runs one event per turn, and moves on by itself once every promise continuation
 * has run, so a test needs only `await`.
 */
export class Clock {
  now = 0;
  /** Gets what would be an uncaught exception in a real process. */
  onCrash = (error: unknown): void => {
    throw error;
  };
  private turns = 0;
  private turnsAtThisTime = 0;
  private readonly heap: Event[] = [];
  private tasks: TurnTask[] = [];
  private lastOrder = 0;
  private running = false;
  private stopped = false;

  after(ms: number, callback: () => void): Cancel {
    const event: Event = { time: this.now + ms, order: ++this.lastOrder, callback };
    this.push(event);
    this.wake();
    return () => (event.callback = undefined);
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => this.after(ms, resolve));
  }

  atTurnEnd(task: TurnTask): void {
    this.tasks.push(task);
    this.wake();
  }

  stop(): void {
    this.stopped = true;
  }

  private wake(): void {
    if (this.running) return;
    this.running = true;
    this.continue();
  }

  /** A tick that is queued from a microtask runs only when no microtask is left. */
  private continue(): void {
    void Promise.resolve().then(this.queueTurn);
  }

  private readonly queueTurn = (): void => {
    if (++this.turns % TURNS_PER_REAL_TURN === 0) setImmediate(this.turn);
    else process.nextTick(this.turn);
  };

  private readonly turn = (): void => {
    this.running = !this.stopped && (this.tasks.length > 0 || this.heap.length > 0);
    if (!this.running) return;
    try {
      if (++this.turnsAtThisTime === MAX_TURNS_AT_ONE_TIME)
        throw new Error("the clock is stuck in a busy loop");
      if (this.tasks.length > 0) this.endTurn();
      else this.runNextEvent();
    } catch (error) {
      this.onCrash(error);
    } finally {
      this.continue();
    }
  };

  private endTurn(): void {
    const { tasks } = this;
    this.tasks = [];
    for (const task of tasks) task.endTurn();
  }

  private runNextEvent(): void {
    while (this.heap.length > 0) {
      const { time, callback } = this.pop();
      if (!callback) continue;
      if (time > this.now) this.turnsAtThisTime = 0;
      this.now = time;
      callback();
      return;
    }
  }

  private push(event: Event): void {
    const { heap } = this;
    let index = heap.length;
    for (let parent; index > 0 && isBefore(event, heap[(parent = (index - 1) >> 1)]);) {
      heap[index] = heap[parent];
      index = parent;
    }
    heap[index] = event;
  }

  private pop(): Event {
    const { heap } = this;
    const [first] = heap;
    const last = heap.pop()!;
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child++;
      if (!isBefore(heap[child], last)) break;
      heap[index] = heap[child];
      index = child;
    }
    heap[index] = last;
    return first;
  }
}
