import { UcxError } from "../base/errors.js";
import { unwatchSignal, watchSignal, type Abortable } from "../base/operation.js";
import type { Cancel, Scheduler } from "../base/scheduler.js";

/** One try at a connection: a signal that aborts at a deadline, or when it is called off. */
export class Attempt implements Abortable {
  /** Finishes "timed out while ...". Kept up to date, so that a timeout names its cause. */
  stage = "connecting";
  private readonly controller = new AbortController();

  get signal(): AbortSignal {
    return this.controller.signal;
  }

  abort(reason: unknown): void {
    this.controller.abort(reason);
  }
}

export interface Deadline {
  readonly ms: number;
  /** The option that sets it. */
  readonly name: string;
}

/** Attempts under way, which can be called off together. Past `capacity` the oldest gives way. */
export class Attempts {
  private readonly running = new Map<Attempt, Cancel>();
  private closedBy: UcxError | undefined = undefined;

  constructor(
    private readonly scheduler: Scheduler,
    private readonly deadline: Deadline,
    private readonly capacity = Infinity,
  ) {}

  async run<T>(
    work: (attempt: Attempt) => Promise<T>,
    signal?: AbortSignal,
    attempt = new Attempt(),
  ): Promise<T> {
    const { ms, name } = this.deadline;
    const expire = (): void =>
      attempt.abort(
        new UcxError(
          "UCS_ERR_TIMED_OUT",
          `timed out after ${ms} ms (${name}) while ${attempt.stage}`,
        ),
      );
    if (this.running.size >= this.capacity) this.evictOldest();
    this.running.set(attempt, this.scheduler.after(ms, expire));
    if (this.closedBy) attempt.abort(this.closedBy);
    if (signal) watchSignal(signal, attempt);
    try {
      return await work(attempt);
    } finally {
      this.forget(attempt);
      if (signal) unwatchSignal(signal, attempt);
    }
  }

  close(reason: UcxError): void {
    this.closedBy = reason;
    for (const attempt of this.running.keys()) attempt.abort(reason);
  }

  private forget(attempt: Attempt): void {
    this.running.get(attempt)?.();
    this.running.delete(attempt);
  }

  private evictOldest(): void {
    const [oldest] = this.running.keys();
    if (!oldest) return;
    this.forget(oldest);
    oldest.abort(new UcxError("UCS_ERR_EXCEEDS_LIMIT", "too many handshakes at once"));
  }
}
