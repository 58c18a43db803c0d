import { EMPTY, isShared, viewOf, type Buffers } from "../../base/bytes.js";
import { codeOf, malformed, UcxError } from "../../base/errors.js";
import { addU64, type U64 } from "../../base/u64.js";
import type { Writer } from "../../base/writer.js";
import type { Lane } from "../../transports/lane.js";
import { FrameId } from "../frame-ids.js";
import type { MeteredChannel } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import { Need, type PendingOperation } from "../peer/pending.js";
import { TCP_RKEY } from "../rma/rkey.js";
import type { Loan } from "./loans.js";
import { PayloadSend } from "./payload-send.js";
import { writePiece } from "./pieces.js";

export const Opcode = { Tag: 0, Am: 1 } as const;

const ANNOUNCE_BYTES = 41;
/** From here one copy fewer is worth the message that hands a shared buffer to the other thread. */
const MIN_LOAN_BYTES = 128 * 1024;
/** How much is copied to or from a loan in one step. */
export const LOAN_STEP_BYTES = 2 * 1024 * 1024;

/** Whether a message of this length should go by rendezvous. */
export function prefersRendezvous(peer: Peer, length: number): boolean {
  return length >= peer.context.settings.rendezvousThreshold;
}

function canLend(peer: Peer, bytes: Uint8Array | undefined, length: number): bytes is Uint8Array {
  return (
    peer.loans !== undefined && bytes !== undefined && length >= MIN_LOAN_BYTES && isShared(bytes)
  );
}

/** Receiver: asks for the data. With address 0 and no key, every version sends it in frames. */
export function requestData(
  peer: Peer,
  senderRequest: U64,
  requestId: number,
  length: number,
  target: Uint8Array | undefined,
): void {
  const lending = canLend(peer, target, length);
  if (lending) peer.loans?.lend(requestId, viewOf(target, 0, length), false);
  sendReady(peer, senderRequest, { requestId, address: lending ? requestId : 0 }, length, EMPTY);
}

/** Receiver: asks native to put the data at `address`. It may still choose frames. */
export function requestPut(
  peer: Peer,
  senderRequest: U64,
  requestId: number,
  length: number,
  address: bigint,
): void {
  sendReady(peer, senderRequest, { requestId, address }, length, TCP_RKEY);
}

function sendReady(
  peer: Peer,
  senderRequest: U64,
  { requestId, address }: Target,
  length: number,
  key: Uint8Array,
): void {
  const lane = peer.outbox.answerLane();
  const out = lane?.begin(FrameId.RendezvousReady, 40 + key.length);
  out?.u64(senderRequest).u64(requestId).u64(address).u64(length).u64(0).raw(key);
  lane?.commitAnswer();
}

/** Receiver: releases the sender. Native adds up sizes, so this always names the whole. */
export function finishRendezvous(
  peer: Peer,
  senderRequest: U64,
  status: number,
  length: number,
): void {
  const lane = peer.outbox.answerLane();
  lane?.begin(FrameId.RendezvousDone, 17).u64(senderRequest).u8(status).u64(length);
  lane?.commitAnswer();
}

export function refusedBy(peer: Peer, status: number): UcxError {
  const code = codeOf(status);
  const cause = code === "UCS_ERR_CANCELED" ? "closed before it matched" : "refused";
  return new UcxError(code, `${peer.name}: the peer ${cause} the message`);
}

/** Where the receiver wants the data. */
interface Target {
  readonly requestId: U64;
  /** Its buffer: a native address, or the key of a loan. 0 asks for frames. */
  readonly address: U64;
}

/**
 * A tag or active message. It goes eagerly, as its subclass writes it, or by rendezvous: it is
 * announced, and its data follows once the receiver has matched it.
 */
export abstract class MessageSend extends PayloadSend {
  private target: Target | undefined = undefined;
  private borrowed: Loan | undefined = undefined;
  private lending = false;

  constructor(
    peer: Peer,
    override readonly channel: MeteredChannel,
    data: Buffers,
    protected rendezvous: boolean,
    /** A user header, which always travels with the first frame. */
    protected readonly header: Uint8Array,
  ) {
    super(peer, channel, data);
  }

  override canStart(): boolean {
    const { outbox } = this.peer;
    const { length } = this.payload;
    if (length > outbox.maxMessageBytes) return true; // To be refused in its turn.
    this.rendezvous ||=
      length > 0 && length + this.header.length > outbox.allowances[this.channel].windowBytes;
    if ((this.rendezvous || this.namesEndpoint()) && !outbox.hasRemoteId()) return false;
    return outbox.hasCredit(this.channel, this.cost(), 1);
  }

