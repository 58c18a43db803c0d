// The messages of calls as frames. A short one is one frame; a long one is announced, and its arrays
// and then its document follow in pieces. Long ones never overlap, so a piece need not name its own.

import { bufferLost } from "../base/bytes.js";
import { malformed, UcxError } from "../base/errors.js";
import type { Reader } from "../base/reader.js";
import { APART_BYTES, type Parcel } from "../protocols/objects/msgpackr.js";
import { Channel } from "../protocols/peer/channels.js";
import type { Obstacle } from "../protocols/peer/outbox.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { Send } from "../protocols/peer/send.js";
import { Assembly } from "../protocols/transfer/assembly.js";
import { CallKind, FrameId } from "../protocols/wire/frame-ids.js";
import type { Lane } from "../transports/lane.js";
import type { Outbound } from "./outbound.js";
import { NO_ARRAYS } from "./parcels.js";

/** The kind, and the call's id. */
const HEAD_BYTES = 9;
const PIECE_BYTES = 16;

function fitsOneFrame(peer: Peer, { arrays, length }: Parcel): boolean {
  return arrays.length === 0 && HEAD_BYTES + length <= peer.maxFrameBytes;
}

function writeWhole(lane: Lane, kind: CallKind, id: number, { document, length }: Parcel): void {
  lane
    .begin(FrameId.Call, HEAD_BYTES + length)
    .u8(kind)
    .u64(id);
  lane.payload(document, 0, length);
}

/** Messages leave in the order they are sent. Gives nothing for a short one that has left already. */
export function sendMessage(
  peer: Peer,
  kind: CallKind,
  id: number,
  parcel: Outbound,
): Shipment | undefined {
  const { lane, lifecycle, outbox } = peer;
  const clear = lane?.blocked === false && lifecycle.state === "open" && !outbox.hasMessages;
  if (!clear || !fitsOneFrame(peer, parcel)) return new Shipment(peer, kind, id, parcel);
  writeWhole(lane, kind, id, parcel);
  peer.ledger.noteMessage(lane);
  lane.commit();
  return undefined;
}

/** A message without a value. It passes those that are queued, and still goes during a close. */
export function sendNotice(peer: Peer, kind: CallKind, id: number): void {
  const lane = peer.answerLane();
  if (!lane) return;
  lane.begin(FrameId.Call, HEAD_BYTES).u8(kind).u64(id);
  // After a flush the peer is sure to know.
  if (!peer.lifecycle.refusal) peer.ledger.noteMessage(lane);
  lane.commitAnswer();
}

/** Lets the peer send so much more of this kind. */
export function sendCredit(peer: Peer, kind: CallKind, id: number, weight: number): void {
  const lane = peer.answerLane();
  lane
    ?.begin(FrameId.CallCredit, HEAD_BYTES + 8)
    .u8(kind)
    .u64(id)
    .u64(weight);
  lane?.commitAnswer();
}

/** A message that has to wait for the lane, or that takes several frames. */
export class Shipment extends Send {
  /** Rejects if the peer ends first, or there is no memory for its arrays. */
  readonly sent: Promise<void>;
  private readonly length: number;
  /** Undefined once it is written or withdrawn. */
  private parcel: Outbound | undefined;
  private part = 0;
  private offset = 0;
  private written = 0;
  private whole = false;

  constructor(
    peer: Peer,
    private readonly kind: CallKind,
    private readonly id: number,
    parcel: Outbound,
  ) {
    super(peer, Channel.Call);
    this.parcel = parcel;
    this.length = parcel.length;
    const sent = this.submit(undefined);
    try {
      parcel.keep(this.written);
      this.sent = sent;
    } catch (error) {
      this.withdraw();
      this.sent = Promise.reject(error);
    }
  }

  /** Its call has a line of its own. */
  override get listed(): boolean {
    return false;
  }

  /**
   * Lets go of its arrays, and gives whether the message is sure not to arrive. The peer
   * is still told its length, for which credit has been taken.
   */
  withdraw(): boolean {
    this.parcel?.onShipped();
    this.parcel = undefined;
    return !this.whole;
  }

  override obstacle(): Obstacle | undefined {
    return undefined;
  }

  describe(): PendingOperation {
    return { operation: "a message of a call", waitingFor: "its turn", bytes: this.length };
  }

  protected override bytesMoved(): number {
    return this.written;
  }

