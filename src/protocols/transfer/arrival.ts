import { bufferLost, copy, EMPTY, viewOf, type Buffers } from "../../base/bytes.js";
import { malformed, statusOf, UcxError, type UcxErrorCode } from "../../base/errors.js";
import { afterwards } from "../../base/operation.js";
import type { Reader } from "../../base/reader.js";
import { IDLE, Job } from "../../base/ready-queue.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import { Channel } from "../peer/channels.js";
import { OBJECT_WEIGHT, ROW_WEIGHT, type Backlog } from "../peer/backlog.js";
import { Need, type Entry } from "../peer/ledger.js";
import type { Peer } from "../peer/peer.js";
import type { Pending, PendingOperation } from "../peer/pending.js";
import { TCP_RKEY } from "../wire/rkey.js";
import { acknowledgeMatch, finishRendezvous, requestData, sendClaim } from "./answers.js";
import { Assembly } from "./assembly.js";
import { COPY_STEP_BYTES } from "./delivery.js";
import type { Fragmented } from "./fragments.js";
import { LOAN_STEP_BYTES } from "./loans.js";
import type { Download } from "./pieces.js";
import { PlainReceive, type Receive } from "./receive.js";
import type { Run } from "./rows.js";
import type { TransferTables } from "./transfer-tables.js";
import type { Waiting } from "./waiting.js";

/** What a message's first frame says of it. */
export interface Envelope {
  readonly key: U64;
  /** An active message's user header. */
  readonly header: Uint8Array;
  readonly length: number;
  /** What its sender waits for: nothing, word of the match, or a request for the data. */
  readonly manner: "eager" | "synchronous" | "rendezvous";
  /** The id by which a sender that waits is answered. */
  readonly senderRequest: U64;
}

/** The queue that an arrival belongs to. */
export interface ArrivalOwner {
  readonly tables: TransferTables;
  backlogOf(peer: Peer): Backlog;
  senderOf(peer: Peer): object;
  /** It has become complete without a receive. */
  onReady(arrival: Arrival): void;
  /** It will never be complete, and had no receive. */
  onLost(arrival: Arrival): void;
}

/**
 * A message that is more than a few bytes to keep: it has fragments to come, it is only announced,
 * its sender waits for the match, or it is long. Until it is matched it counts against the backlog.
 */
export class Arrival implements Waiting<Arrival | Run<Arrival>>, Pending, Download, Fragmented {
  readonly previous: Arrival | Run<Arrival> | undefined = undefined;
  readonly next: Arrival | Run<Arrival> | undefined = undefined;
  readonly sequence = 0;
  readonly unsent = false;
  readonly sender: object;
  readonly key: U64;
  readonly header: Uint8Array;
  readonly length: number;
  readonly senderRequest: U64;
  readonly assembly: Assembly;
  /** Whether it was announced in time for a close to wait for it. */
  readonly timely: boolean;
  private readonly manner: Envelope["manner"];
  private readonly backlog: Backlog;
  /** "fetched": it is matched and its data comes, but the program has yet to take it. */
  private stage: "unmatched" | "fetched" | "taken" = "unmatched";
  private failure: UcxError | undefined = undefined;
  private receiver: Receive<unknown> | undefined = undefined;
  private entry: Entry | undefined = undefined;
  private heldBytes = 0;
  private overhead = 0;
  private handedOut = 0;
  private discarding = false;
  private answered: boolean;
  private claimed = false;
  /** Too much had arrived to move it to the receive's buffer in one go. */
  private copiesLater = false;
  /** A standing handler will have it in its turn, so our own close waits for it too. */
  private expected = false;
  /** Its id in the fragment table, while fragments are due. */
  private fragmentId: number | undefined = undefined;
  private requestId = 0;
  /** Where its sender has been asked to put it, if it has. */
  private putAddress: bigint | undefined = undefined;

  constructor(
    private readonly owner: ArrivalOwner,
    readonly peer: Peer,
    readonly order: number,
    envelope: Envelope,
  ) {
    this.sender = owner.senderOf(peer);
    this.backlog = owner.backlogOf(peer);
    this.key = envelope.key;
    this.header = envelope.header;
    this.length = envelope.length;
    this.manner = envelope.manner;
    this.senderRequest = envelope.senderRequest;
    this.timely = peer.takesAnnouncements;
    this.answered = envelope.manner === "eager";
    this.assembly = new Assembly(envelope.length, false);
  }

