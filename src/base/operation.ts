import { ignore } from "./errors.js";
import type { Scheduler } from "./scheduler.js";

export interface Abortable {
  abort(reason: unknown): void;
}

/** One listener per signal, so that thousands of operations can share it cheaply and quietly. */
const watchers = new WeakMap<AbortSignal, Set<Abortable>>();

export function watchSignal(signal: AbortSignal, target: Abortable): void {
  const known = watchers.get(signal);
  if (known) {
    known.add(target);
    return;
  }
  const targets = new Set([target]);
  watchers.set(signal, targets);
  // Latest first: aborting an earlier operation could otherwise let a later one start.
  const abortAll = (): void => [...targets].reverse().forEach((each) => each.abort(signal.reason));
  signal.addEventListener("abort", abortAll, { once: true });
}

export function unwatchSignal(signal: AbortSignal, target: Abortable): void {
  watchers.get(signal)?.delete(target);
}

/**
 * Keeps a rejection from being an "unhandled rejection". A peer can cause one at any time, and must
 * not be able to end a process that sends without awaiting.
 */
export function quiet<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore);
  return promise;
}

/** What a send returns when it is done on the spot. */
export const DONE: Promise<void> = Promise.resolve();

/** Something that settles exactly once. One that is done on the spot makes no pending promise. */
export class Operation<T> implements Abortable {
  settled = false;
  private failed = false;
  private outcome: unknown = undefined;
  private signal: AbortSignal | undefined = undefined;
  private waiting: Promise<T> | undefined = undefined;
  private onValue: ((value: never) => void) | undefined = undefined;
  private onFailure: ((reason: unknown) => void) | undefined = undefined;

  /** Call once, after starting the operation. */
  promise(scheduler: Scheduler, signal?: AbortSignal): Promise<T> {
    if (this.failed) return quiet(Promise.reject(this.outcome));
    if (!this.settled) return this.wait(signal);
    return scheduler.overdue(0) ? this.yieldFirst(scheduler) : Promise.resolve(this.outcome as T);
  }

  resolve(value: T): void {
    if (!this.settle()) return;
    if (this.onValue) this.onValue(value as never);
    else this.outcome = value;
  }

  reject(reason: unknown): void {
    if (!this.settle()) return;
    this.failed = true;
    this.outcome = reason;
    this.waiting?.catch(ignore);
    this.onFailure?.(reason);
  }

  /** Overridden to let go of the caller's buffer first. */
  abort(reason: unknown): void {
    this.reject(reason);
  }

  /** A loop of awaited operations that finish on the spot would starve timers and I/O. */
  protected yieldFirst(scheduler: Scheduler): Promise<T> {
    return scheduler.nextTurn().then(() => this.outcome as T);
  }

  private wait(signal: AbortSignal | undefined): Promise<T> {
    this.waiting = new Promise((resolve, reject) => {
      this.onValue = resolve;
      this.onFailure = reject;
    });
    if (signal) {
      this.signal = signal;
      watchSignal(signal, this);
    }
    return this.waiting;
  }

  private settle(): boolean {
    if (this.settled) return false;
    this.settled = true;
    if (this.signal) unwatchSignal(this.signal, this);
    return true;
  }
}

/** An operation that waits in a set, and leaves it when aborted. */
export class Waiter<T> extends Operation<T> {
  constructor(private readonly waiters: Set<Waiter<T>>) {
    super();
  }

  override abort(reason: unknown): void {
    this.waiters.delete(this);
    this.reject(reason);
  }
}

/** A promise with its controls. It is `quiet`. */
export class Deferred<T> {
  readonly promise: Promise<T>;
  resolve: (value: T) => void = ignore;
  reject: (reason: unknown) => void = ignore;

  constructor() {
    this.promise = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
    this.promise.catch(ignore);
  }
}

/** `promise`, unless the signal aborts first; `onAbort` then stops the work behind it. */
export function abortable<T>(
  promise: Promise<T>,
  signal: AbortSignal | undefined,
  onAbort: () => void = ignore,
): Promise<T> {
  if (!signal) return promise;
  const result = new Deferred<T>();
  const target: Abortable = {
    abort(reason) {
      result.reject(reason);
      onAbort();
    },
  };
  if (signal.aborted) target.abort(signal.reason);
  else watchSignal(signal, target);
  void promise.finally(() => unwatchSignal(signal, target)).then(result.resolve, result.reject);
  return result.promise;
}
