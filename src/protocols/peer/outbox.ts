import { UcxError } from "../../base/errors.js";
import { List, type Linked } from "../../base/list.js";
import { DONE, Operation } from "../../base/operation.js";
import type { Lane } from "../../transports/lane.js";
import { Allowance, Channel, sendStarved, type MeteredChannel } from "./flow.js";
import type { Peer } from "./peer.js";
import type { Need, Pending, PendingOperation, Tracking } from "./pending.js";

/** Something to write to a peer, in one step or several. */
export abstract class Send<T = undefined>
  extends Operation<T>
  implements Linked<Send<unknown>>, Pending
{
  previous: Send<unknown> | undefined = undefined;
  next: Send<unknown> | undefined = undefined;
  sequence = 0;
  tracking: Tracking | undefined = undefined;
  /** The queue that it waits in. */
  queue: List<Send<unknown>> | undefined = undefined;
  /** Something of it has been written, so the rest has to follow. */
  started = false;
  /** The id that the peer will answer with, once there is one. */
  protected requestId = 0;

  constructor(
    readonly peer: Peer,
    readonly channel: Channel,
  ) {
    super();
  }

  /** Writes the next part, and gives whether that was the last. */
  abstract step(lane: Lane): boolean;
  abstract describe(): PendingOperation;

  /** Whether the first step can be taken. It is asked again when something changes. */
  canStart(): boolean {
    return this.peer.outbox.hasRemoteId();
  }

  canContinue(): boolean {
    return true;
  }

  /** The first step is next: pay for it. */
  start(): void {
    this.started = true;
  }

  fail(error: UcxError): void {
    this.retire();
    this.reject(error);
  }

  /** One that has started keeps its place, since the peer expects the rest or will answer. */
  override abort(reason: unknown): void {
    if (!this.started) this.retire();
    this.reject(reason);
    this.peer.outbox.pump();
  }

  /** Registers for an answer, and gives the id that it will carry. */
  protected awaitAnswer(need: Need): number {
    this.peer.track(this, need);
    return (this.requestId = this.peer.context.requests.add(this));
  }

  protected finish(value: T): void {
    this.resolve(value);
    this.retire();
  }

  private retire(): void {
    this.peer.outbox.remove(this);
    if (this.requestId === 0) return;
    this.peer.context.requests.delete(this.requestId);
    this.peer.untrack(this);
  }
}

/** Answers are written whether or not there is room. A peer that never reads them is cut off here. */
const MAX_ANSWER_BACKLOG_BYTES = 64 * 1024 * 1024;
const MAX_WAITING_TRANSFERS = 1_000_000;

/**
 * What waits to be written to one peer. Messages leave in the order they were sent, except that a
 * channel without credit holds back only itself. Transfers, the data that the peer has asked for,
 * alternate with them and need no credit.
 */
export class Outbox {
  readonly allowances: readonly [Allowance, Allowance, Allowance] = [
    new Allowance(),
    new Allowance(),
    new Allowance(),
  ];
  /** The longest message that the peer takes. */
  maxMessageBytes = Infinity;
  /** A message has been written since the last flush probe. */
  unflushed = false;
  private readonly queues = Object.values(Channel).map(() => new List<Send<unknown>>());
  private readonly transfers = new List<Send<unknown>>();
  private messageCount = 0;
  private transferCount = 0;
  private lastSequence = 0;
  private transferIsNext = false;
  private pumping = false;
  private yielding = false;

  constructor(private readonly peer: Peer) {}

  get idle(): boolean {
    return this.messageCount === 0 && this.transferCount === 0;
  }

  get starved(): boolean {
    return this.allowances.some(
      (allowance, channel) => allowance.starved && this.queues[channel]?.first,
    );
  }

  /**
   * The lane, if a small message may be written to it now without queuing; credit is then taken.
   * The caller follows with `sent`.
   */
  admit(channel: MeteredChannel, bytes: number): Lane | undefined {
    const { lane, refusal } = this.peer;
    if (lane === undefined || refusal !== undefined) return undefined;
    if (this.messageCount > 0 || bytes > this.maxMessageBytes) return undefined;
    if (lane.blocked && !this.canBuffer(lane, bytes)) return undefined;
    const allowance = this.allowances[channel];
    const messages = channel === Channel.Stream ? 0 : 1;
    if (!allowance.covers(bytes, messages)) return undefined;
    allowance.take(bytes, messages);
    return lane;
  }

  sent(lane: Lane, bytes: number): Promise<void> {
    const { peer } = this;
    const { scheduler } = peer.context;
    this.unflushed = true;
    if (!peer.extended) peer.flusher.markProgress(lane);
    lane.commit();
    return scheduler.overdue(bytes) ? scheduler.nextTurn() : DONE;
  }

  submit<T>(send: Send<T>, signal: AbortSignal | undefined): Promise<T> {
    const { refusal, context } = this.peer;
    if (refusal) send.reject(refusal);
    else this.enqueue(send);
    return send.promise(context.scheduler, signal);
  }

