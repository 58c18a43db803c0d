import { statusOf, UcxError, type UcxErrorCode } from "../../base/errors.js";
import type { U64 } from "../../base/u64.js";
import { FrameId } from "../frame-ids.js";
import type { Backlog } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import { Need, type Pending, type PendingOperation, type Tracking } from "../peer/pending.js";
import { Assembly } from "./assembly.js";
import type { Download } from "./pieces.js";
import type { Receive } from "./receive.js";
import { finishRendezvous, requestData, requestPut } from "./rendezvous.js";

/** What the sender of a message waits for. */
export const Protocol = { Eager: 0, Synchronous: 1, Rendezvous: 2 } as const;
export type Protocol = (typeof Protocol)[keyof typeof Protocol];

export function acknowledgeMatch(peer: Peer, senderRequest: U64, status: number): void {
  const lane = peer.outbox.answerLane();
  lane?.begin(FrameId.EagerSyncAck, 9).u64(senderRequest).u8(status);
  lane?.commitAnswer();
}

/**
 * A message that could not be delivered from a single frame: it has more fragments to come, it is
 * only announced, or nobody wants it yet. Until it is matched it counts against the peer's backlog.
 */
export abstract class Arrival implements Pending, Download {
  readonly sequence = 0;
  tracking: Tracking | undefined = undefined;
  readonly assembly: Assembly;
  /** Why it can never be delivered. */
  error: UcxError | undefined = undefined;
  matched = false;
  /** Its entry in the fragment table, while fragments are due. */
  fragmentKey: number | undefined = undefined;
  /** Where its sender has been asked to put it, if it has. */
  putAddress: bigint | undefined = undefined;
  private receiver: Receive<unknown> | undefined = undefined;
  private heldBytes = 0;
  private tracked = false;
  private discarding = false;
  private answered = false;
  private requestId = 0;

  constructor(
    readonly peer: Peer,
    private readonly backlog: Backlog,
    readonly length: number,
    private readonly protocol: Protocol,
    readonly senderRequest: U64,
  ) {
    this.assembly = new Assembly(length, false);
  }

  /** Whether `take` has something to give, or `error` says why not. */
  get ready(): boolean {
    return this.error !== undefined || this.assembly.complete;
  }

