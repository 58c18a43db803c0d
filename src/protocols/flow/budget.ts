import type { Refs } from "../../base/refs.js";
import type { Cancel, Scheduler, TurnTask } from "../../base/scheduler.js";

// Parts of `limits.maxWorkerBytes`.
/** Credit that peers have been given beyond their least windows, and may use at any time. */
const PROMISED_PART = 1 / 4;
/** From here, accounts that are over their share wait. */
const CROWDED_PART = 1 - PROMISED_PART;
/** Only what cannot be held back takes a worker this far. */
const OVERRUN_PART = 3 / 2;
/** This much is divided evenly among the peers. An account within its share never waits for others. */
const SHARED_PART = 1 / 4;
/** Decoded values may take this much, so that one of the whole limit fits beside small ones. */
const DECODED_PART = 9 / 8;
/** Waiting accounts are woken each time that so much has been freed. */
const WAKING_PART = 1 / 32;
const MIN_SHARE_BYTES = 4096;
const RECALL_INTERVAL_MS = 100;
/** They are also woken this often, as a share grows when peers leave. */
const REVIEW_MS = 250;

/** A window that has been promised memory. */
export interface Recallable {
  /** Asks for its credit back, unless some has been used since the last call. */
  recallIfIdle(): void;
}

/** The memory that all the peers of one worker make it keep, in bytes with bookkeeping. */
export class MemoryBudget {
  private total = 0;
  /** The part of the total that the program has asked for: it is fetched, handled or being sent. */
  private inUse = 0;
  /** The part of that which is decoded values. */
  private decoded = 0;
  private readonly waiting = new Set<Account>();
  /** The total at which the waiting accounts are woken, or -1. */
  private wakingMark = -1;
  private cancelReview: Cancel | undefined = undefined;
  private promised = 0;
  private readonly promises = new Map<Recallable, number>();
  private timeOfRecall = -Infinity;

  constructor(
    readonly limit: number,
    readonly scheduler: Scheduler,
    private readonly refs: Refs,
    private readonly countPeers: () => number,
  ) {}

  get bytes(): number {
    return this.total;
  }

  get crowded(): boolean {
    return this.total >= this.limit * CROWDED_PART;
  }

  /** Whether peers have filled it so far with what the program has not asked for. */
  get overrun(): boolean {
    return this.total - this.inUse > this.limit * OVERRUN_PART;
  }

  /** What is left before even peers that cannot be held back are stopped. */
  get headroom(): number {
    return this.limit * OVERRUN_PART - this.total;
  }

  /** It leaves out what still waits to be decoded, which could otherwise keep everything from starting. */
  get roomToDecode(): number {
    return this.limit * DECODED_PART - this.decoded;
  }

  /** Whether most of what can be promised is still free. */
  get plentiful(): boolean {
    return !this.crowded && this.promised * 4 < this.limit * PROMISED_PART;
  }

  /** Whether a peer that makes us keep so much has to wait for the sake of the others. */
  isOverShare(bytes: number): boolean {
    if (!this.crowded) return false;
    return bytes > Math.max(MIN_SHARE_BYTES, (this.limit * SHARED_PART) / this.countPeers());
  }

  add(bytes: number): void {
    if ((this.total += bytes) <= this.wakingMark) this.wakeAll();
  }

  /** Says that so much of the total is in use, or with a negative amount no longer. */
  markInUse(bytes: number): void {
    this.inUse += bytes;
  }

  markDecoded(bytes: number): void {
    this.decoded += bytes;
  }

  /** Sets what one window is promised, unless that is a rise for which there is no room. */
  promise(window: Recallable, bytes: number): boolean {
    const rise = bytes - (this.promises.get(window) ?? 0);
    if (rise > 0 && (this.crowded || this.promised + rise > this.limit * PROMISED_PART)) {
      this.recallIdle();
      return false;
    }
    this.promised += rise;
    if (bytes > 0) this.promises.set(window, bytes);
    else this.promises.delete(window);
    return true;
  }

  /** Has the account woken when memory is freed, and reviewed meanwhile. */
  watch(account: Account): void {
    this.waiting.add(account);
    this.wakingMark = Math.max(this.wakingMark, this.total - this.limit * WAKING_PART);
    this.cancelReview ??= this.scheduler.after(REVIEW_MS, this.review, this.refs);
  }

