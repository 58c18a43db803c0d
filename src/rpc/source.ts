import type { AsyncContext, CaptureContext } from "../base/context.js";

interface NodeStream {
  on(event: "error", listener: (error: unknown) => void): unknown;
  destroy(): unknown;
}

interface WebReader {
  read(): Promise<IteratorResult<unknown>>;
  cancel(): Promise<unknown>;
}

type Iterable = AsyncIterable<unknown> & Partial<NodeStream & { getReader(): WebReader }>;

export const END: IteratorResult<unknown> = { done: true, value: undefined };

/**
 * An async iterable that a call has taken over, and has to end whether or not it reads it. The
 * iterators of Node's streams and of the web's cannot be left while they wait, so those are ended
 * in their own ways.
 */
export class Source {
  private static askingFor: object | undefined = undefined;
  private iterator: AsyncIterator<unknown> | undefined = undefined;
  private released: Promise<unknown> | undefined = undefined;
  /** That in which it was taken over, or last read. Whoever ends the call may be in another's. */
  private context: AsyncContext;
  /** A stream gives one error in several ways: as an event, to its reader, and when it is ended. */
  private readonly told = new Set<unknown>();
  /** The error of a Node stream that its next read would throw. */
  private unread: { readonly error: unknown } | undefined = undefined;

  constructor(
    private readonly iterable: Iterable,
    private readonly captureContext: CaptureContext,
    /** Takes each error that `next` does not throw. */
    private readonly onLateError: (error: unknown) => void,
    private readonly owner?: object,
  ) {
    this.context = captureContext();
    if (!iterable.destroy) return;
    iterable.on?.("error", (error) => {
      if (this.released) this.tellLate(error);
      else this.unread = { error };
    });
  }

  /** The owner of the source that is being asked for an item at this moment, if one is. */
  static get reader(): object | undefined {
    return Source.askingFor;
  }

  inContext<R>(run: () => R): R {
    return this.context.run(run, undefined);
  }

  /** Gives the next item to `take`, or else gives `END`. An item that a caller got would stay alive while that waits. */
  async next(take: (item: unknown) => unknown): Promise<unknown> {
    let next;
    try {
      next = await this.ask();
      if (next.done) this.released ??= Promise.resolve();
      this.context = this.captureContext();
    } catch (error) {
      if (this.released) this.tellLate(error);
      this.told.add(error);
      if (this.released) return END;
      throw error;
    }
    return next.done ? END : take(next.value);
  }

  /** Resolves once it has let go. Its code runs later, on a stack of its own. */
  release(): Promise<unknown> {
    const { iterable } = this;
    const leave = (): unknown => {
      if (this.unread) this.tellLate(this.unread.error);
      if (iterable.on) iterable.destroy?.();
      return (this.iterator ??= this.open()).return?.();
    };
    const start = (): Promise<unknown> => Promise.resolve().then(leave).catch(this.tellLate);
    return (this.released ??= this.inContext(start));
  }

  private readonly tellLate = (error: unknown): void => {
    if (this.told.has(error)) return;
    this.told.add(error);
    this.onLateError(error);
  };

  private ask(): Promise<IteratorResult<unknown>> {
    Source.askingFor = this.owner;
    try {
      return (this.iterator ??= this.open()).next();
    } finally {
      Source.askingFor = undefined;
    }
  }

  private open(): AsyncIterator<unknown> {
    const reader = this.iterable.getReader?.();
    if (!reader) return this.iterable[Symbol.asyncIterator]();
    return { next: () => reader.read(), return: () => reader.cancel().then(() => END) };
  }
}
