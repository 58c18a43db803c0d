import { viewOf, type Buffers } from "../../base/bytes.js";
import { codeOf, invalid, malformed, UcxError } from "../../base/errors.js";
import { invariant } from "../../base/invariant.js";
import { addU64, type U64 } from "../../base/u64.js";
import type { Writer } from "../../base/writer.js";
import type { Lane } from "../../transports/lane.js";
import type { MeteredChannel } from "../flow/flows.js";
import { Need } from "../peer/ledger.js";
import type { Obstacle } from "../peer/outbox.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { FrameId } from "../wire/frame-ids.js";
import type { Target } from "./answers.js";
import { LOAN_STEP_BYTES, type Loan } from "./loans.js";
import { Parts } from "./parts.js";
import { PayloadSend } from "./payload-send.js";
import { writePiece } from "./pieces.js";
import type { TransferTables } from "./transfer-tables.js";

/** Which protocol an announcement belongs to. */
export const Opcode = { Tag: 0, Am: 1 } as const;
export type Opcode = (typeof Opcode)[keyof typeof Opcode];

/** Added to an opcode for a ucxjs peer, which then acknowledges the match apart from asking for the data. */
export const SYNCHRONOUS = 0x80;

const ANNOUNCE_BYTES = 41;
/** The longest fixed part of a frame that carries a user header. */
const MAX_FIELD_BYTES = 52;

/** A user header is never split, so it has to fit in one frame. */
export function headerRoom(maxFrameBytes: number): number {
  return maxFrameBytes - MAX_FIELD_BYTES;
}

/** How a message travels. "refused": the peer would not take it. */
export type SendMethod = "one frame" | "fragments" | "rendezvous" | "refused";
export type Preference = "eager" | "rendezvous" | undefined;

/**
 * The one place that chooses how a message travels. `fieldBytes` is what its one frame would have
 * beside the header and the data.
 */
export function chooseMethod(
  peer: Peer,
  channel: MeteredChannel,
  length: number,
  headerBytes: number,
  fieldBytes: number,
  preference: Preference,
): SendMethod {
  const { maxFrameBytes } = peer;
  if (length > peer.profile.limits.maxMessageBytes || headerBytes > headerRoom(maxFrameBytes))
    return "refused";
  const rendezvous =
    preference === undefined
      ? length >= peer.host.settings.rendezvousThreshold
      : preference === "rendezvous";
  // Credit would never cover what is longer than the peer's whole limit.
  if (rendezvous || (length > 0 && headerBytes + length > peer.outbox.credits[channel].limitBytes))
    return "rendezvous";
  return fieldBytes + headerBytes + length <= maxFrameBytes ? "one frame" : "fragments";
}

/**
 * A tag or active message. It goes eagerly, as its subclass writes it, or by rendezvous: it is
 * announced, and its data follows once the receiver has matched it.
 */
export abstract class MessageSend extends PayloadSend {
  /** "announced" lasts until the receiver has all of the data, or wants none. */
  private stage: "queued" | "eager" | "announced" | "delivered" = "queued";
  private target: Target | undefined = undefined;
  private parts: Parts | undefined = undefined;
  private borrowed: Loan | undefined = undefined;
  private lending = false;
  private lateRefusal: UcxError | undefined = undefined;

  constructor(
    protected readonly tables: TransferTables,
    peer: Peer,
    override readonly channel: MeteredChannel,
    data: Buffers,
    /** A user header, which always travels with the first frame. */
    protected readonly header: Uint8Array,
    /** Whether the send is synchronous, and has yet to hear of its match. */
    private unmatched = false,
  ) {
    super(peer, channel, data);
  }

  override obstacle(): Obstacle | undefined {
    const { peer } = this;
    const method = this.started ? undefined : this.method();
    // A message that will be refused needs neither wireup nor credit to fail.
    if (method === undefined || method === "refused") return undefined;
    if (peer.profile.remoteId === 0 && (method === "rendezvous" || this.namesEndpoint(method)))
      return "wireup";
    return peer.outbox.credits[this.channel].covers(this.costIn(method)) ? undefined : "credit";
  }

  override cost(): number {
    return this.costIn(this.method());
  }

  /** The receiver has matched the message, and wants its data. */
  onReady(target: Target, offset: number, size: number): void {
    const { peer, payload } = this;
    // Up to UCX 1.15, size 0 stands for the whole message.
    const isWhole = offset === 0 && (size === 0 || size === payload.length);
    if (
      this.stage !== "announced" ||
      (isWhole ? this.target : peer.isUcxjs || (this.target && !this.parts))
    )
      throw malformed("a request for data that is not on offer");
    if (!isWhole) {
      this.onPartWanted(target, offset, size);
      return;
    }
    this.target = target;
    this.setNeed(Need.Completion);
    const loans = this.tables.loans.of(peer);
    if (peer.isUcxjs && target.address !== 0) this.borrowed = loans.findBorrowed(target.address);
    const source = payload.contiguous;
    if (target.address === 0 && loans.suits(source, payload.length)) this.lend(source, target);
    else this.submitTransfer(this.payload.length);
  }