  /** Whether `take` has something to give, or `error` says why not. */
  get ready(): boolean {
    return this.failure !== undefined || this.assembly.complete;
  }

  /** Why it can never be delivered. */
  get error(): UcxError | undefined {
    return this.failure;
  }

  get senderWaits(): boolean {
    return !this.answered && !this.peer.ended;
  }

  /** Call once, before anything else, for a message that is new. */
  open(): void {
    const { peer, length } = this;
    const { maxMessageBytes } = peer.host.settings.limits;
    this.heldBytes = this.header.length;
    this.weigh();
    this.backlog.add(this.heldBytes, 1);
    if (length <= maxMessageBytes) return;
    const message = `${peer.name}: a message of ${length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`;
    this.failure = new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
    this.discard();
    this.answerSender("UCS_ERR_EXCEEDS_LIMIT");
  }

  /** In place of `open`, for a whole message that is in the backlog already. */
  adopt(data: Uint8Array): void {
    this.heldBytes = this.header.length + data.length;
    this.assembly.adopt(data);
    this.weigh();
  }

  /** It has left the queue, and the program holds the only way to it. */
  handOut(): void {
    if (this.stage !== "unmatched") return;
    this.handedOut = this.heldBytes + this.overhead + ROW_WEIGHT;
    this.backlog.addHandedOut(this.handedOut);
  }

  /** Takes the data of an eager message's first frame, which is the rest of `frame`. */
  begin(fragmentId: number, frame: Reader): void {
    const { fragments } = this.owner.tables;
    if (frame.remaining < this.length) {
      fragments.open((this.fragmentId = fragmentId), this);
      this.updateLedger();
    }
    this.addFragment(0, frame.bytes, frame.position, frame.end);
    if (this.fragmentId !== undefined) fragments.catchUp(fragmentId, this);
  }

  /** Call once it has been offered to the receives: enters what is still to happen in the ledger. */
  watch(): void {
    const { refusal, state, draining } = this.peer.lifecycle;
    if (refusal && state === "closed") this.fail(refusal);
    else if (draining || this.peer.lifecycle.hasLeft) this.onClosing();
    this.updateLedger();
  }

  addFragment(offset: number, bytes: Uint8Array, start: number, end: number): void {
    this.assembly.add(offset, bytes, start, end);
    if (this.stage !== "unmatched" || this.discarding) {
      this.peer.ledger.noteProgress();
      this.backlog.pass(end - start, 0);
    } else {
      this.heldBytes += end - start;
      this.weigh();
      this.backlog.add(end - start, 0);
    }
    this.onPiece();
  }

  onPiece(): void {
    if (this.assembly.targetIsLost) this.receiver?.abort(bufferLost("into"));
    if (!this.assembly.complete) return;
    const { receiver } = this;
    this.forgetIds();
    this.receiver = undefined;
    this.updateLedger();
    if (receiver) this.completeReceive(receiver);
    else if (!this.discarding) this.owner.onReady(this);
  }

  /** The sender has written the whole into the buffer that we lent it. */
  onWritten(): void {
    // A put is complete when its bytes are there.
    if (this.putAddress) return;
    if (!this.owner.tables.loans.of(this.peer).findLent(this.requestId))
      throw malformed("a message is said to be written, but has no buffer for that");
    this.assembly.filled(this.length - this.assembly.received);
    this.onPiece();
  }

  /**
   * Copies the message out of the sender's shared buffer. If the sender takes that back, it sends
   * the whole message in pieces, so nothing counts as received until the end.
   */
  onLoan(): void {
    const { peer, assembly, length } = this;
    const loan = this.owner.tables.loans.of(peer).findBorrowed(this.senderRequest);
    let [copied, receiver] = [0, this.receiver];
    const step = (): number => {
      const target = this.requestId !== 0 && assembly.received === 0 && assembly.space(length);
      if (assembly.targetIsLost) this.onPiece();
      if (!target || !loan?.enter()) return IDLE;
      // A receive that has taken it over has a buffer of its own.
      if (receiver !== this.receiver) [copied, receiver] = [0, this.receiver];
      const start = copied;
      copied = Math.min(length, start + LOAN_STEP_BYTES);
      copy(target, start, loan.bytes, start, copied);
      loan.leave();
      if (copied === length) {
        finishRendezvous(peer, this.senderRequest, 0, length);
        assembly.filled(length);
        this.onPiece();
      }
      return copied - start;
    };
    new Job(peer.host.scheduler.ready, { step, fail: (error) => peer.fail(error) }).run();
  }

