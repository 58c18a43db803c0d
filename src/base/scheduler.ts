import type { Budget } from "./ready-queue.js";
import type { Refs } from "./refs.js";

export type Cancel = () => void;

export interface TurnTask {
  endTurn(): void;
}

/**
 * Time and the event loop, as the portable code sees them. A turn is one callback from the event
 * loop, together with all the promise continuations that follow from it.
 */
export interface Scheduler extends Budget {
  /** As of the last `overdue`: the budget is spent twice over, so even what is costly to stop must. */
  readonly exhausted: boolean;
  /** Milliseconds on a clock that never goes back. */
  now(): number;
  /** A timer that keeps the thread alive, or with `refs` only as those do. `Infinity` never fires. */
  after(ms: number, callback: () => void, refs?: Refs): Cancel;
  /** The thread stays alive while the sum of these is above zero. */
  anchor(change: 1 | -1): void;
  /** Runs the task once this turn's promise continuations are done. */
  atTurnEnd(task: TurnTask): void;
  /** Calls back once no promise continuation is due. The turn need not end before that. */
  afterContinuations(callback: () => void): void;
}

/** Fills a buffer with unguessable bytes. */
export type RandomSource = (bytes: Uint8Array) => void;

export function randomBigInt(random: RandomSource): bigint {
  const bytes = new Uint8Array(8);
  random(bytes);
  return new DataView(bytes.buffer).getBigUint64(0, true);
}

/** A number from 2^51 to 2^52, which leaves room to count upwards exactly. */
export function randomId(random: RandomSource): number {
  return 2 ** 51 + Number(randomBigInt(random) >> 13n);
}
