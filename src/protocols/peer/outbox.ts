import { List, type Linked } from "../../base/list.js";
import type { Lane } from "../../transports/lane.js";
import type { MemoryBudget } from "../flow/budget.js";
import type { Credit } from "../flow/credit.js";
import { METERED_CHANNELS, type MeteredChannel } from "../flow/flows.js";
import { Channel } from "./channels.js";
import type { Pending, PendingOperation } from "./pending.js";

/** What keeps a send from taking its next step. */
export type Obstacle = "wireup" | "credit" | "earlier operations";

/** Something to write to a peer, in one step or several. */
export interface Outgoing extends Pending, Linked<Outgoing> {
  readonly channel: Channel;
  /** Whether `stats()` lists it among the queued: it has a caller, and no line in the ledger. */
  readonly listed: boolean;
  /** A question: it changes nothing. */
  obstacle(): Obstacle | undefined;
  /** The bytes of credit that its next step needs. */
  cost(): number;
  /** Writes the next part, and leaves the outbox after the last. Gives the bytes that it moved. */
  write(lane: Lane): number;
}

/**
 * Long values of different size classes go in pieces that take turns, so that none waits for a much
 * longer one. Those of one class go one after another, so that few are half-way at any time.
 */
export function sizeClassOf(length: number): number {
  return Math.max(0, Math.ceil(Math.log2(length) / 2) - 8);
}

/** The copies from which the aborted sends to one peer go on. */
export class Copies {
  private bytes = 0;

  constructor(
    private readonly worker: MemoryBudget,
    private readonly maxBytes: number,
  ) {}

  /** The first may have any length, so that no single abort costs a connection. */
  reserve(bytes: number): boolean {
    const fits =
      this.bytes + bytes <= this.maxBytes && !this.worker.isOverShare(this.bytes + bytes);
    if (this.bytes > 0 && !fits) return false;
    this.release(-bytes);
    return true;
  }

  release(bytes: number): void {
    if (bytes === 0) return;
    this.bytes -= bytes;
    this.worker.markInUse(-bytes);
    this.worker.add(-bytes);
  }
}

const WAITING_FOR: Readonly<Record<Obstacle, string>> = {
  wireup: "wireup",
  credit: "credit: the peer has not consumed earlier messages",
  "earlier operations": "earlier operations",
};

/**
 * What waits to be written to one peer. Messages begin in the order they were sent, except that a
 * channel without credit holds back only itself. Transfers need no credit: they are the data that the
 * peer has asked for, and the pieces of long calls. Messages and each size class of transfers take turns.
 */
export class Outbox {
  private readonly queues = Object.values(Channel).map(() => new List<Outgoing>());
  /** By size class. */
  private readonly transfers: (List<Outgoing> | undefined)[] = [];
  private messageCount = 0;
  #transferCount = 0;
  #lastSequence = 0;
  private lastClass = 0;
  private transferIsNext = false;
  /** The channel whose message has had the last step, if that was not its last. */
  private halfWay: Channel | undefined = undefined;

  constructor(
    readonly credits: readonly [Credit, Credit, Credit],
    readonly copies: Copies,
  ) {}

  get hasMessages(): boolean {
    return this.messageCount > 0;
  }

  get isEmpty(): boolean {
    return this.messageCount === 0 && this.#transferCount === 0;
  }

  get transferCount(): number {
    return this.#transferCount;
  }

  get lastSequence(): number {
    return this.#lastSequence;
  }

  /** The place of the earliest message that is still queued. */
  get oldestSequence(): number {
    let oldest = Infinity;
    for (const { first } of this.queues) if (first) oldest = Math.min(oldest, first.sequence);
    return oldest;
  }

  /** Gives the send's place among all. */
  addMessage(send: Outgoing): number {
    this.queues[send.channel]?.push(send);
    this.messageCount++;
    return ++this.#lastSequence;
  }

  removeMessage(send: Outgoing): void {
    this.queues[send.channel]?.remove(send);
    this.messageCount--;
    if (this.halfWay === send.channel) this.halfWay = undefined;
  }

  addTransfer(send: Outgoing, sizeClass: number): void {
    (this.transfers[sizeClass] ??= new List()).push(send);
    this.#transferCount++;
  }

  removeTransfer(send: Outgoing, sizeClass: number): void {
    this.transfers[sizeClass]?.remove(send);
    this.#transferCount--;
  }

  /** The send whose turn it is, if any can go on. */
  takeNext(): Outgoing | undefined {
    this.transferIsNext = !this.transferIsNext;
    const yields = this.messageCount === 0 || (this.#transferCount > 0 && this.transferIsNext);
    return (yields ? undefined : this.nextMessage()) ?? this.nextTransfer();
  }

  /** The first of all that is queued. */
  first(): Outgoing | undefined {
    return this.queues.find(({ first }) => first)?.first ?? this.nextTransfer();
  }

  firstOn(channel: Channel): Outgoing | undefined {
    return this.queues[channel]?.first;
  }

  awaitsWireup(): boolean {
    return this.queues.some(({ first }) => first?.obstacle() === "wireup");
  }

  starvedChannels(): MeteredChannel[] {
    return METERED_CHANNELS.filter((channel) => this.firstOn(channel)?.obstacle() === "credit");
  }

  *describe(lane: Lane | undefined): Iterable<PendingOperation> {
    for (const queue of this.queues) {
      const obstacle = lane ? (queue.first?.obstacle() ?? "earlier operations") : "wireup";
      const waitingFor = lane?.blocked ? "room in the transport" : WAITING_FOR[obstacle];
      for (const send of queue) if (send.listed) yield { ...send.describe(), waitingFor };
    }
  }

  /** A long message gives every other step to other channels. A put does not, as a later message may tell of it. */
  private nextMessage(): Outgoing | undefined {
    let earliest: Outgoing | undefined;
    let passed: Outgoing | undefined;
    for (const { first } of this.queues) {
      if (!first || (earliest && earliest.sequence < first.sequence)) continue;
      if (first.obstacle() !== undefined) continue;
      if (first.channel === this.halfWay) passed = first;
      else earliest = first;
    }
    const send = earliest ?? passed;
    this.halfWay = send?.channel === Channel.Rma ? undefined : send?.channel;
    return send;
  }

  private nextTransfer(): Outgoing | undefined {
    const { transfers } = this;
    for (let left = this.#transferCount > 0 ? transfers.length : 0; left > 0; left--) {
      const send = transfers[(this.lastClass = (this.lastClass + 1) % transfers.length)]?.first;
      if (send) return send;
    }
    return undefined;
  }
}