  /** Call once, before anything else. `headerBytes` count against the backlog too. */
  open(headerBytes: number): void {
    const { maxMessageBytes } = this.peer.context.settings.limits;
    this.heldBytes = headerBytes;
    this.backlog.hold(headerBytes, 1);
    if (this.length <= maxMessageBytes) return;
    const message = `${this.peer.name}: a message of ${this.length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`;
    this.error = new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length: this.length });
    this.discard();
    this.answerSender("UCS_ERR_EXCEEDS_LIMIT");
  }

  /** Call after the first frame's data: registers whatever is still to happen with the peer. */
  watch(): void {
    const senderWaits = !this.answered && this.protocol !== Protocol.Eager;
    if (!senderWaits && this.fragmentKey === undefined && this.requestId === 0) return;
    if (this.peer.ended) {
      this.fail(this.peer.refusal ?? this.peer.closedHere());
      return;
    }
    this.tracked = true;
    this.peer.track(this, this.matched && !this.discarding ? Need.Input : Need.Nothing);
    if (this.peer.closing) this.refuse();
  }

  addFragment(offset: number, bytes: Uint8Array, start: number, end: number): void {
    this.assembly.add(offset, bytes, start, end);
    if (this.matched || this.discarding) {
      this.peer.progress++;
      this.backlog.pass(end - start, 0);
    } else {
      this.heldBytes += end - start;
      this.backlog.hold(end - start, 0);
    }
    this.onPiece();
  }

  onPiece(): void {
    if (!this.assembly.complete) return;
    const { receiver } = this;
    this.forgetIds();
    this.receiver = undefined;
    if (this.matched || this.protocol === Protocol.Eager) this.untrack();
    if (receiver) this.deliver(receiver);
    else if (!this.discarding) this.onReady();
  }

  /** Gives the message to a receive, now or when it is complete. */
  receive(receiver: Receive<unknown>): void {
    if (this.error) receiver.reject(this.error);
    if (this.error || !receiver.accepts(this.length, this.peer)) {
      this.drop();
      return;
    }
    const { target } = receiver;
    if (target) this.assembly.moveTo(target);
    if (this.assembly.complete) {
      this.match();
      this.deliver(receiver);
      return;
    }
    receiver.arrival = this;
    this.receiver = receiver;
    this.match(target);
  }

  /** Brings the message into memory of our own. `onReady` follows. */
  fetch(): void {
    this.match();
  }

  /** The bytes of a message that is `ready` and has no error. */
  take(): Uint8Array {
    this.match();
    return this.assembly.data;
  }

  /** Throws the message away, or what is still to come of it. Its sender finishes as usual. */
  drop(): void {
    const dataRequested = this.requestId !== 0;
    this.receiver = undefined;
    this.discard();
    // A ucxjs sender can stop early, and one that has lent us its buffer waits for this.
    if (dataRequested && this.peer.extended)
      finishRendezvous(this.peer, this.senderRequest, 0, this.length);
    this.match();
    this.untrack();
  }

  refuse(): void {
    if (this.answered) return;
    const rendezvous = this.protocol === Protocol.Rendezvous;
    // Native takes any acknowledgement of a synchronous send for a match.
    if (!rendezvous && !(this.protocol === Protocol.Synchronous && this.peer.extended)) return;
    if (rendezvous) this.discard();
    this.answerSender("UCS_ERR_CANCELED");
    if (rendezvous) this.fail(this.peer.closedHere());
  }

  fail(error: UcxError): void {
    const { receiver } = this;
    const whole = this.assembly.complete && (this.matched || this.protocol !== Protocol.Rendezvous);
    this.forgetIds();
    if (whole) return;
    this.error ??= error;
    this.drop();
    if (receiver) receiver.reject(error);
    else this.onLost();
  }

  describe(): PendingOperation {
    const waitingFor = this.matched ? "the rest of its data" : "a matching receive";
    return { operation: "incoming message", waitingFor, bytes: this.length };
  }

  /** The message has become complete without a receive. */
  protected abstract onReady(): void;
  /** The message will never be complete, and had no receive. */
  protected abstract onLost(): void;

  private deliver(receiver: Receive<unknown>): void {
    receiver.arrival = undefined;
    receiver.complete(this.assembly.data, this.peer);
  }

  private match(target?: Uint8Array): void {
    if (this.matched) return;
    this.matched = this.assembly.wanted = true;
    this.backlog.release(this.heldBytes, 1);
    this.answerSender(undefined, target);
    if (!this.tracked) return;
    if (this.assembly.complete) this.untrack();
    else this.peer.track(this, Need.Input);
  }

  private answerSender(refusal?: UcxErrorCode, target?: Uint8Array): void {
    const { peer, protocol, senderRequest, length } = this;
    if (protocol === Protocol.Eager || this.answered || peer.ended) return;
    this.answered = true;
    const status = refusal ? statusOf(refusal) : 0;
    if (protocol === Protocol.Synchronous) acknowledgeMatch(peer, senderRequest, status);
    else if (this.discarding || length === 0) finishRendezvous(peer, senderRequest, status, length);
    else {
      this.requestId = peer.context.requests.add(this);
      this.putAddress = peer.context.putTargets.open(this);
      if (this.putAddress) requestPut(peer, senderRequest, this.requestId, length, this.putAddress);
      else requestData(peer, senderRequest, this.requestId, length, target);
    }
  }

  private discard(): void {
    this.discarding = true;
    this.assembly.discard();
    this.forgetRequest();
  }

  /** Fragments that are still due keep their table entry, and the peer's end must clear that. */
  private untrack(): void {
    if (!this.tracked) return;
    this.tracked = this.fragmentKey !== undefined;
    if (this.tracked) this.peer.track(this, Need.Nothing);
    else this.peer.untrack(this);
  }

  private forgetIds(): void {
    if (this.fragmentKey !== undefined) this.peer.context.fragments.delete(this.fragmentKey);
    this.fragmentKey = undefined;
    this.forgetRequest();
  }

  private forgetRequest(): void {
    if (this.requestId === 0) return;
    this.peer.context.requests.delete(this.requestId);
    this.peer.loans?.recall(this.requestId);
    this.requestId = 0;
    if (this.putAddress) this.peer.context.putTargets.close(this.putAddress);
  }
}
