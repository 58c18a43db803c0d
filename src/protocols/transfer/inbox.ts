import { UcxError } from "../../base/errors.js";
import { afterwards, DONE } from "../../base/operation.js";
import { Queue } from "../../base/queue.js";
import { IDLE, Job, type Work } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import { HANDLER_WEIGHT } from "../flow/flows.js";
import type { Peer } from "../peer/peer.js";
import { Arrival } from "./arrival.js";
import type { MessageQueue, Queued } from "./message-queue.js";
import type { Pattern } from "./waiting.js";

/** Takes whole messages. `call` gives the promise that the program's handler returned, if it did. */
export interface WholeRecipient {
  readonly deferred: false;
  /** Whether the recipient is sure to want every message, so that data may be fetched ahead. */
  readonly fetchesAhead: boolean;
  call(key: U64, header: Uint8Array, data: Uint8Array, from: Peer): Promise<unknown> | undefined;
  /** Its peer has failed, and this message will never be whole. Gives whether the program is told so. */
  onGap?(): boolean;
}

/** Is told of a message before its data is fetched. */
export interface DeferredRecipient {
  readonly deferred: true;
  /** `onKept` is to be called if the data is fetched into memory that is not the program's own. */
  call(arrival: Arrival, onKept: () => void): Promise<unknown> | undefined;
}

export type Recipient = WholeRecipient | DeferredRecipient;

/** The subscription or protocol for which an inbox delivers. */
export interface InboxOwner {
  /** Matches all of the owner's messages, and perhaps others. */
  readonly pattern: Pattern;
  /** Whether the owner takes messages now. */
  readonly accepting: boolean;
  /** Undefined for a message that is not the owner's. */
  recipientOf(message: Queued): Recipient | undefined;
  onCaughtUp?(inbox: Inbox): void;
}

/** A handler may take long, so a call of one counts against the budget as so many bytes do. */
const CALL_WEIGHT = 2048;
/** What the budget is charged for searching a stretch of the queue in vain. */
const SEARCH_WEIGHT = 32 * 1024;

/**
 * Delivers one sender's messages in the order they were sent: to an `onTag` handler, a `tagMessages`
 * iterator, or the `onAm` handlers. Those that cannot be delivered at once stay in the queue.
 *
 * The messages that handlers are still working on count against the limit. At the limit none is
 * called, so later messages wait in the backlog, and that holds the sender back.
 */
export class Inbox implements Work {
  private readonly job: Job;
  /** Of the sender's peers, the one whose message was last taken up. */
  private peer: Peer;
  /** The queue has no message for this inbox up to this order. Infinity while it has none at all. */
  private cursor = Infinity;
  /** Messages for a handler whose senders wait to be asked for the data. */
  private readonly announced = new Queue<Arrival>();
  private workingBytes = 0;
  private workingMessages = 0;
  private runDue = false;
  private gapTold: Peer | undefined = undefined;

  constructor(
    private readonly owner: InboxOwner,
    private readonly queue: MessageQueue,
    readonly sender: Peer,
  ) {
    this.job = new Job(sender.host.scheduler.ready, this);
    this.peer = sender;
  }

  /** Whether a new message may go straight to `deliver`. */
  get isClear(): boolean {
    return this.cursor === Infinity && !this.saturated;
  }

  /** Whether the handlers are still working on so many messages that they are given no more. */
  get saturated(): boolean {
    const { workingMessages } = this;
    return (
      workingMessages > 0 &&
      this.queue.backlogOf(this.sender).saturates(this.workingBytes, workingMessages)
    );
  }

  /** Whether messages of this peer wait only for the inbox's job to run. */
  isDelivering(peer: Peer): boolean {
    return (this.runDue || this.job.waiting) && !this.queue.backlogOf(peer).isEmpty;
  }

  deliver(
    recipient: WholeRecipient,
    key: U64,
    header: Uint8Array,
    data: Uint8Array,
    from: Peer,
  ): void {
    const bytes = header.length + data.length;
    const working = recipient.call(key, header, data, from);
    if (working !== undefined) this.awaitHandler(working, bytes, from);
    from.host.scheduler.overdue(CALL_WEIGHT);
  }

  /** A queued message is for this inbox. With `now`, the program's code may be called at once. */
  offer(message: Queued, now: boolean): void {
    this.cursor = Math.min(this.cursor, message.order - 1);
    this.wake(now);
    if (!(message instanceof Arrival) || !message.senderWaits) return;
    if (this.fetchesAhead(message)) this.announced.push(message);
    this.fetchAhead();
    const recipient = this.owner.recipientOf(message);
    if (recipient || !this.queue.has(message))
      message.setExpected(
        recipient !== undefined && (recipient.deferred || recipient.fetchesAhead),
      );
  }