  protected step(lane: Lane): boolean {
    const { parcel, kind, id, length } = this;
    if (this.started) return this.writePiece(lane);
    if (!parcel || !fitsOneFrame(this.peer, parcel)) {
      lane
        .begin(FrameId.CallLong, HEAD_BYTES + 8)
        .u8(kind)
        .u64(id)
        .u64(length);
      return false;
    }
    writeWhole(lane, kind, id, parcel);
    return this.noteWritten(length);
  }

  private writePiece(lane: Lane): boolean {
    const { parcel, offset } = this;
    const bytes = parcel && (parcel.arrays[this.part] ?? parcel.document);
    if (!bytes?.length) {
      lane.begin(FrameId.CallPiece, PIECE_BYTES).u64(0).u64(0);
      if (bytes) this.fail(bufferLost("a call"));
      else this.finish(undefined);
      return true;
    }
    const length = Math.min(bytes.length - offset, lane.pipe.pieceBytes);
    lane.begin(FrameId.CallPiece, PIECE_BYTES, length).u64(bytes.length).u64(length);
    lane.payload(bytes, offset, offset + length);
    this.offset = (offset + length) % bytes.length;
    if (this.offset === 0) this.part++;
    return this.noteWritten(length);
  }

  private noteWritten(bytes: number): boolean {
    this.whole = (this.written += bytes) === this.length;
    if (!this.whole) return false;
    this.withdraw();
    this.finish(undefined);
    return true;
  }
}

export interface Recipient {
  onMessage(kind: CallKind, id: number, parcel: Parcel): void;
  /** A message of this length will not come after all. */
  onWithdrawn(kind: CallKind, length: number): void;
}

export function readKind(frame: Reader): CallKind {
  const kind = frame.u8();
  if (kind > CallKind.Refused) throw malformed(`a call has a message of the unknown kind ${kind}`);
  return kind as CallKind;
}

interface Long {
  readonly kind: CallKind;
  readonly id: number;
  readonly length: number;
  readonly arrays: Uint8Array[];
}

/** Puts one peer's messages together. Each array is read straight into a buffer of its own. */
export class Unloader {
  private long: Long | undefined = undefined;
  private part: Assembly | undefined = undefined;
  /** The bytes of the parts that are yet to begin. */
  private left = 0;

  constructor(
    private readonly peer: Peer,
    private readonly recipient: Recipient,
  ) {}

  onWhole(frame: Reader): void {
    const kind = readKind(frame);
    const id = frame.size();
    const length = this.checked(frame.remaining);
    this.recipient.onMessage(kind, id, { document: frame.take(length), arrays: NO_ARRAYS, length });
  }

  onLong(frame: Reader): void {
    if (this.long) throw malformed("a message of a call begins inside another");
    const [kind, id] = [readKind(frame), frame.size()];
    this.left = this.checked(frame.size());
    this.long = { kind, id, length: this.left, arrays: [] };
  }

  onPiece(frame: Reader, lane: Lane): void {
    const { long } = this;
    const [partLength, length] = [frame.size(), frame.size()];
    if (!long) throw malformed("a piece of a call that has not begun");
    if (length === 0) {
      this.forget();
      this.recipient.onWithdrawn(long.kind, long.length);
      return;
    }
    const part = (this.part ??= this.beginPart(partLength));
    part.checkRange(part.received, length);
    lane.expectBody(length, {
      space: (wanted) => part.space(wanted),
      filled: (count) => {
        part.filled(count);
        if (part.complete && this.long) this.endPart(long, part.handOver());
      },
    });
  }

  forget(): void {
    this.long = this.part = undefined;
  }

  private beginPart(length: number): Assembly {
    if (length > this.left || length < Math.min(APART_BYTES, this.left))
      throw malformed(`a part of ${length} bytes, where a message of a call has ${this.left} left`);
    this.left -= length;
    return new Assembly(length, true);
  }

  private endPart({ kind, id, length, arrays }: Long, bytes: Uint8Array): void {
    this.part = undefined;
    if (this.left > 0) arrays.push(bytes);
    else {
      this.forget();
      this.recipient.onMessage(kind, id, { document: bytes, arrays, length });
    }
  }

  /** A ucxjs peer is told the limit, and keeps to it. */
  private checked(length: number): number {
    const { maxMessageBytes } = this.peer.host.settings.limits;
    if (length <= maxMessageBytes) return length;
    const message = `a value of ${length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`;
    throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
  }
}
