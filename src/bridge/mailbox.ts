import { ignore, LONGEST_DELAY_MS, onAbort } from "./waiting.js";

interface Letter<T> {
  readonly value: T;
  readonly onTaken: () => void;
}

/** A queue between a handler and the calls that wait for what it is given. */
export class Mailbox<T> {
  /** The oldest letter is the last of `front`, or else the first of `back`. */
  private front: Letter<T>[] = [];
  private back: Letter<T>[] = [];
  private readonly takers = new Set<(value: T | undefined) => void>();
  private holdsSender = true;
  private ended = false;

  get size(): number {
    return this.front.length + this.back.length;
  }

  /**
   * If the value has to wait, gives a promise of its being taken. An `onAm` handler returns that, and
   * so the worker's limits bound the queue and hold the sender back.
   */
  put(value: T): Promise<void> | undefined {
    if (this.ended) return undefined;
    const [taker] = this.takers;
    if (taker) taker(value);
    else if (!this.holdsSender) this.back.push({ value, onTaken: ignore });
    else return new Promise((onTaken) => this.back.push({ value, onTaken }));
    return undefined;
  }

  /** The next value, or undefined after the last. An aborted call takes nothing. */
  take(signal: AbortSignal | undefined): Promise<T | undefined> {
    if (this.front.length === 0) [this.front, this.back] = [this.back.reverse(), []];
    const letter = this.front.pop();
    letter?.onTaken();
    return letter || this.ended ? Promise.resolve(letter?.value) : this.wait(signal);
  }

  /** For when no more can come than the worker has already. */
  releaseSender(): void {
    this.holdsSender = false;
    for (const letters of [this.front, this.back]) for (const { onTaken } of letters) onTaken();
  }

  /** Takes no more. What it holds stays readable. */
  end(): void {
    this.ended = true;
    this.releaseSender();
    for (const taker of this.takers) taker(undefined);
  }

  /** Ends it, and gives up what it holds. */
  discard(): T[] {
    this.end();
    return [...this.front.splice(0).reverse(), ...this.back.splice(0)].map(({ value }) => value);
  }

  private wait(signal: AbortSignal | undefined): Promise<T | undefined> {
    return new Promise((resolve, reject) => {
      // Like any unsettled operation, this keeps the thread of an unreferenced worker alive.
      const alive = setInterval(ignore, LONGEST_DELAY_MS);
      let stopWatching = ignore;
      const taker = (value: T | undefined): void => {
        this.takers.delete(taker);
        clearInterval(alive);
        stopWatching();
        resolve(value);
      };
      this.takers.add(taker);
      stopWatching = onAbort(signal, () => {
        reject(signal?.reason as unknown);
        taker(undefined);
      });
    });
  }
}