  /** Tells a sender that waits whether a handler is sure to ask for it, so that a close waits too. */
  setClaimed(claimed: boolean, byHandler = false): void {
    const wasExpected = this.expected;
    this.expected = byHandler && this.timely;
    if (wasExpected && !this.expected && this.peer.lifecycle.draining)
      afterwards(() => this.onClosing());
    if (claimed === this.claimed || !this.senderWaits || !this.peer.isUcxjs) return;
    this.claimed = claimed;
    sendClaim(this.peer, this.senderRequest, claimed);
  }

  /** Gives the message to a receive, now or when it is complete. */
  giveTo(receiver: Receive<unknown>): void {
    if (this.failure) receiver.reject(this.failure);
    if (this.failure || !receiver.accepts(this.length, this.peer)) {
      this.drop();
      return;
    }
    const { target } = receiver;
    this.copiesLater = target !== undefined && this.assembly.received > COPY_STEP_BYTES;
    if (target && !this.copiesLater) this.assembly.moveTo(target);
    if (!this.assembly.complete) (this.receiver = receiver).awaitRest(this);
    this.reach("taken", target);
    if (this.assembly.complete) this.completeReceive(receiver);
  }

  /** As `giveTo`, for a call that gets this very message. */
  receive<R>(
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
    present: (data: Uint8Array, from: Peer) => R,
  ): Promise<R> {
    const receiver = new PlainReceive(into, present);
    this.giveTo(receiver);
    return receiver.promise(this.peer.host, signal);
  }

  /** Brings the message into memory of our own. `onReady` follows, unless it is ready already. */
  fetch(): void {
    if (this.stage === "unmatched") this.reach("fetched");
  }

  /** The bytes of a message that is `ready` and has no error. */
  take(): Uint8Array {
    this.reach("taken");
    return this.assembly.handOver();
  }

  /** Throws the message away, or what is still to come of it. Its sender finishes as usual. */
  drop(): void {
    const dataRequested = this.requestId !== 0;
    this.receiver = undefined;
    this.discard();
    // A ucxjs sender can stop early, and one that has lent us its buffer waits for this.
    if (dataRequested && this.peer.isUcxjs)
      finishRendezvous(this.peer, this.senderRequest, 0, this.length);
    this.reach("taken");
  }

  recallBuffer(): Promise<void> | undefined {
    const loans = this.owner.tables.loans.of(this.peer);
    loans.recall(this.requestId);
    return loans.returned;
  }

  onClosing(): void {
    if (this.expected) this.updateLedger();
    else this.refuse();
  }

  refuse(): void {
    if (this.answered) return;
    const rendezvous = this.manner === "rendezvous";
    // Native takes any acknowledgement of a synchronous send for a match.
    if (!rendezvous && !this.peer.isUcxjs) return;
    if (rendezvous) this.discard();
    this.answerSender("UCS_ERR_CANCELED");
    if (rendezvous) this.fail(this.peer.lifecycle.closedHere());
    this.updateLedger();
  }

  /** Its sender has aborted it, and sends no more of it. */
  onWithdrawn(): void {
    const { receiver, peer, assembly } = this;
    // It has paid for all of its fragments.
    if (this.fragmentId !== undefined) this.backlog.pass(this.length - assembly.received, 0);
    this.answered = true;
    this.forgetIds();
    this.failure ??= new UcxError(
      "UCS_ERR_CANCELED",
      `${peer.name}: the sender aborted the message`,
    );
    this.drop();
    if (receiver) receiver.onWithdrawn(this.failure);
    else this.owner.onLost(this);
  }

  fail(error: UcxError): void {
    const { receiver } = this;
    const announcedOnly = this.manner === "rendezvous" && this.stage === "unmatched";
    this.forgetIds();
    if (this.assembly.complete && !announcedOnly) {
      this.updateLedger();
      return;
    }
    this.failure ??= error;
    this.drop();
    if (receiver) receiver.reject(error);
    else this.owner.onLost(this);
  }

