import { Queue } from "../../base/queue.js";
import type { U64 } from "../../base/u64.js";
import { Channel, type Backlog } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import { Arrival, type Protocol } from "../transfer/arrival.js";
import type { AmHandler } from "./handlers.js";

export class AmArrival extends Arrival {
  constructor(
    peer: Peer,
    readonly id: number,
    readonly header: Uint8Array,
    length: number,
    protocol: Protocol,
    senderRequest: U64,
  ) {
    super(peer, peer.inflow.backlogs[Channel.Am], length, protocol, senderRequest);
  }

  protected onReady(): void {
    this.peer.ams.advance();
  }

  protected onLost(): void {
    this.peer.context.amHandlers.forget(this);
    this.peer.ams.advanceSoon();
  }
}

/** One peer's active messages on their way to the handlers, in the order they were sent. */
export class AmInbox {
  private readonly queue = new Queue<AmArrival>();
  /** What handlers are working on: the messages whose promises have not settled. */
  private busyBytes = 0;
  private busyMessages = 0;
  private advancing = false;
  private advanceDue = false;

  constructor(private readonly peer: Peer) {}

  private get backlog(): Backlog {
    return this.peer.inflow.backlogs[Channel.Am];
  }

  private get saturated(): boolean {
    const { maxUnexpectedMessages } = this.peer.context.settings.limits;
    return this.busyBytes >= this.backlog.maxBytes || this.busyMessages >= maxUnexpectedMessages;
  }

  /** Whether a message may go straight to its handler. */
  get clear(): boolean {
    return this.queue.length === 0 && (this.busyMessages === 0 || !this.saturated);
  }

  push(arrival: AmArrival): void {
    this.queue.push(arrival);
  }

  putBack(arrival: AmArrival): void {
    this.queue.unshift(arrival);
    this.advanceSoon();
  }

  /**
   * Counts a handler's promise against the limit. At the limit no handler is called, so later
   * messages wait in the backlog, and that holds the sender back.
   */
  awaitHandler(working: Promise<unknown> | undefined, bytes: number): void {
    if (!working) return;
    this.busyBytes += bytes;
    this.busyMessages++;
    void working.then(() => {
      this.busyBytes -= bytes;
      this.busyMessages--;
      this.advance();
    });
  }

  advanceSoon(): void {
    if (this.advanceDue) return;
    this.advanceDue = true;
    void this.peer.context.scheduler.nextTurn().then(() => {
      this.advanceDue = false;
      this.advance();
    });
  }

  advance(): void {
    if (this.advancing) return;
    this.advancing = true;
    const { amHandlers, scheduler } = this.peer.context;
    for (let arrival; (arrival = this.queue.peek()) && !this.saturated;) {
      const handler = amHandlers.get(arrival.id);
      if (handler && !handler.deferred && !arrival.ready) {
        arrival.fetch();
        break;
      }
      this.queue.shift();
      this.deliver(arrival, handler);
      if (this.queue.length > 0 && scheduler.overdue(arrival.length)) {
        this.advanceSoon();
        break;
      }
    }
    this.advancing = false;
  }

  private deliver(arrival: AmArrival, handler: AmHandler | undefined): void {
    const { context } = this.peer;
    const { header, length, error } = arrival;
    if (error) {
      arrival.drop();
      if (error.code === "UCS_ERR_EXCEEDS_LIMIT") context.surroundings.onWarning(error);
    } else if (!handler) context.amHandlers.keep(arrival);
    else if (handler.deferred) this.awaitHandler(handler.call(arrival), header.length);
    else
      this.awaitHandler(handler.call(header, arrival.take(), arrival.peer), header.length + length);
  }
}