  forget(account: Account): void {
    if (!this.waiting.delete(account) || this.waiting.size > 0) return;
    this.cancelReview?.();
    this.cancelReview = undefined;
    this.wakingMark = -1;
  }

  private recallIdle(): void {
    const now = this.scheduler.now();
    if (now - this.timeOfRecall < RECALL_INTERVAL_MS) return;
    this.timeOfRecall = now;
    for (const window of [...this.promises.keys()]) window.recallIfIdle();
  }

  private wakeAll(): void {
    this.wakingMark = -1;
    for (const account of this.waiting) this.scheduler.ready.add(() => account.endTurn());
  }

  private readonly review = (): void => {
    this.cancelReview = undefined;
    for (const account of this.waiting) this.scheduler.ready.add(() => account.review(REVIEW_MS));
  };
}

/** Is told how long an account has waited with none of its memory freed. Gives true when it warns, which is once. */
export type StallHandler = (stalledMs: number, warned: boolean) => boolean;

/**
 * The memory that one peer makes the worker keep for one purpose. Whoever lacks room waits here, and
 * is woken by whatever frees some, in this account or in the worker.
 */
export class Account implements TurnTask {
  private total = 0;
  private waiters: Set<() => void> | undefined = undefined;
  private wakeDue = false;
  private stalledMs = 0;
  private warned = false;
  private closed = false;

  constructor(
    readonly budget: MemoryBudget,
    private readonly onStall: StallHandler | undefined,
    /** Its own limit, beside the worker's. */
    private maxBytes = Infinity,
  ) {}

  get bytes(): number {
    return this.total;
  }

  get isOverShare(): boolean {
    return this.budget.isOverShare(this.total);
  }

  get isAtOwnLimit(): boolean {
    return this.total >= this.maxBytes;
  }

  get isFull(): boolean {
    return this.isAtOwnLimit || this.isOverShare;
  }

  setLimit(maxBytes: number): void {
    this.maxBytes = maxBytes;
  }

  /**
   * Whether a long message may be let in. Accounts that are over their share have stopped by the time
   * that the worker is crowded, which leaves the rest of its limit to the others, and to what is `urgent`.
   */
  admits(bytes: number, urgent: boolean): boolean {
    const { budget } = this;
    if (this.isFull && !urgent) return false;
    return !budget.isOverShare(this.total + bytes) || budget.bytes + bytes <= budget.limit;
  }

  add(bytes: number): void {
    this.total += bytes;
    if (!this.closed) this.budget.add(bytes);
    if (bytes < 0 && this.waiters !== undefined) this.onFreed();
  }

  /** As `add`, for memory that the program has asked for. */
  addInUse(bytes: number): void {
    this.total += bytes;
    this.budget.markInUse(bytes);
    this.budget.add(bytes);
    if (bytes < 0 && this.waiters !== undefined) this.onFreed();
  }

  /** As `addInUse`, for a value that a handler works on. */
  addDecoded(bytes: number): void {
    this.budget.markDecoded(bytes);
    this.addInUse(bytes);
  }

  /** Calls back once, when there may be more room. */
  whenRoom(waiter: () => void): void {
    (this.waiters ??= new Set()).add(waiter);
    this.budget.watch(this);
  }

  stopWaiting(waiter: () => void): void {
    this.waiters?.delete(waiter);
    if (this.waiters?.size === 0) this.rest();
  }

  /** The peer has ended. What still waits of it, so many bytes, counts among the leftovers from now on. */
  close(waitingBytes: number): void {
    this.closed = true;
    this.rest();
    this.budget.add(-waitingBytes);
  }

  endTurn(): void {
    const { waiters } = this;
    this.wakeDue = false;
    if (!waiters) return;
    this.waiters = undefined;
    for (const waiter of waiters) waiter();
    if (!this.isAwaited) this.rest();
  }

  review(elapsedMs: number): void {
    this.endTurn();
    if (this.isAwaited && this.onStall?.((this.stalledMs += elapsedMs), this.warned))
      this.warned = true;
  }

  private get isAwaited(): boolean {
    return this.waiters !== undefined;
  }

  private onFreed(): void {
    this.stalledMs = 0;
    this.warned = false;
    if (this.wakeDue || this.isFull) return;
    this.wakeDue = true;
    this.budget.scheduler.atTurnEnd(this);
  }

  private rest(): void {
    this.waiters = undefined;
    this.stalledMs = 0;
    this.warned = false;
    this.budget.forget(this);
  }
}
