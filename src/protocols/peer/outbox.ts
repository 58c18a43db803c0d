import { List, type Linked } from "../../base/list.js";
import type { Lane } from "../../transports/lane.js";
import { FrameId } from "../wire/frame-ids.js";
import {
  CHANNELS,
  METERED_CHANNELS,
  OPENING_CREDIT,
  type Channel,
  type MeteredChannel,
  type ReceiveLimits,
} from "./channels.js";
import type { Pending, PendingOperation } from "./pending.js";
import type { WorkerMemory } from "./worker-memory.js";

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

/** What we may still send on one channel. */
export class Credit {
  /** The peer's whole window: no eager message may be longer. */
  private window = Infinity;
  private bytesLeft = Infinity;
  private messages = Infinity;
  /** The most bytes that we have asked for since the last grant, or -1. */
  private asked = -1;

  constructor(private readonly channel: MeteredChannel) {}

  get windowBytes(): number {
    return this.window;
  }

  get bytes(): number {
    return this.bytesLeft;
  }

  open(limits: ReceiveLimits): void {
    const { limit, messages } = CHANNELS[this.channel];
    this.window = limits[limit];
    this.bytesLeft = Math.min(this.window, OPENING_CREDIT.bytes);
    if (messages > 0)
      this.messages = Math.min(limits.maxUnexpectedMessages, OPENING_CREDIT.messages);
  }

  /** Whether one more message of so many bytes may go. */
  covers(bytes: number): boolean {
    // An active message's header can exceed a tiny window, and then goes once all else is consumed.
    return (bytes <= this.bytesLeft || this.bytesLeft >= this.window) && this.messages >= 1;
  }

  /** Gives false, and takes nothing, unless it covers so many bytes. */
  take(bytes: number): boolean {
    if (!this.covers(bytes)) return false;
    this.bytesLeft -= bytes;
    this.messages--;
    return true;
  }

  /** As `take`, for the data of a message that is counted already. Asks for what it lacks. */
  takeBytes(lane: Lane, bytes: number): boolean {
    if (bytes <= this.bytesLeft) this.bytesLeft -= bytes;
    else {
      if (bytes <= this.window) this.askFor(lane, bytes);
      return false;
    }
    return true;
  }

  grant(bytes: number, messages: number): void {
    this.bytesLeft += bytes;
    this.messages += messages;
    this.asked = -1;
  }

  /** Tells the peer, once, that we are waiting with a message of so many bytes. */
  ask(lane: Lane, bytes: number): void {
    this.askFor(lane, this.messages < 1 ? 0 : bytes);
  }

  /** Gives back all beyond the opening credit. */
  giveBack(lane: Lane): void {
    const bytes = Math.max(0, this.bytesLeft - OPENING_CREDIT.bytes);
    const counted = Number.isFinite(this.messages);
    const messages = counted ? Math.max(0, this.messages - OPENING_CREDIT.messages) : 0;
    this.bytesLeft -= bytes;
    this.messages -= messages;
    lane.begin(FrameId.CreditReturn, 17).u8(this.channel).u64(bytes).u64(messages);
    lane.commitAnswer();
  }

  private askFor(lane: Lane, bytes: number): void {
    if (bytes <= this.asked) return;
    this.asked = bytes;
    lane.begin(FrameId.Starved, 9).u8(this.channel).u64(bytes);
    lane.commitAnswer();
  }
}

/** The copies from which the aborted sends to one peer go on. */
export class Copies {
  private bytes = 0;

  constructor(
    private readonly worker: WorkerMemory,
    private readonly maxBytes: number,
  ) {}

  /** The first may have any length, so that no single abort costs a connection. */
  reserve(bytes: number): boolean {
    const fits = this.bytes + bytes <= this.maxBytes && !this.worker.isGreedy(this.bytes + bytes);
    if (this.bytes > 0 && !fits) return false;
    this.release(-bytes);
    return true;
  }

  release(bytes: number): void {
    if (bytes === 0) return;
    this.bytes -= bytes;
    this.worker.addInUse(-bytes);
  }
}

const WAITING_FOR: Readonly<Record<Obstacle, string>> = {
  wireup: "wireup",
  credit: "credit: the peer has not consumed earlier messages",
  "earlier operations": "earlier operations",
};

/**
 * What waits to be written to one peer. Messages leave in the order they were sent, except that a
 * channel without credit holds back only itself. Transfers, the data that the peer has asked for,
 * alternate with them and need no credit.
 */
export class Outbox {
  readonly credits = [new Credit(0), new Credit(1), new Credit(2)] as const;
  private readonly queues = CHANNELS.map(() => new List<Outgoing>());
  private readonly transfers = new List<Outgoing>();
  private messageCount = 0;
  #transferCount = 0;
  #lastSequence = 0;
  private transferIsNext = false;

  constructor(readonly copies: Copies) {}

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
  }

  addTransfer(send: Outgoing): void {
    this.transfers.push(send);
    this.#transferCount++;
  }

  removeTransfer(send: Outgoing): void {
    this.transfers.remove(send);
    this.#transferCount--;
  }

  /** The send whose turn it is, if any can go on. */
  takeTurn(): Outgoing | undefined {
    const transfer = this.transfers.first;
    this.transferIsNext = !this.transferIsNext;
    if (this.messageCount === 0 || (transfer && this.transferIsNext)) return transfer;
    let earliest: Outgoing | undefined;
    for (const { first } of this.queues) {
      if (!first || (earliest && earliest.sequence < first.sequence)) continue;
      if (first.obstacle() === undefined) earliest = first;
    }
    return earliest ?? transfer;
  }

  /** The first of all that is queued. */
  first(): Outgoing | undefined {
    return this.queues.find(({ first }) => first)?.first ?? this.transfers.first;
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
}