  enqueue(send: Send<unknown>): void {
    send.sequence = ++this.lastSequence;
    send.queue = this.queues[send.channel];
    send.queue?.push(send);
    this.messageCount++;
    this.pump();
  }

  enqueueTransfer(send: Send<unknown>): void {
    send.started = true;
    send.queue = this.transfers;
    this.transfers.push(send);
    if (++this.transferCount > MAX_WAITING_TRANSFERS) this.peer.fail(notReading());
    else this.pump();
  }

  remove(send: Send<unknown>): void {
    if (!send.queue) return;
    if (send.queue === this.transfers) this.transferCount--;
    else this.messageCount--;
    send.queue.remove(send);
    send.queue = undefined;
  }

  /** The lane for an acknowledgement, which never waits its turn. Follow with `commitAnswer`. */
  answerLane(): Lane | undefined {
    const { lane, flusher } = this.peer;
    flusher.answered = true;
    return lane && this.hasAnswerRoom(lane) ? lane : undefined;
  }

  hasAnswerRoom(lane: Lane): boolean {
    if (!lane.blocked) return true;
    const { maxSendQueueBytes } = this.peer.context.settings.limits;
    if (lane.backlog <= maxSendQueueBytes + MAX_ANSWER_BACKLOG_BYTES) return true;
    this.peer.fail(notReading());
    return false;
  }

  hasRemoteId(): boolean {
    if (this.peer.remoteId !== 0) return true;
    this.peer.link.requestRemoteId();
    return false;
  }

  hasCredit(channel: MeteredChannel, bytes: number, messages: number): boolean {
    const allowance = this.allowances[channel];
    if (allowance.covers(bytes, messages)) return true;
    if (!allowance.starved) sendStarved(this.peer, channel);
    allowance.starved = true;
    return false;
  }

  hasQueuedBefore(send: Send<unknown>): boolean {
    return this.queues.some(({ first }) => first !== undefined && first.sequence < send.sequence);
  }

  /** Writes while the lane has room and the event loop can spare the time. */
  pump(): void {
    const { peer } = this;
    const { lane } = peer;
    if (!lane || this.pumping || this.yielding || this.idle) return;
    this.pumping = true;
    try {
      this.writeQueued(lane);
    } catch (error) {
      peer.fail(error);
    }
    this.pumping = false;
  }

  failAll(error: UcxError): void {
    for (const queue of [...this.queues, this.transfers]) {
      while (queue.first) queue.first.fail(error);
    }
  }

  describe(): PendingOperation[] {
    return this.queues.flatMap((queue, channel) =>
      queue
        .toArray()
        .filter((send) => !send.settled && !send.tracking)
        .map((send) => ({ ...send.describe(), waitingFor: this.obstacle(channel) })),
    );
  }

  private writeQueued(lane: Lane): void {
    const { peer } = this;
    const { scheduler } = peer.context;
    let wrote = false;
    while (!lane.blocked) {
      const send = this.choose();
      if (!send) break;
      const { queue } = send;
      const before = lane.bytesSent + lane.backlog;
      if (!send.started) send.start();
      // A step may move the send on to the transfers.
      if (send.step(lane) && send.queue === queue) this.remove(send);
      const bytes = lane.bytesSent + lane.backlog - before;
      peer.progress++;
      // Emulated accesses mark this themselves, since a direct one leaves nothing to flush.
      if (bytes > 0 && send.channel < Channel.Rma) this.unflushed = true;
      if (!peer.extended) peer.flusher.markProgress(lane);
      wrote ||= bytes > 0;
      if (scheduler.overdue(bytes)) {
        this.yieldToLoop();
        break;
      }
    }
    if (wrote) lane.commit();
  }

  private choose(): Send<unknown> | undefined {
    const transfer = this.transfers.first;
    this.transferIsNext = !this.transferIsNext;
    if (transfer && this.transferIsNext) return transfer;
    let earliest: Send<unknown> | undefined;
    for (const { first } of this.queues) {
      if (!first || (earliest && earliest.sequence < first.sequence)) continue;
      if (first.started ? first.canContinue() : first.canStart()) earliest = first;
    }
    return earliest ?? transfer;
  }

  private yieldToLoop(): void {
    this.yielding = true;
    void this.peer.context.scheduler.nextTurn().then(() => {
      this.yielding = false;
      this.pump();
    });
  }

  private canBuffer(lane: Lane, bytes: number): boolean {
    const { maxSendQueueBytes } = this.peer.context.settings.limits;
    return (
      !lane.closed &&
      bytes < lane.pipe.tuning.inPlaceBytes &&
      lane.backlog + bytes < maxSendQueueBytes
    );
  }

  private obstacle(channel: number): string {
    const { lane, remoteId } = this.peer;
    if (lane?.blocked) return "room in the transport";
    if (!lane || remoteId === 0) return "wireup";
    if (this.allowances[channel]?.starved)
      return "credit: the peer has not consumed earlier messages";
    return "earlier operations";
  }
}

function notReading(): UcxError {
  return new UcxError(
    "UCS_ERR_EXCEEDS_LIMIT",
    "the peer keeps asking, but does not read the answers",
  );
}