  /** The receiver wants no data: it has refused the message, discarded it or copied it itself. */
  onDone(status: number): void {
    // A pushed message that is synchronous can be dropped or refused after its data is written.
    if (this.stage !== "announced" && !this.target)
      throw malformed("the end of a rendezvous that was not announced");
    this.endLoan();
    if (status === 0) this.onDelivered();
    else if (codeOf(status) === "UCS_ERR_CANCELED")
      this.peer.closing.drop(this, this.refusal(status));
    else this.fail(this.refusal(status));
  }

  /** The receiver's program has the message, or with a status never will. Fragments may still be due. */
  onMatched(status: number): void {
    this.unmatched = false;
    if (status !== 0) this.lateRefusal = this.refusal(status);
    if (this.stage === "delivered") this.onDelivered();
  }

  /** Pays for the data, so that the receiver asks for it without a match. Gives false without the credit. */
  push(lane: Lane): boolean {
    const { channel, peer } = this;
    const { length } = this.payload;
    if (!peer.outbox.credits[channel].takeBytes(length)) return false;
    lane.begin(FrameId.Push, 17).u8(channel).u64(this.requestId).u64(length);
    this.setNeed(Need.Completion);
    return true;
  }

  /** The receiver forgets a message that no receive has matched. A matched one's data still has to go. */
  override abort(reason: unknown): void {
    const withdraws = this.unmatched || (this.stage === "announced" && !this.target);
    if (!this.settled && this.started && withdraws) this.withdraw(false);
    super.abort(reason);
  }

  override fail(error: UcxError): void {
    super.fail(error);
    this.lending = false;
  }

  describe(): PendingOperation {
    const { need } = this;
    const waitingFor =
      need === Need.Completion
        ? "its data to be taken"
        : need === undefined
          ? "its turn"
          : "a matching receive at the peer";
    return { ...this.identify(), waitingFor, bytes: this.payload.length };
  }

  protected step(lane: Lane): boolean {
    if (this.parts) return this.writePart(lane, this.parts);
    if (this.target) return this.writeData(lane, this.target);
    if (this.started) {
      this.writeFragment(lane);
      return this.afterFragment();
    }
    const method = this.method();
    if (method === "refused") {
      this.refuseToSend(this.whyRefused());
      return true;
    }
    const covered = this.peer.outbox.credits[this.channel].take(this.costIn(method));
    invariant?.(covered, "a message is sent without credit");
    if (method === "rendezvous") return this.announce(lane);
    this.stage = "eager";
    this.writeFirst(lane, method);
    return this.afterFragment();
  }

  protected override callOff(): boolean {
    return super.callOff() || (this.stage === "announced" && this.withdraw(true));
  }

  protected override hasDataLeft(): boolean {
    return this.stage !== "delivered";
  }

  /** A ucxjs peer answers a withdrawal and takes data at once, so the wait for it is short. */
  protected override mayAbandon(): boolean {
    return !this.peer.isUcxjs;
  }

  protected override reclaimBuffer(): Promise<void> | undefined {
    if (!this.lending) return undefined;
    const loans = this.tables.loans.of(this.peer);
    loans.recall(this.requestId);
    return loans.returned;
  }

  protected override onAbort(): void {
    const wasLending = this.lending;
    this.endLoan();
    super.onAbort();
    if (wasLending) this.submitTransfer(this.payload.length);
    // Nobody waits for its match any more, and neither should a close.
    else if (this.need === Need.Match || this.need === Need.Request) this.setNeed(Need.Nothing);
  }

  /** The result of `chooseMethod` for this message. */
  protected abstract method(): SendMethod;
  /** Whether its eager frames carry the peer's endpoint id. */
  protected abstract namesEndpoint(method: SendMethod): boolean;
  /** This and `writeFragment` each write one eager frame. */
  protected abstract writeFirst(lane: Lane, method: SendMethod): void;
  protected abstract writeFragment(lane: Lane): void;
  /** Writes the eight bytes that say which message this is, and gives the opcode for them. */
  protected abstract writeIdentity(out: Writer): Opcode;
  protected abstract identify(): Pick<PendingOperation, "operation" | "tag">;

  /** Gives whether that was the last fragment. */
  private afterFragment(): boolean {
    if (this.payload.remaining === 0) this.onDelivered();
    return this.payload.remaining === 0;
  }

  /** No more of the data has to go. */
  private onDelivered(): void {
    this.stage = "delivered";
    if (this.lateRefusal) this.fail(this.lateRefusal);
    else if (this.unmatched) this.rest(this.settled ? Need.Nothing : Need.Match);
    else this.finish(undefined);
  }