  override start(): void {
    const { outbox, name } = this.peer;
    const { length } = this.payload;
    super.start();
    if (length <= outbox.maxMessageBytes) {
      outbox.allowances[this.channel].take(this.cost(), 1);
      return;
    }
    const message = `${name}: a message of ${length} bytes is over the peer's limits.maxMessageBytes (${outbox.maxMessageBytes})`;
    this.fail(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length }));
  }

  step(lane: Lane): boolean {
    if (!this.queue) return true;
    if (this.target) return this.writeData(lane, this.target);
    if (!this.rendezvous) return this.writeEager(lane);
    const { header, peer } = this;
    const out = lane.begin(FrameId.RendezvousAnnounce, ANNOUNCE_BYTES + header.length);
    const opcode = this.writeIdentity(out);
    out.u64(peer.remoteId).u64(this.awaitAnswer(Need.Match));
    out.u64(0).u64(this.payload.length).u8(opcode).raw(header);
    return true;
  }

  /** The receiver has matched the message, and wants its data. */
  onReady(target: Target, offset: number, size: number): void {
    const { peer, payload } = this;
    if (!this.rendezvous || this.target) throw malformed("a request for data that is not on offer");
    // Up to 1.15, size 0 stands for the whole. Only receivers on a GPU ask for parts.
    if (offset !== 0 || (size !== 0 && size !== payload.length)) {
      throw new UcxError(
        "UCS_ERR_UNSUPPORTED",
        "the peer asks for a message in parts, as for GPU memory",
      );
    }
    this.target = target;
    peer.track(this, Need.Completion);
    if (peer.extended && target.address !== 0) this.borrowed = peer.loans?.find(target.address);
    const source = payload.contiguous;
    if (target.address === 0 && canLend(peer, source, payload.length)) this.lend(source, target);
    else peer.outbox.enqueueTransfer(this);
  }

  /** The receiver wants no data: it has refused the message, discarded it or copied it itself. */
  onDone(status: number): void {
    if (!this.rendezvous) throw malformed("the end of a rendezvous that was not announced");
    this.endLoan();
    if (status === 0) this.finish(undefined);
    else this.fail(refusedBy(this.peer, status));
  }

  override abort(reason: unknown): void {
    const wasLending = this.lending;
    this.endLoan();
    super.abort(reason);
    if (this.peer.ended) return;
    if (wasLending) this.peer.outbox.enqueueTransfer(this);
    // Nobody waits for its match any more, and neither should a close.
    else if (this.tracking?.need === Need.Match) this.peer.track(this, Need.Nothing);
  }

  describe(): PendingOperation {
    const waitingFor = this.target ? "its data to be taken" : "a matching receive at the peer";
    return { ...this.identify(), waitingFor, bytes: this.payload.length };
  }

  /** Whether the eager frames carry the peer's endpoint id. */
  protected abstract namesEndpoint(): boolean;
  /** Writes the next eager frame, and gives whether it was the last. */
  protected abstract writeEager(lane: Lane): boolean;
  /** Writes the eight bytes that say which message this is, and gives the opcode for them. */
  protected abstract writeIdentity(out: Writer): number;
  protected abstract identify(): Pick<PendingOperation, "operation" | "tag">;

  private cost(): number {
    return this.header.length + (this.rendezvous ? 0 : this.payload.length);
  }

  private writeData(lane: Lane, { requestId, address }: Target): boolean {
    const { peer, payload } = this;
    if (address === 0) writePiece(peer, lane, FrameId.RendezvousData, requestId, payload);
    else if (!peer.extended) this.putPiece(lane, address);
    else if (!this.copyPiece()) return this.finishTransfer(); // The receiver has given up.
    if (payload.remaining > 0) return false;
    if (address !== 0)
      lane.begin(FrameId.RendezvousWritten, 17).u64(requestId).u8(0).u64(payload.length);
    return this.finishTransfer();
  }

  private finishTransfer(): true {
    this.peer.flusher.onTransferWritten(this.sequence);
    this.finish(undefined);
    return true;
  }

  /** Native reads a put's body straight into its user's buffer. */
  private putPiece(lane: Lane, address: U64): void {
    const { payload } = this;
    const length = Math.min(payload.remaining, lane.pipe.pieceBytes);
    this.peer.flusher.beginPut(lane, addU64(address, payload.offset), length);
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
    this.peer.context.scheduler.overdue(length);
    return true;
  }

  private lend(source: Uint8Array, target: Target): void {
    const { peer } = this;
    this.lending = true;
    peer.loans?.lend(this.requestId, source, true);
    const lane = peer.outbox.answerLane();
    lane?.begin(FrameId.RendezvousLoan, 8).u64(target.requestId);
    lane?.commitAnswer();
  }

  private endLoan(): void {
    if (this.lending) this.peer.loans?.recall(this.requestId);
    this.lending = false;
  }
}
