import { ignore } from "../base/errors.js";
import { leavable, Waiter } from "../base/operation.js";
import { Queue } from "../base/queue.js";
import type { Worker } from "../index.js";
import { signalArgument, type AbortOptions } from "../worker/arguments.js";

interface Item<T> {
  readonly value: T;
  readonly onTaken: () => void;
}

interface Loop<T> {
  left: boolean;
  taker?: Waiter<T | undefined>;
}

/** A queue between a handler and the calls that wait for what it is given. */
export class AsyncQueue<T> {
  private readonly items = new Queue<Item<T>>();
  private readonly takers = new Set<Waiter<T | undefined>>();
  private holdsSender = true;
  private ended = false;
  private failure: Error | undefined = undefined;
  private loops = 0;
  private onNoLoop = ignore;

  constructor(private readonly worker: Worker) {}

  get size(): number {
    return this.items.length;
  }

  /**
   * If the value has to wait, gives a promise of its being taken. An `onAm` handler returns that, and
   * so the worker's limits bound the queue and hold the sender back.
   */
  put(value: T): Promise<void> | undefined {
    if (this.ended) return undefined;
    const [taker] = this.takers;
    if (taker) this.give(taker, value);
    else if (!this.holdsSender) this.items.push({ value, onTaken: ignore });
    else return new Promise((onTaken) => this.items.push({ value, onTaken }));
    return undefined;
  }

  /** The next value, or undefined after the last. An aborted call takes nothing. */
  take(signal: AbortSignal | undefined, taker = new Waiter(this.takers)): Promise<T | undefined> {
    const item = this.items.shift();
    item?.onTaken();
    if (item || this.ended) return Promise.resolve(item?.value);
    this.takers.add(taker);
    return taker.promise(this.worker.parts.protocols.peers, signal);
  }

  /** Yields every value, and then throws the failure that it has ended with, if any. */
  values(options: AbortOptions | undefined): AsyncGenerator<T, void, undefined> {
    const loop: Loop<T> = { left: false };
    return leavable(this.generate(options, loop), () => {
      loop.left = true;
      if (loop.taker) this.give(loop.taker, undefined);
    });
  }

  /** For when no more can come than the worker has already. */
  releaseSender(): void {
    this.holdsSender = false;
    for (let index = 0; index < this.size; index++) this.items.at(index)?.onTaken();
  }

  /** Takes no more. What it holds stays readable. */
  end(failure?: Error): void {
    if (this.ended) return;
    this.ended = true;
    this.failure = failure;
    this.releaseSender();
    for (const taker of this.takers) this.give(taker, undefined);
  }

  /** Ends it, and gives up what it holds. */
  discard(): T[] {
    this.end();
    const values = [];
    for (let item; (item = this.items.shift());) values.push(item.value);
    return values;
  }

  /** Calls back once no loop is under way, which may be at once. */
  afterLoops(callback: () => void): void {
    if (this.loops === 0) callback();
    else this.onNoLoop = callback;
  }

  private async *generate(
    options: AbortOptions | undefined,
    loop: Loop<T>,
  ): AsyncGenerator<T, void, undefined> {
    this.loops++;
    try {
      while (!loop.left) {
        const value = await this.take(
          signalArgument(options),
          (loop.taker = new Waiter(this.takers)),
        );
        if (value === undefined) break;
        yield value;
      }
      if (this.failure && !loop.left) throw this.failure;
    } finally {
      if (--this.loops === 0) this.onNoLoop();
    }
  }

  private give(taker: Waiter<T | undefined>, value: T | undefined): void {
    this.takers.delete(taker);
    taker.resolve(value);
  }
}
