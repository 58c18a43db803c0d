import type { Scheduler } from "../../base/scheduler.js";
import type { MeteredChannel } from "./channels.js";

// Shares of `limits.maxWorkerBytes`.
/** Credit that peers have been given beyond their opening credit, and may use at any time. */
const PROMISED_SHARE = 1 / 4;
/** From here the greedy are held back, and down to the next mark. */
const CROWDED_SHARE = 1 - PROMISED_SHARE;
const RELIEVED_SHARE = 5 / 8;
/** Only peers that cannot be held back exactly take a worker this far. */
const OVERRUN_SHARE = 3 / 2;
/** This much is divided evenly. A peer that has no more than its part is never held back for others. */
const EVEN_SHARE = 1 / 4;
const MIN_PART_BYTES = 4096;
const RECALL_INTERVAL_MS = 100;

export interface Amount {
  readonly bytes: number;
  readonly messages: number;
}

export type ReportLeftover = (amount: Amount, memory: number) => void;

/** Someone who has been promised credit. */
export interface Promisee {
  /** Asks for it back, unless some has been used since the last call. */
  recallIfIdle(): void;
}

/** The memory that all the peers of one worker make it keep, in bytes with bookkeeping. */
export class WorkerMemory {
  private total = 0;
  /** The part of the total that the program has asked for: it is fetched, handled or being sent. */
  private inUse = 0;
  private departed = 0;
  private readonly left = [0, 1, 2].map(() => ({ bytes: 0, messages: 0 }));
  private readonly collected = new FinalizationRegistry<ReportLeftover>((report) =>
    report({ bytes: 0, messages: 0 }, 0),
  );
  private upperMark: number;
  private lowerMark = -1;
  private readonly heldBack = new Set<() => void>();
  private promised = 0;
  private readonly promises = new Map<Promisee, number>();
  private timeOfRecall = -Infinity;

  constructor(
    private readonly limit: number,
    private readonly scheduler: Scheduler,
    private readonly countPeers: () => number,
  ) {
    this.upperMark = limit * CROWDED_SHARE;
  }

  get bytes(): number {
    return this.total;
  }

  /** What departed peers have left. */
  get departedBytes(): number {
    return this.departed;
  }

  get crowded(): boolean {
    return this.lowerMark >= 0;
  }

  get overrun(): boolean {
    return this.total - this.inUse > this.limit * OVERRUN_SHARE;
  }

  /** What is left before even peers that cannot be held back are stopped. */
  get headroom(): number {
    return this.limit * OVERRUN_SHARE - this.total;
  }

  /** Whether most of what can be promised is still free. */
  get roomy(): boolean {
    return !this.crowded && this.promised * 4 < this.limit * PROMISED_SHARE;
  }

  /** Whether a peer that makes us keep so much has to wait for the sake of the others. */
  isGreedy(bytes: number): boolean {
    if (!this.crowded) return false;
    return bytes > Math.max(MIN_PART_BYTES, (this.limit * EVEN_SHARE) / this.countPeers());
  }

  leftOn(channel: MeteredChannel): Amount {
    return this.left[channel] ?? { bytes: 0, messages: 0 };
  }

  add(bytes: number): void {
    const total = (this.total += bytes);
    if (total >= this.upperMark || total <= this.lowerMark) this.crossMark();
  }

  addInUse(bytes: number): void {
    this.inUse += bytes;
    this.add(bytes);
  }

  /**
   * Gives the function by which a departed peer's backlog says what it has, and how much memory of
   * that counts. Once the backlog has been collected, it has nothing.
   */
  trackLeftover(backlog: object, channel: MeteredChannel): ReportLeftover {
    const report = this.leftoverReporter(channel);
    this.collected.register(backlog, report);
    return report;
  }

  /** Calls back once the worker is no longer crowded. */
  whenRelieved(resume: () => void): void {
    this.heldBack.add(resume);
  }

  stopWaiting(resume: () => void): void {
    this.heldBack.delete(resume);
  }

  /** Sets what one holder is promised, unless that is a rise for which there is no room. */
  promise(holder: Promisee, bytes: number): boolean {
    const rise = bytes - (this.promises.get(holder) ?? 0);
    if (rise > 0 && (this.crowded || this.promised + rise > this.limit * PROMISED_SHARE)) {
      this.recallIdle();
      return false;
    }
    this.promised += rise;
    if (bytes > 0) this.promises.set(holder, bytes);
    else this.promises.delete(holder);
    return true;
  }

  private leftoverReporter(channel: MeteredChannel): ReportLeftover {
    let last = { bytes: 0, messages: 0, memory: 0 };
    return ({ bytes, messages }, memory) => {
      const all = this.leftOn(channel);
      const rise = memory - last.memory;
      this.left[channel] = {
        bytes: all.bytes + bytes - last.bytes,
        messages: all.messages + messages - last.messages,
      };
      last = { bytes, messages, memory };
      this.departed += rise;
      this.add(rise);
    };
  }

  private recallIdle(): void {
    const now = this.scheduler.now();
    if (now - this.timeOfRecall < RECALL_INTERVAL_MS) return;
    this.timeOfRecall = now;
    for (const holder of [...this.promises.keys()]) holder.recallIfIdle();
  }

  private crossMark(): void {
    const { limit, crowded, heldBack } = this;
    this.upperMark = crowded ? limit * CROWDED_SHARE : Infinity;
    this.lowerMark = crowded ? -1 : limit * RELIEVED_SHARE;
    if (!crowded) return;
    for (const resume of heldBack) this.scheduler.ready.add(resume);
    heldBack.clear();
  }
}
