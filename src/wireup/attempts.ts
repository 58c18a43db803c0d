import { UcxError } from "../base/errors.js";
import type { Refs } from "../base/refs.js";
import type { Cancel, Scheduler } from "../base/scheduler.js";
import { unwatchSignal, watchSignal, type Abortable } from "../base/signals.js";
import type { PendingOperation } from "../protocols/peer/pending.js";

/** One try at a connection: a signal that aborts at a deadline, or when it is called off. */
export class Attempt implements Abortable {
  /** Finishes "timed out while ...". Kept up to date, so that a timeout names its cause. */
  stage = "connecting";
  /** Whom the program has dialled or accepted. A stranger has no name here. */
  peer: string | undefined = undefined;
  /** Made on demand, as a signal would be the dearest part of a connection's end. */
  private controller: AbortController | undefined = undefined;
  private aborted: { readonly reason: unknown } | undefined = undefined;

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.aborted) this.controller.abort(this.aborted.reason);
    return this.controller.signal;
  }

  abort(reason: unknown): void {
    this.aborted ??= { reason };
    this.controller?.abort(reason);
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
    private readonly host: { readonly scheduler: Scheduler; readonly refs: Refs },
    private readonly deadline: Deadline,
    private readonly capacity?: number,
  ) {}

  async run<T>(
    work: (attempt: Attempt) => Promise<T>,
    signal?: AbortSignal,
    attempt = new Attempt(),
  ): Promise<T> {
    const { ms, name } = this.deadline;
    const { scheduler, refs } = this.host;
    // Only a stranger's attempts have a capacity, and those must not keep the thread alive.
    const isOurs = this.capacity === undefined;
    const expire = (): void =>
      attempt.abort(
        new UcxError(
          "UCS_ERR_TIMED_OUT",
          `timed out after ${ms} ms (${name}) while ${attempt.stage}`,
        ),
      );
    if (this.running.size >= (this.capacity ?? Infinity)) this.evictOldest();
    this.running.set(attempt, scheduler.after(ms, expire, refs));
    if (isOurs) refs.hold();
    if (this.closedBy) attempt.abort(this.closedBy);
    if (signal) watchSignal(signal, attempt, scheduler);
    try {
      return await work(attempt);
    } finally {
      this.forget(attempt);
      if (isOurs) refs.release();
      if (signal) unwatchSignal(signal, attempt);
    }
  }

  describeConnects(): PendingOperation[] {
    return [...this.running.keys()].flatMap(({ peer, stage }) =>
      peer === undefined ? [] : { operation: "connect", waitingFor: stage, peer },
    );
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