  /** Tells a ucxjs peer that the message is not wanted, or with `cut` that its data cannot come. */
  private withdraw(cut: boolean): boolean {
    const { peer } = this;
    const lane = peer.isUcxjs ? peer.answerLane() : undefined;
    if (!lane) return false;
    lane.begin(FrameId.Withdraw, 9).u64(this.requestId).u8(Number(cut));
    // After a flush the peer is sure to have forgotten the message.
    if (!peer.lifecycle.refusal) peer.ledger.noteMessage(lane);
    lane.commit();
    return true;
  }

  private refusal(status: number): UcxError {
    const code = codeOf(status);
    const cause = code === "UCS_ERR_CANCELED" ? "closed before it matched" : "refused";
    return new UcxError(code, `${this.peer.name}: the peer ${cause} the message`);
  }

  private costIn(method: SendMethod): number {
    return this.header.length + (method === "rendezvous" ? 0 : this.payload.length);
  }

  private whyRefused(): UcxError {
    const { name, profile, maxFrameBytes } = this.peer;
    const { maxMessageBytes } = profile.limits;
    const { length } = this.payload;
    if (length <= maxMessageBytes) {
      return invalid(
        `${name}: header has ${this.header.length} bytes; the peer's tcp.maxReceiveFrameBytes leaves room for ${headerRoom(maxFrameBytes)}`,
      );
    }
    const message = `${name}: a message of ${length} bytes is over the peer's limits.maxMessageBytes (${maxMessageBytes})`;
    return new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
  }

  private announce(lane: Lane): true {
    const { header, peer } = this;
    const out = lane.begin(FrameId.RendezvousAnnounce, ANNOUNCE_BYTES + header.length);
    // To native, the request for the data is the only word of a match.
    this.unmatched &&= peer.isUcxjs;
    this.stage = "announced";
    const opcode = this.writeIdentity(out) + (this.unmatched ? SYNCHRONOUS : 0);
    out.u64(peer.profile.remoteId).u64(this.awaitAnswer(lane, Need.Request));
    out.u64(0).u64(this.payload.length).u8(opcode).raw(header);
    return true;
  }

  private writeData(lane: Lane, { requestId, address }: Target): boolean {
    const { peer, payload } = this;
    payload.assertAvailable();
    if (address === 0) writePiece(peer, lane, FrameId.RendezvousData, requestId, payload);
    else if (!peer.isUcxjs) this.putPiece(lane, address);
    else if (!this.copyPiece()) return this.finishTransfer(lane); // The receiver has given up.
    if (payload.remaining > 0) return false;
    if (address !== 0)
      lane.begin(FrameId.RendezvousWritten, 17).u64(requestId).u8(0).u64(payload.length);
    return this.finishTransfer(lane);
  }

  private onPartWanted(target: Target, offset: number, size: number): void {
    const parts = (this.parts ??= new Parts(this.peer, this.payload));
    parts.add(target, offset, size);
    this.target = target;
    this.setNeed(Need.Completion);
    if (offset === this.payload.offset) this.submitTransfer(this.payload.length);
  }

  /** The send leaves the outbox whenever the next part has not been asked for yet. */
  private writePart(lane: Lane, parts: Parts): boolean {
    this.payload.assertAvailable();
    parts.writePiece(lane);
    return this.payload.remaining === 0 ? this.finishTransfer(lane) : !parts.canWrite;
  }

  private finishTransfer(lane: Lane): true {
    this.peer.ledger.noteTransferWritten(lane, this.sequence);
    this.onDelivered();
    return true;
  }

  /** Native reads a put's body straight into its user's buffer. */
  private putPiece(lane: Lane, address: U64): void {
    const { payload } = this;
    const length = Math.min(payload.remaining, lane.pipe.pieceBytes);
    this.peer.ledger.beginPut(lane, addU64(address, payload.offset), length);
    payload.writeTo(lane, length);
  }

  private copyPiece(): boolean {
    const { borrowed, payload } = this;
    if (!borrowed?.enter()) return false;
    const length = Math.min(payload.remaining, LOAN_STEP_BYTES);
    try {
      payload.copyTo(viewOf(borrowed.bytes, payload.offset, payload.offset + length));
    } finally {
      borrowed.leave();
    }
    return true;
  }

  private lend(source: Uint8Array, target: Target): void {
    const { peer } = this;
    this.lending = true;
    this.tables.loans.of(peer).lend(this.requestId, source, true);
    const lane = peer.answerLane();
    lane?.begin(FrameId.RendezvousLoan, 8).u64(target.requestId);
    lane?.commitAnswer();
  }

  private endLoan(): void {
    if (this.lending) this.tables.loans.of(this.peer).recall(this.requestId);
    this.lending = false;
  }
}
