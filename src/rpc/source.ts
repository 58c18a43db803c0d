import type { AsyncContext, CaptureContext } from "../base/context.js";
import { ignore } from "../base/errors.js";

interface NodeStream {
  on(event: "error", listener: () => void): unknown;
  destroy(): unknown;
}

interface WebReader {
  read(): Promise<IteratorResult<unknown>>;
  cancel(): Promise<unknown>;
}

type Iterable = AsyncIterable<unknown> & Partial<NodeStream & { getReader(): WebReader }>;

/**
 * An async iterable that a call has taken over, and has to end whether or not it reads it. The
 * iterators of Node's streams and of the web's cannot be left while they wait, so those are ended
 * in their own ways.
 */
export class Source {
  private iterator: AsyncIterator<unknown> | undefined = undefined;
  private released: Promise<unknown> | undefined = undefined;
  /** That in which it was taken over, or last read. Whoever ends the call may be in another's. */
  private context: AsyncContext;

  constructor(
    private readonly iterable: Iterable,
    private readonly captureContext: CaptureContext,
  ) {
    this.context = captureContext();
    // An error without a listener would end the process. Reading still throws it.
    if (iterable.destroy) iterable.on?.("error", ignore);
  }

  inContext<R>(run: () => R): R {
    return this.context.run(run, undefined);
  }

  async next(): Promise<IteratorResult<unknown>> {
    const next = await (this.iterator ??= this.open()).next();
    if (next.done) this.released ??= Promise.resolve();
    this.context = this.captureContext();
    return next;
  }

  /** Resolves once it has let go. Its code runs later, on a stack of its own. */
  release(): Promise<unknown> {
    const { iterable } = this;
    const leave = (): unknown => {
      if (iterable.on) iterable.destroy?.();
      return (this.iterator ??= this.open()).return?.();
    };
    return (this.released ??= this.inContext(() => Promise.resolve().then(leave).catch(ignore)));
  }

  private open(): AsyncIterator<unknown> {
    const reader = this.iterable.getReader?.();
    if (!reader) return this.iterable[Symbol.asyncIterator]();
    return {
      next: () => reader.read(),
      return: () => reader.cancel().then(() => ({ done: true, value: undefined })),
    };
  }
}
