import { invariant } from "../../base/invariant.js";
import type { Account } from "./budget.js";
import type { FlowHost } from "./credit.js";
import {
  LIMIT_NAMES,
  OBJECT_WEIGHT,
  HANDLER_WEIGHT,
  ROW_WEIGHT,
  type Amount,
  type MeteredChannel,
  type ReceiveLimits,
} from "./flows.js";
import { Window } from "./window.js";

/** Bookkeeping may take this much, and this part of the limit, before it displaces any bytes. */
export const SLACK_BYTES = 1024 * 1024;
const SLACK_PART = 1 / 2;

/** The inflow, as a backlog needs it. */
export interface BacklogOwner {
  /** Mostly false, which keeps the way of a message short. */
  readonly watchesRemovals: boolean;
  /** Throws if the peer has gone far past a limit. */
  onAdded(backlog: Backlog): void;
  onRemoved(): void;
}

/** A limit as a peer is told it. */
function stated(limit: number): number {
  return Math.min(limit, Number.MAX_SAFE_INTEGER);
}

/** The window of tags, active messages or the stream. Its messages pile up to a limit, with their bookkeeping. */
export class Backlog extends Window {
  /** The most memory, with bookkeeping. */
  readonly maxMemory: number;
  /** Bookkeeping beyond `ROW_WEIGHT`. */
  private overhead = 0;
  /** The memory of messages that no longer wait: their data is fetched, or a handler works on them. */
  private inUse = 0;
  /** The part of the waiting memory that is out of the queue, and that only the program can reach. */
  private handedOut = 0;

  constructor(
    private readonly owner: BacklogOwner,
    host: FlowHost | undefined,
    readonly channel: MeteredChannel,
    account: Account,
    limits: ReceiveLimits,
  ) {
    const [bytes, messages] = [limits[LIMIT_NAMES[channel]], limits.maxUnexpectedMessages];
    super(host, channel, 0, account, { bytes: stated(bytes), messages: stated(messages) });
    this.maxMemory = this.limit.bytes * (1 + SLACK_PART) + SLACK_BYTES;
  }

  /** No message waits, and none is fetched or worked on. */
  get isEmpty(): boolean {
    return this.messages === 0 && this.inUse === 0;
  }

  get isAtLimit(): boolean {
    const { limit } = this;
    return (
      this.bytes >= limit.bytes || this.messages >= limit.messages || this.memory >= this.maxMemory
    );
  }

  override get memory(): number {
    return this.bytes + this.messages * ROW_WEIGHT + this.overhead;
  }

  /** The part of the memory that a queue keeps alive. */
  get queuedMemory(): number {
    return this.memory - this.handedOut;
  }

  /** The limit that holds the peer back, with its value. */
  describeLimit(): string {
    const { limit, account } = this;
    if (this.messages >= limit.messages) return `limits.maxUnexpectedMessages (${limit.messages})`;
    if (account.budget.crowded && !this.isAtLimit && (account.isOverShare || this.bytes === 0))
      return `limits.maxWorkerBytes (${account.budget.limit})`;
    return `limits.${LIMIT_NAMES[this.channel]} (${limit.bytes})`;
  }

  /** Throws if the peer has gone far past the limit. */
  override add(bytes: number, messages: number): void {
    super.add(bytes, messages);
    this.owner.onAdded(this);
  }

  override remove(bytes: number, messages: number): void {
    super.remove(bytes, messages);
    if (this.owner.watchesRemovals) this.owner.onRemoved();
  }

  /** Counts bookkeeping, or with a negative amount its end. An `add` or a `remove` follows. */
  addOverhead(bytes: number): void {
    this.overhead += bytes;
    invariant?.(this.overhead >= 0, "a backlog has less than no bookkeeping");
    this.account.add(bytes);
  }

  addHandedOut(bytes: number): void {
    this.handedOut += bytes;
    if (this.owner.watchesRemovals) this.owner.onRemoved();
  }

  /** Counts a message of this length as in use, or with a negative count as done with. */
  countInUse(length: number, count: 1 | -1): void {
    this.inUse += count * (length + OBJECT_WEIGHT);
    invariant?.(this.inUse >= 0, "less than nothing is in use");
    this.account.addInUse(count * (length + OBJECT_WEIGHT));
  }

  /** Whether one more message of this length may be fetched before its turn. */
  mayFetch(length: number): boolean {
    const inUse = this.inUse + length + OBJECT_WEIGHT;
    return inUse <= this.limit.bytes && !this.account.budget.isOverShare(inUse);
  }

  /** Whether handlers that work on so much are to be given no more. */
  saturates(bytes: number, messages: number): boolean {
    const memory = bytes + messages * (OBJECT_WEIGHT + HANDLER_WEIGHT);
    return (
      bytes >= this.limit.bytes ||
      messages >= this.limit.messages ||
      memory >= this.maxMemory ||
      this.account.budget.isOverShare(memory)
    );
  }

  protected override charge(bytes: number): void {
    this.account.add(bytes);
  }

  protected override room(size: Amount, wanted: number): Amount {
    const { limit } = this;
    // What is in use may be one message of any length, which must not stop the next from coming.
    const freeMemory = this.maxMemory - this.memory - Math.min(this.inUse, limit.bytes);
    const bytes = Math.min(limit.bytes - this.bytes, wanted + Math.min(size.bytes, freeMemory / 2));
    const affordable =
      (freeMemory - Math.min(bytes, freeMemory / 2)) / (OBJECT_WEIGHT + ROW_WEIGHT);
    const messages = Math.min(limit.messages - this.messages, size.messages, affordable);
    return { bytes: Math.floor(bytes), messages: Math.floor(messages) };
  }
}
