import { ignore } from "../base/errors.js";
import { leavable } from "../base/operation.js";
import { Queue } from "../base/queue.js";
import { signalArgument, type AbortOptions } from "../worker/arguments.js";
import { LONGEST_DELAY_MS, onAbort } from "./waiting.js";

interface Letter<T> {
  readonly value: T;
  readonly onTaken: () => void;
}

/** A queue between a handler and the calls that wait for what it is given. */
export class Mailbox<T> {
  private readonly letters = new Queue<Letter<T>>();
  private readonly takers = new Set<(value: T | undefined) => void>();
  private holdsSender = true;
  private ended = false;
  private failure: Error | undefined = undefined;
  private loops = 0;
  private onNoLoop = ignore;

  get size(): number {
    return this.letters.length;
  }

  /**
   * If the value has to wait, gives a promise of its being taken. An `onAm` handler returns that, and
   * so the worker's limits bound the queue and hold the sender back.
   */
  put(value: T): Promise<void> | undefined {
    if (this.ended) return undefined;
    const [taker] = this.takers;
    if (taker) taker(value);
    else if (!this.holdsSender) this.letters.push({ value, onTaken: ignore });
    else return new Promise((onTaken) => this.letters.push({ value, onTaken }));
    return undefined;
  }

  /** The next value, or undefined after the last. An aborted call takes nothing, nor one that has `left`. */
  take(signal: AbortSignal | undefined, left?: AbortSignal): Promise<T | undefined> {
    const letter = this.letters.shift();
    letter?.onTaken();
    return letter || this.ended ? Promise.resolve(letter?.value) : this.wait(signal, left);
  }

  /** Yields every value, and then throws the failure that it has ended with, if any. */
  values(options: AbortOptions | undefined): AsyncGenerator<T, void, undefined> {
    const leaving = new AbortController();
    return leavable(this.generate(options, leaving.signal), () => leaving.abort());
  }

  /** For when no more can come than the worker has already. */
  releaseSender(): void {
    this.holdsSender = false;
    for (let index = 0; index < this.size; index++) this.letters.at(index)?.onTaken();
  }

  /** Takes no more. What it holds stays readable. */
  end(failure?: Error): void {
    if (this.ended) return;
    this.ended = true;
    this.failure = failure;
    this.releaseSender();
    for (const taker of this.takers) taker(undefined);
  }

  /** Ends it, and gives up what it holds. */
  discard(): T[] {
    this.end();
    const values = [];
    for (let letter; (letter = this.letters.shift());) values.push(letter.value);
    return values;
  }

  /** Calls back once no loop is under way, which may be at once. */
  afterLoops(callback: () => void): void {
    if (this.loops === 0) callback();
    else this.onNoLoop = callback;
  }

  private async *generate(
    options: AbortOptions | undefined,
    left: AbortSignal,
  ): AsyncGenerator<T, void, undefined> {
    this.loops++;
    try {
      for (let value; !left.aborted && (value = await this.take(signalArgument(options), left));)
        yield value;
      if (this.failure && !left.aborted) throw this.failure;
    } finally {
      if (--this.loops === 0) this.onNoLoop();
    }
  }

  private wait(signal: AbortSignal | undefined, left?: AbortSignal): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      // Like any unsettled operation, this keeps the thread of an unreferenced worker alive.
      const alive = setInterval(ignore, LONGEST_DELAY_MS);
      const watches: (() => void)[] = [];
      const taker = (value: T | undefined): void => {
        this.takers.delete(taker);
        clearInterval(alive);
        for (const stop of watches) stop();
        resolve(value);
      };
      this.takers.add(taker);
      watches.push(
        onAbort(left, () => taker(undefined)),
        onAbort(signal, (reason) => {
          reject(reason);
          taker(undefined);
        }),
      );
    });
  }
}
