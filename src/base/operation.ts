import { ignore } from "./errors.js";
import type { Budget } from "./ready-queue.js";
import type { OperationHost, Refs } from "./refs.js";
import { reasonOf, unwatchSignal, watchSignal, type Abortable } from "./signals.js";

/**
 * Keeps a rejection from being an "unhandled rejection". A peer can cause one at any time, and must
 * not be able to end a process that sends without awaiting.
 */
export function quiet<T>(promise: Promise<T>): Promise<T> {
  // This `then` does not count as waiting for a `Watched` promise.
  void Promise.prototype.then.call(promise, undefined, ignore);
  return promise;
}

/** A promise that knows whether anything waits for it. `await` calls the `then` of a subclass. */
export class Watched<T> extends Promise<T> {
  private hasListener = false;

  get heard(): boolean {
    return this.hasListener;
  }

  static override get [Symbol.species](): PromiseConstructor {
    return Promise;
  }

  /** A `quiet` copy of `promise`. A turn after it has rejected, `onRejected` is told whether anything heard. */
  static follow<T>(
    promise: Promise<T>,
    budget: Budget,
    onRejected: (heard: boolean, reason: unknown) => void,
  ): Promise<T> {
    const watched = new Watched<T>((resolve, reject) => {
      promise.then(resolve, (reason: unknown) => {
        reject(reason);
        void budget.nextTurn().then(() => onRejected(watched.heard, reason));
      });
    });
    return quiet(watched);
  }

  override then<A = T, B = never>(
    onValue?: ((value: T) => A | PromiseLike<A>) | null,
    onFailure?: ((reason: unknown) => B | PromiseLike<B>) | null,
  ): Promise<A | B> {
    this.hasListener = true;
    return super.then(onValue, onFailure);
  }
}

/** What a send returns when it is done on the spot. */
export const DONE: Promise<void> = Promise.resolve();

/** Runs `callback` once the library's current work is done, so that it may call anything. */
export function afterwards(callback: () => void): void {
  void DONE.then(callback);
}

/**
 * The promise of an operation on so many bytes that is done on the spot. A loop that awaits those
 * would starve timers and I/O, so now and then one resolves only in the next turn.
 */
export function paced(budget: Budget, bytes: number): Promise<void> {
  return budget.overdue(bytes) ? budget.nextTurn() : DONE;
}

/** Something that settles exactly once. One that is done on the spot makes no pending promise. */
export class Operation<T> implements Abortable {
  private done = false;
  private failed = false;
  private outcome: unknown = undefined;
  private signal: AbortSignal | undefined = undefined;
  private refs: Refs | undefined = undefined;
  private waiting: Promise<T> | undefined = undefined;
  private onValue: ((value: never) => void) | undefined = undefined;
  private onFailure: ((reason: unknown) => void) | undefined = undefined;

  get settled(): boolean {
    return this.done;
  }

  /** Whether the program is known to wait for it. */
  get heard(): boolean {
    return this.waiting instanceof Watched && this.waiting.heard;
  }

  /** Call once, after starting the operation. */
  promise(host: OperationHost, signal?: AbortSignal): Promise<T> {
    if (this.failed) return quiet(Promise.reject(this.outcome));
    if (!this.done) return this.wait(host, signal);
    const pace = paced(host.scheduler, 0);
    return pace === DONE ? Promise.resolve(this.outcome as T) : pace.then(() => this.outcome as T);
  }

  resolve(value: T): void {
    if (!this.settle()) return;
    if (this.onValue) this.onValue(value as never);
    else this.outcome = value;
  }

  reject(reason: unknown): void {
    if (!this.settle()) return;
    this.failed = true;
    // Another call that shares the signal may have been aborted first, and have caused this.
    this.outcome = this.signal?.aborted ? reasonOf(this.signal) : reason;
    if (this.waiting) void quiet(this.waiting);
    const inUse = this.reclaimBuffer();
    if (inUse) void inUse.then(() => this.onFailure?.(this.outcome));
    else this.onFailure?.(this.outcome);
  }

  abort(reason: unknown): void {
    if (this.done) return;
    this.reject(reason);
    this.onAbort();
  }

  /** Takes the caller's buffer back from another thread. The rejection waits for what this gives. */
  protected reclaimBuffer(): Promise<void> | undefined {
    return undefined;
  }

  /** Lets go of the caller's buffer, and of the operation's place. Called at most once. */
  protected onAbort(): void {
    // Most have neither.
  }

  /** Whether its promise is to be `Watched`, which makes an `await` slower. */
  protected get isWatched(): boolean {
    return false;
  }

  private wait({ scheduler, refs }: OperationHost, signal: AbortSignal | undefined): Promise<T> {
    (this.refs = refs).hold();
    this.waiting = new (this.isWatched ? Watched<T> : Promise<T>)((resolve, reject) => {
      this.onValue = resolve;
      this.onFailure = reject;
    });
    if (signal) {
      this.signal = signal;
      watchSignal(signal, this, scheduler);
    }
    return this.waiting;
  }

  private settle(): boolean {
    if (this.done) return false;
    this.done = true;
    if (this.refs !== undefined) this.refs.release();
    if (this.signal) unwatchSignal(this.signal, this);
    return true;
  }
}

/** An operation that waits in a set, and leaves it when aborted. */
export class Waiter<T> extends Operation<T> {
  constructor(private readonly waiters: Set<Waiter<T>>) {
    super();
  }

  protected override onAbort(): void {
    this.waiters.delete(this);
  }
}

/** A promise with its controls. It is `quiet`. */
export class Deferred<T> {
  readonly promise: Promise<T>;
  readonly resolve: (value: T) => void;
  readonly reject: (reason: unknown) => void;

  constructor() {
    let controls: Pick<Deferred<T>, "resolve" | "reject"> = { resolve: ignore, reject: ignore };
    this.promise = new Promise((resolve, reject) => (controls = { resolve, reject }));
    this.resolve = controls.resolve;
    this.reject = controls.reject;
    this.promise.catch(ignore);
  }
}

/** `promise`, unless the signal aborts first; `onAbort` then stops the work behind it. */
export function abortable<T>(
  promise: Promise<T>,
  signal: AbortSignal | undefined,
  onAbort: () => void = ignore,
  budget?: Budget,
): Promise<T> {
  if (!signal) return promise;
  const result = new Deferred<T>();
  const target: Abortable = {
    abort(reason) {
      result.reject(reason);
      onAbort();
    },
  };
  if (signal.aborted) target.abort(reasonOf(signal));
  else watchSignal(signal, target, budget);
  void promise.finally(() => unwatchSignal(signal, target)).then(result.resolve, result.reject);
  return result.promise;
}

/**
 * A generator that is left while it waits would go on waiting, and take one more value. `onLeave`
 * has to end that wait.
 */
export function leavable<T>(
  generator: AsyncGenerator<T, void, undefined>,
  onLeave: () => void,
): AsyncGenerator<T, void, undefined> {
  const [finish, fail] = [generator.return.bind(generator), generator.throw.bind(generator)];
  generator.return = (value) => {
    onLeave();
    return finish(value);
  };
  generator.throw = (error: unknown) => {
    onLeave();
    return fail(error);
  };
  return generator;
}
