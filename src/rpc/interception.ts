import { ignore, UcxError } from "../base/errors.js";
import type { Cancel, Scheduler } from "../base/scheduler.js";
import { unwatchSignal, watchSignal, type Abortable } from "../base/signals.js";
import { nameOfCall } from "./failures.js";
import type { ClientCall } from "./types.js";

/**
 * A call whose interceptor waits before its first `next`. No `OutgoingCall` exists yet, so this one
 * answers to the call's signal and its time, and to the client's close.
 */
export class Interception implements Abortable {
  readonly outcome: Promise<unknown>;
  /** Resolves once the wait is over, however that came. */
  readonly ended: Promise<void>;
  private reject: (reason: unknown) => void = ignore;
  private onEnded: () => void = ignore;
  private readonly cancelTimer: Cancel;
  private aborted: { readonly reason: unknown } | undefined = undefined;
  private waiting = true;

  constructor(
    readonly call: ClientCall,
    given: PromiseLike<unknown>,
    scheduler: Scheduler,
  ) {
    const { method, signal, timeoutMs = Infinity } = call;
    this.ended = new Promise((resolve) => (this.onEnded = resolve));
    this.outcome = new Promise((resolve, reject) => {
      this.reject = reject;
      Promise.resolve(given)
        .finally(() => this.end())
        .then(resolve, reject);
    });
    this.cancelTimer = scheduler.after(timeoutMs, () => {
      const message = `${nameOfCall(method)} timed out after ${timeoutMs} ms (timeoutMs) waiting for its interceptor, and did not run`;
      this.abort(new UcxError("UCS_ERR_TIMED_OUT", message));
    });
    if (signal?.aborted) this.abort(signal.reason);
    else if (signal) watchSignal(signal, this, scheduler);
  }

  /** The interceptor calls `next`. Throws if its caller has been told that the call did not run. */
  onNext(): void {
    if (this.aborted) throw this.aborted.reason;
    this.end();
  }

  abort(reason: unknown): void {
    if (!this.waiting) return;
    this.aborted = { reason };
    this.reject(reason);
    this.end();
  }

  private end(): void {
    const { signal } = this.call;
    if (!this.waiting) return;
    this.waiting = false;
    this.cancelTimer();
    if (signal) unwatchSignal(signal, this);
    this.onEnded();
  }
}
