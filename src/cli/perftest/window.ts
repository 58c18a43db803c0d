/** Keeps count of unfinished operations, so that a loop can start the next without awaiting each. */
export class Window {
  private unfinished = 0;
  private wake: (() => void) | undefined;
  private failure: { readonly cause: unknown } | undefined;

  /** `onFailure` hears at once, because the loop may be waiting for something else. */
  constructor(
    readonly size: number,
    private readonly onFailure: (cause: unknown) => void,
  ) {}

  /** Stays true after a failure, which `room` then throws. */
  get full(): boolean {
    return this.unfinished >= this.size || this.failure !== undefined;
  }

  add(operation: Promise<unknown>): void {
    this.unfinished++;
    operation.then(this.onDone, this.onError);
  }

  room(): Promise<void> {
    return this.fewerThan(this.size);
  }

  drained(): Promise<void> {
    return this.fewerThan(1);
  }

  private async fewerThan(count: number): Promise<void> {
    while (this.unfinished >= count && !this.failure) {
      await new Promise<void>((resolve) => (this.wake = resolve));
    }
    if (this.failure) throw this.failure.cause;
  }

  private readonly onDone = (): void => {
    this.unfinished--;
    this.wake?.();
    this.wake = undefined;
  };

  private readonly onError = (cause: unknown): void => {
    this.failure ??= { cause };
    this.onFailure(cause);
    this.onDone();
  };
}
