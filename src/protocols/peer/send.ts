import type { UcxError } from "../../base/errors.js";
import { Operation, Watched } from "../../base/operation.js";
import type { Lane } from "../../transports/lane.js";
import type { Channel } from "./channels.js";
import type { Entry, Need } from "./ledger.js";
import { sizeClassOf, type Obstacle, type Outgoing } from "./outbox.js";
import type { Peer } from "./peer.js";
import type { PendingOperation } from "./pending.js";

/**
 * Something to write to a peer. This class keeps its places in the outbox, the ledger and the table
 * of requests, and advances the peer after each change; a subclass only writes frames.
 */
export abstract class Send<T = undefined> extends Operation<T> implements Outgoing {
  readonly previous: Outgoing | undefined = undefined;
  readonly next: Outgoing | undefined = undefined;
  private place = 0;
  /** Where it is in the outbox: among the messages, or the transfers of this size class. */
  private queue: "messages" | number | undefined = undefined;
  private begun = false;
  private submitted = false;
  private refused: UcxError | undefined = undefined;
  private entry: Entry | undefined = undefined;
  private request = 0;
  /** The frame that carried the request. Its answer confirms that frame, and all before it. */
  private requestFrame = 0;

  constructor(
    readonly peer: Peer,
    readonly channel: Channel,
  ) {
    super();
  }

  get sequence(): number {
    return this.place;
  }

  get listed(): boolean {
    return !this.settled && this.entry === undefined;
  }

  get unsent(): boolean {
    return !this.settled && this.hasDataLeft();
  }

  /** Queues it behind the sends before it, unless the peer takes no more. */
  submit(signal: AbortSignal | undefined): Promise<T> {
    const { peer } = this;
    const { refusal } = peer.lifecycle;
    const { scheduler } = peer.host;
    if (refusal) this.refuseToSend(refusal);
    else {
      this.queue = "messages";
      this.place = peer.outbox.addMessage(this);
      peer.advance();
    }
    const { refused } = this;
    this.submitted = true;
    if (!refused) return this.promise(peer.host, signal);
    return Watched.follow(Promise.reject(refused), scheduler, (heard) =>
      this.onRefused(refused, heard),
    );
  }

  /** Queues it as so many bytes that need no credit, and keep no order with other messages. */
  submitTransfer(length: number): void {
    const { peer } = this;
    if (peer.ended) return;
    this.leaveOutbox();
    this.begun = true;
    peer.outbox.addTransfer(this, (this.queue = sizeClassOf(length)));
    peer.advance();
  }

  obstacle(): Obstacle | undefined {
    return this.peer.profile.remoteId === 0 ? "wireup" : undefined;
  }

  cost(): number {
    return 0;
  }

  write(lane: Lane): number {
    const before = this.bytesMoved();
    const finished = this.step(lane);
    this.begun = true;
    if (finished) this.leaveOutbox();
    return Math.max(0, this.bytesMoved() - before);
  }

  fail(error: UcxError): void {
    this.reject(error);
    this.retire();
  }

  abstract describe(): PendingOperation;

  /** Something of it has been written, so the rest has to follow. */
  protected get started(): boolean {
    return this.begun;
  }

  protected get need(): Need | undefined {
    return this.entry?.need;
  }

  /** The id that the peer will answer with, or 0. */
  protected get requestId(): number {
    return this.request;
  }

  /** Only a send that may yet be refused or dropped needs to know whether the program hears of that. */
  protected override get isWatched(): boolean {
    return !this.begun || this.hasDataLeft();
  }

  /** It has nothing more to write, and waits for the peer. */
  protected rest(need: Need): void {
    this.leaveOutbox();
    if (need !== this.need) this.setNeed(need);
  }

  /** Fails it before it has begun. No flush or close would report that, so a warning may have to. */
  protected refuseToSend(reason: UcxError): void {
    if (this.submitted && !this.heard) this.peer.warnOfRefusal(reason);
    this.refused = reason;
    this.fail(reason);
  }

  /** Writes the next part, and gives whether that was the last. */
  protected abstract step(lane: Lane): boolean;

  /** How far its data has got, by frames or by a direct copy. */
  protected bytesMoved(): number {
    return 0;
  }

  /** Whether it has something of the program's that is not yet written. */
  protected hasDataLeft(): boolean {
    return false;
  }

  /** One that has started keeps its place, since the peer expects the rest or will answer. */
  protected override onAbort(): void {
    if (!this.begun) this.retire();
  }

  /** Registers for an answer to the frame being written, and gives the id that it will carry. */
  protected awaitAnswer(lane: Lane, need: Need): number {
    this.requestFrame = lane.framesSent;
    this.setNeed(need);
    return (this.request = this.peer.host.requests.add(this));
  }

  protected setNeed(need: Need): void {
    this.entry = this.peer.ledger.enter(this, need, this.entry);
    this.peer.advance();
  }

  protected finish(value: T): void {
    this.resolve(value);
    this.retire();
  }

  /** As `finish`, on the peer's answer. */
  protected finishAnswered(value: T): void {
    this.finish(value);
    this.peer.ledger.confirm(this.requestFrame);
  }

  protected retire(): void {
    const { peer, entry } = this;
    this.leaveOutbox();
    if (entry) {
      this.entry = undefined;
      peer.ledger.strike(entry);
      peer.host.requests.delete(this.request);
    }
    peer.advance();
  }

  private onRefused(refusal: UcxError, heard: boolean): void {
    if (heard && this.peer.ended) this.peer.loss.noteReported();
    if (heard) return;
    if (this.hasDataLeft() || this.begun) this.peer.warnOfRefusal(refusal);
  }

  private leaveOutbox(): void {
    if (this.queue === "messages") this.peer.outbox.removeMessage(this);
    else if (this.queue !== undefined) this.peer.outbox.removeTransfer(this, this.queue);
    this.queue = undefined;
  }
}
