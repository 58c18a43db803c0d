import type { Budget } from "./ready-queue.js";

/** A socket, a server or a timer. */
export interface Handle {
  ref(): unknown;
  unref(): unknown;
}

/** What keeps the thread alive for one worker: its handles, or after `unref` only its unfinished work. */
export class Refs {
  private readonly handles = new Set<Handle>();
  private referenced = true;
  private holds = 0;
  private anchored = false;

  constructor(
    private readonly thread: { anchor(change: 1 | -1): void },
    /** The worker may have sent something that the end of the thread would now lose. */
    private readonly onUnref: () => void,
  ) {}

  get isReferenced(): boolean {
    return this.referenced;
  }

  setReferenced(referenced: boolean): void {
    if (referenced === this.referenced) return;
    this.referenced = referenced;
    for (const handle of this.handles)
      if (referenced) handle.ref();
      else handle.unref();
    this.update();
    if (!referenced) this.onUnref();
  }

  /** Gives a function to call once the handle is closed. */
  track(handle: Handle): () => void {
    this.handles.add(handle);
    if (!this.referenced) handle.unref();
    this.update();
    return () => {
      this.handles.delete(handle);
      this.update();
    };
  }

  /** Some work has begun that the thread must stay for. `release` follows. */
  hold(): void {
    if (this.holds++ === 0 && !this.referenced) this.update();
  }

  release(): void {
    if (--this.holds === 0 && this.anchored) this.update();
  }

  private update(): void {
    // Without a handle nothing can happen, and a worker that is not unref'd would not stay either.
    const anchored = !this.referenced && this.holds > 0 && this.handles.size > 0;
    if (anchored !== this.anchored) this.thread.anchor(anchored ? 1 : -1);
    this.anchored = anchored;
  }
}

/** The worker, as an operation that waits needs it. */
export interface OperationHost {
  readonly scheduler: Budget;
  readonly refs: Refs;
}
