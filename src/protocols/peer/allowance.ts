import { OPENING_CREDIT } from "./channels.js";
import type { Amount, Promisee, WorkerMemory } from "./worker-memory.js";

const GROWTH = 4;
/** Enough to keep a link full. More would only be memory that a peer may claim at any moment. */
const MOST: Amount = { bytes: 16 * 1024 * 1024, messages: 64 * 1024 };
/** What a peer is given unasked while there is plenty, so that a first burst needs no round trip. */
const WELCOME: Amount = { bytes: 1024 * 1024, messages: 2048 };
/** What a message that is yet to come is expected to cost, beside its bytes. */
const MESSAGE_WEIGHT = 512;

function weightOf({ bytes, messages }: Amount): number {
  return bytes + messages * MESSAGE_WEIGHT;
}

/**
 * How much unused credit one peer may have on one channel. Credit is a promise of memory, so it
 * starts small, grows when the sender runs out, and is taken back from the idle when others need it.
 */
export class Allowance implements Promisee {
  private amount: Amount = OPENING_CREDIT;
  private used = false;
  private recalled = false;

  constructor(
    private readonly memory: WorkerMemory,
    private readonly sendRecall: () => void,
  ) {}

  get current(): Amount {
    return this.memory.crowded ? OPENING_CREDIT : this.amount;
  }

  welcome(): void {
    if (this.memory.roomy) this.set(WELCOME);
  }

  grow(lacking: keyof Amount): void {
    const { amount } = this;
    this.used = true;
    this.set({ ...amount, [lacking]: Math.min(amount[lacking] * GROWTH, MOST[lacking]) });
  }

  noteUse(): void {
    this.used = true;
  }

  recallIfIdle(): void {
    if (!this.used && !this.recalled) this.sendRecall();
    this.recalled ||= !this.used;
    this.used = false;
  }

  /** The peer has given its credit back, or has ended. */
  reset(): void {
    this.recalled = false;
    this.set(OPENING_CREDIT);
  }

  private set(amount: Amount): void {
    if (this.memory.promise(this, weightOf(amount) - weightOf(OPENING_CREDIT)))
      this.amount = amount;
  }
}