  /** Makes the inbox search the queue from its start. */
  rewind(): void {
    this.cursor = 0;
    this.wake(false);
  }

  /** Delivers the ready messages: with `now` at once, or else as soon as the program's code may run. */
  wake(now: boolean): void {
    if (this.cursor === Infinity) return;
    if (now) this.job.run();
    else if (!this.runDue) {
      this.runDue = true;
      afterwards(() => {
        this.runDue = false;
        this.job.run();
      });
    }
  }

  step(): number {
    const { owner, queue, cursor } = this;
    if (cursor === Infinity || !owner.accepting) return IDLE;
    const message = queue.seek(owner.pattern.key, owner.pattern.mask, this.sender, cursor);
    if (message === null) return SEARCH_WEIGHT;
    if (message === undefined) {
      this.cursor = Infinity;
      owner.onCaughtUp?.(this);
      return IDLE;
    }
    this.peer = message.peer;
    const recipient = owner.recipientOf(message);
    if (recipient !== undefined && this.saturated) return IDLE;
    if (recipient?.deferred === false && !message.ready) {
      message.fetch();
      return IDLE;
    }
    const { length } = message;
    this.cursor = message.order;
    if (recipient === undefined) return 0;
    this.handOver(message, recipient);
    return length;
  }

  afterSteps(): void {
    this.fetchAhead();
  }

  fail(error: unknown): void {
    this.peer.fail(error);
  }

  private handOver(message: Queued, recipient: Recipient): void {
    const { queue } = this;
    const { key, peer } = message;
    if (!(message instanceof Arrival) && !recipient.deferred) {
      this.deliver(recipient, key, message.copyHeader(), queue.takeRow(message, undefined), peer);
      return;
    }
    const arrival = queue.extract(message);
    const { header, error } = arrival;
    if (error) {
      arrival.drop();
      if (error !== peer.lifecycle.error) peer.warn(error);
      else if (recipient.deferred || !recipient.onGap?.()) this.warnOfGap(peer, error);
    } else if (!recipient.deferred) this.deliver(recipient, key, header, arrival.take(), peer);
    else {
      arrival.handOut();
      this.callDeferred(recipient, arrival);
    }
  }

  private warnOfGap(peer: Peer, { code, message }: UcxError): void {
    if (this.gapTold === peer) return;
    this.gapTold = peer;
    peer.warn(
      new UcxError(code, `${message}; messages that it cut short are lost, and later ones follow`),
    );
  }

  private callDeferred(recipient: DeferredRecipient, arrival: Arrival): void {
    const { peer } = arrival;
    let bytes = arrival.header.length;
    let finished = false;
    this.countWorking(peer, bytes, 1);
    const working = recipient.call(arrival, () => {
      if (finished) return;
      this.countWorking(peer, bytes, -1);
      this.countWorking(peer, (bytes += arrival.length), 1);
    });
    void (working ?? DONE).then(() => {
      finished = true;
      this.finishHandler(peer, bytes);
    });
  }

  private awaitHandler(working: Promise<unknown>, bytes: number, peer: Peer): void {
    this.countWorking(peer, bytes, 1);
    void working.then(() => this.finishHandler(peer, bytes));
  }

  private finishHandler(peer: Peer, bytes: number): void {
    this.countWorking(peer, bytes, -1);
    this.wake(true);
  }

  private countWorking(peer: Peer, bytes: number, count: 1 | -1): void {
    this.workingBytes += count * bytes;
    this.workingMessages += count;
    this.queue.backlogOf(peer).countInUse(bytes + HANDLER_WEIGHT, count);
  }

  private fetchesAhead(message: Arrival): boolean {
    const recipient = this.queue.has(message) ? this.owner.recipientOf(message) : undefined;
    return recipient?.deferred === false && recipient.fetchesAhead;
  }

  /** Asks for the data of later messages, while it fits the limit beside the messages that handlers hold. */
  private fetchAhead(): void {
    const { announced } = this;
    for (let next; (next = announced.peek()); announced.shift()) {
      if (!next.senderWaits || !next.timely || !this.fetchesAhead(next)) continue;
      if (!this.queue.backlogOf(next.peer).mayFetch(next.length)) return;
      next.fetch();
    }
  }
}