  describe(): PendingOperation {
    const waitingFor = this.stage === "unmatched" ? "a matching receive" : "the rest of its data";
    const described = { operation: "incoming message", waitingFor, bytes: this.length };
    const tagged = this.backlog.channel === Channel.Tag;
    return tagged ? { ...described, tag: toBigInt(this.key) } : described;
  }

  private reach(stage: "fetched" | "taken", target?: Uint8Array): void {
    const { backlog, length } = this;
    const before = this.stage;
    this.stage = stage;
    if (before === "fetched") backlog.countInUse(length, -1);
    if (stage === "fetched") backlog.countInUse(length, 1);
    if (before === "unmatched") {
      this.assembly.want();
      this.answerSender(undefined, target);
    }
    this.updateLedger();
    if (before !== "unmatched") return;
    backlog.addOverhead(-this.overhead);
    if (this.handedOut > 0) backlog.addHandedOut(-this.handedOut);
    backlog.remove(this.heldBytes, 1);
  }

  private completeReceive(receiver: Receive<unknown>): void {
    const data = this.assembly.handOver();
    if (this.copiesLater) receiver.completeByCopy(data, this.peer);
    else receiver.complete(data, this.peer);
  }

  private weigh(): void {
    const overhead = OBJECT_WEIGHT + this.assembly.spareBytes;
    this.backlog.addOverhead(overhead - this.overhead);
    this.overhead = overhead;
  }

  private answerSender(refusal?: UcxErrorCode, target?: Uint8Array): void {
    const { peer, senderRequest, length } = this;
    if (!this.senderWaits) return;
    this.answered = true;
    const status = refusal ? statusOf(refusal) : 0;
    if (this.manner === "synchronous") acknowledgeMatch(peer, senderRequest, status);
    else if (this.discarding || length === 0) finishRendezvous(peer, senderRequest, status, length);
    else this.askForData(target);
  }

  private askForData(target: Uint8Array | undefined): void {
    const { peer, senderRequest, length } = this;
    const { putTargets, loans } = this.owner.tables;
    const requestId = (this.requestId = peer.host.requests.add(this));
    // Native may still choose frames when it is asked for a put.
    const putAddress = (this.putAddress = putTargets.open(this));
    const lends = loans.of(peer).suits(target, length);
    if (lends) loans.of(peer).lend(requestId, viewOf(target, 0, length), false);
    const address = putAddress ?? (lends ? requestId : 0);
    requestData(peer, senderRequest, { requestId, address }, length, putAddress ? TCP_RKEY : EMPTY);
  }

  /** It has a line in the ledger while the peer's end would have something to settle or clear. */
  private updateLedger(): void {
    const { peer, entry } = this;
    // An end settles many over several turns, and has yet to come to this one.
    if (peer.ended && !this.ready && !this.discarding) return;
    const due = this.fragmentId !== undefined || this.requestId !== 0;
    const awaited = due && this.stage !== "unmatched" && !this.discarding;
    const inLine = this.expected && this.senderWaits && peer.lifecycle.draining;
    const other = inLine ? Need.Turn : due || this.senderWaits ? Need.Nothing : undefined;
    const need = awaited ? Need.Input : other;
    if (need === entry?.need) return;
    if (this.senderRequest !== 0) {
      const withdrawals = this.owner.tables.withdrawals.of(peer);
      if (need === undefined) withdrawals.delete(this);
      else if (!entry) withdrawals.add(this);
    }
    if (need !== undefined) this.entry = peer.ledger.enter(this, need, entry);
    else if (entry) {
      this.entry = undefined;
      peer.ledger.strike(entry);
    }
    peer.advance();
  }

  private discard(): void {
    this.discarding = true;
    this.assembly.discard();
    this.forgetRequest();
  }

  private forgetIds(): void {
    if (this.fragmentId !== undefined) this.owner.tables.fragments.close(this.fragmentId);
    this.fragmentId = undefined;
    this.forgetRequest();
  }

  private forgetRequest(): void {
    const { peer, requestId, putAddress } = this;
    if (requestId === 0) return;
    this.requestId = 0;
    peer.host.requests.delete(requestId);
    this.owner.tables.loans.of(peer).recall(requestId);
    if (putAddress) this.owner.tables.putTargets.close(putAddress);
  }
}
