// The messages of calls as frames. A short one is one frame; a long one is announced, and its arrays
// and then its document follow in pieces. Those of one size class never overlap, so a piece names only its class.

import { bufferLost, copyOut } from "../base/bytes.js";
import { malformed, UcxError } from "../base/errors.js";
import type { Reader } from "../base/reader.js";
import type { Writer } from "../base/writer.js";
import { borrow } from "../protocols/objects/spares.js";
import { APART_BYTES, type Parcel } from "../protocols/objects/msgpackr.js";
import { Channel } from "../protocols/peer/channels.js";
import { Need } from "../protocols/peer/ledger.js";
import { sizeClassOf, type Obstacle } from "../protocols/peer/outbox.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { Send } from "../protocols/peer/send.js";
import { Assembly } from "../protocols/transfer/assembly.js";
import { CallKind, FrameId } from "../protocols/wire/frame-ids.js";
import type { Lane } from "../transports/lane.js";
import type { Outbound } from "./outbound.js";
import { NO_ARRAYS, NOTHING, transferredIn } from "./parcels.js";

/** The kind, and the call's id. */
const HEAD_BYTES = 9;
const TIME_BYTES = 8;
const PIECE_BYTES = 17;
/** A longer document gets its memory only as its bytes arrive. */
const MAX_BORROWED_BYTES = 4 * 1024 * 1024;

export function fitsOneFrame(peer: Peer, { arrays, length }: Parcel): boolean {
  return arrays.length === 0 && HEAD_BYTES + TIME_BYTES + length <= peer.maxFrameBytes;
}

/** What is left travels, and not the deadline, so that the two clocks need not agree. */
function timeLeft({ host }: Peer, deadline: number | undefined): number | undefined {
  if (deadline === undefined) return undefined;
  return Math.min(Math.max(0, Math.ceil(deadline - host.scheduler.now())), Number.MAX_SAFE_INTEGER);
}

function writeHead(
  lane: Lane,
  frame: number,
  kind: CallKind,
  id: number,
  restBytes: number,
  timeLeftMs: number | undefined,
): Writer {
  if (timeLeftMs === undefined)
    return lane
      .begin(frame, HEAD_BYTES + restBytes)
      .u8(kind)
      .u64(id);
  const out = lane.begin(frame, HEAD_BYTES + TIME_BYTES + restBytes);
  return out.u8(CallKind.TimedRequest).u64(id).u64(timeLeftMs);
}

/** Shared and transferred memory goes beside the lane. A frame says that the next message has some. */
function giveMemory(lane: Lane, parcel: Parcel | undefined): void {
  if (parcel?.given === undefined) return;
  lane.pipe.sideChannel?.give(parcel.given, transferredIn(parcel));
  lane.begin(FrameId.CallBuffers, 0);
}

function writeWhole(
  lane: Lane,
  kind: CallKind,
  id: number,
  parcel: Parcel,
  timeLeftMs: number | undefined,
): void {
  const { document, length } = parcel;
  giveMemory(lane, parcel);
  writeHead(lane, FrameId.Call, kind, id, length, timeLeftMs);
  lane.payload(document, 0, length);
}

/** Short messages leave in the order they are sent. Gives nothing for a short one that has left already. */
export function sendMessage(
  peer: Peer,
  kind: CallKind,
  id: number,
  parcel: Outbound,
  deadline?: number,
): CallSend | undefined {
  const { lane, lifecycle, outbox } = peer;
  const clear = lane?.blocked === false && lifecycle.refusal === undefined && !outbox.hasMessages;
  if (!clear || !fitsOneFrame(peer, parcel)) return new CallSend(peer, kind, id, parcel, deadline);
  writeWhole(lane, kind, id, parcel, timeLeft(peer, deadline));
  parcel.onWritten();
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

/** A message that has to wait for the lane, or that takes several frames. */
export class CallSend extends Send {
  /** Rejects if the peer ends first, or there is no memory for its arrays. */
  readonly sent: Promise<void>;
  /** Whether it goes in pieces, so that later messages can pass it. */
  readonly isLong: boolean;
  private readonly length: number;
  /** Undefined once it is written or withdrawn. */
  private parcel: Outbound | undefined;
  private part = 0;
  private offset = 0;
  private written = 0;
  private announced = false;
  private whole = false;

  constructor(
    peer: Peer,
    private readonly kind: CallKind,
    private readonly id: number,
    parcel: Outbound,
    private readonly deadline: number | undefined,
  ) {
    super(peer, Channel.Call);
    this.parcel = parcel;
    this.length = parcel.length;
    this.isLong = !fitsOneFrame(peer, parcel);
    const sent = this.submit(undefined);
    try {
      parcel.keep(this.written);
      this.sent = sent;
    } catch (error) {
      this.withdraw();
      this.sent = Promise.reject(error);
    }
  }

  get hasBegun(): boolean {
    return this.announced;
  }

  /** Whether all of it is written. */
  get isWhole(): boolean {
    return this.whole;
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
    this.parcel?.onSent();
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
    if (this.announced) return this.writePiece(lane);
    const timeLeftMs = timeLeft(this.peer, this.deadline);
    if (parcel && !this.isLong) {
      writeWhole(lane, kind, id, parcel, timeLeftMs);
      return this.noteWritten(length);
    }
    if (this.started) {
      giveMemory(lane, parcel);
      writeHead(lane, FrameId.CallLong, kind, id, 8, timeLeftMs).u64(length);
      this.announced = true;
    } else {
      this.submitTransfer(length);
      this.setNeed(Need.Completion);
    }
    return false;
  }

  private writePiece(lane: Lane): boolean {
    const { parcel, offset } = this;
    const bytes = parcel && (parcel.arrays[this.part] ?? parcel.document);
    const sizeClass = sizeClassOf(this.length);
    if (!bytes?.length) {
      lane.begin(FrameId.CallPiece, PIECE_BYTES).u8(sizeClass).u64(0).u64(0);
      if (bytes) this.fail(bufferLost("a call"));
      else this.finish(undefined);
      return true;
    }
    const length = Math.min(bytes.length - offset, lane.pipe.pieceBytes);
    lane.begin(FrameId.CallPiece, PIECE_BYTES, length).u8(sizeClass).u64(bytes.length).u64(length);
    lane.payload(bytes, offset, offset + length);
    this.offset = (offset + length) % bytes.length;
    if (this.offset === 0) this.part++;
    if (this.written + length === this.length)
      this.peer.ledger.noteTransferWritten(lane, this.sequence);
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

/** Whoever a message is for. */
export interface CallRecipient {
  onMessage(kind: CallKind, parcel: Parcel, peer: Peer): void;
}

/** Is told of each message as it begins. Without a recipient, the message is dropped. */
export type FindRecipient = (
  kind: CallKind,
  id: number,
  length: number,
  timeLeftMs: number | undefined,
) => CallRecipient | undefined;

function readKind(frame: Reader): CallKind {
  const kind = frame.u8();
  if (kind > CallKind.Ended) throw malformed(`a call has a message of the unknown kind ${kind}`);
  return kind as CallKind;
}

/** A long message that is half-way. */
interface Long {
  readonly kind: CallKind;
  readonly length: number;
  readonly recipient: CallRecipient | undefined;
  readonly arrays: Uint8Array[];
  readonly given: Parcel["given"];
  part: Assembly | undefined;
  /** The bytes of the parts that are yet to begin. */
  left: number;
}

function beginPart(long: Long, length: number): Assembly {
  const { left, recipient } = long;
  if (length > left || length < Math.min(APART_BYTES, left))
    throw malformed(`a part of ${length} bytes, where a message of a call has ${left} left`);
  long.left -= length;
  const part = new Assembly(length, true);
  if (!recipient) part.discard();
  else if (long.left === 0 && length <= MAX_BORROWED_BYTES) part.moveTo(borrow(length));
  return part;
}

/** Puts one peer's messages together. Each array is read straight into a buffer of its own. */
export class CallReader {
  private bySizeClass: (Long | undefined)[] = [];
  /** The memory of the next message. */
  private given: Parcel["given"] = undefined;

  constructor(
    private readonly peer: Peer,
    private readonly findRecipient: FindRecipient,
  ) {}

  onBuffers(lane: Lane): void {
    this.given = lane.pipe.sideChannel?.take();
    if (!this.given) throw malformed("a call names memory that was not given");
  }

  onWhole(frame: Reader): void {
    const given = this.takeGiven();
    const sent = readKind(frame);
    const id = frame.size();
    const timeLeftMs = sent === CallKind.TimedRequest ? frame.size() : undefined;
    const kind = timeLeftMs === undefined ? sent : CallKind.Request;
    const length = this.checked(frame.remaining);
    const recipient = this.findRecipient(kind, id, length, timeLeftMs);
    if (recipient === undefined) return;
    const document = copyOut(frame.bytes, frame.view, frame.position, frame.end, borrow(length));
    recipient.onMessage(kind, { document, arrays: NO_ARRAYS, length, given }, this.peer);
  }

  onLong(frame: Reader): void {
    const given = this.takeGiven();
    const [sent, id] = [readKind(frame), frame.size()];
    const timeLeftMs = sent === CallKind.TimedRequest ? frame.size() : undefined;
    const kind = timeLeftMs === undefined ? sent : CallKind.Request;
    const length = this.checked(frame.size());
    const sizeClass = sizeClassOf(length);
    if (this.bySizeClass[sizeClass]) throw malformed("a message of a call begins inside another");
    const recipient = this.findRecipient(kind, id, length, timeLeftMs);
    this.bySizeClass[sizeClass] = {
      kind,
      length,
      recipient,
      arrays: [],
      given,
      part: undefined,
      left: length,
    };
  }

  onPiece(frame: Reader, lane: Lane): void {
    const [sizeClass, partLength, length] = [frame.u8(), frame.size(), frame.size()];
    const long = this.bySizeClass[sizeClass];
    if (!long) throw malformed("a piece of a call that has not begun");
    if (length === 0) {
      this.withdraw(long);
      return;
    }
    const part = (long.part ??= beginPart(long, partLength));
    part.checkRange(part.received, length);
    lane.expectBody(length, {
      space: (wanted) => part.space(wanted),
      filled: (count) => {
        part.filled(count);
        if (part.complete && this.bySizeClass[sizeClass]) this.endPart(long, part);
      },
    });
  }

  forget(): void {
    this.bySizeClass = [];
  }

  private takeGiven(): Parcel["given"] {
    const { given } = this;
    this.given = undefined;
    return given;
  }

  /** A request that is withdrawn ends its call. Any other message is withdrawn only as its call ends. */
  private withdraw({ kind, length, recipient }: Long): void {
    this.bySizeClass[sizeClassOf(length)] = undefined;
    if (kind === CallKind.Request) recipient?.onMessage(CallKind.Cancel, NOTHING, this.peer);
  }

  private endPart(long: Long, part: Assembly): void {
    const { kind, length, arrays, given, recipient } = long;
    long.part = undefined;
    if (long.left === 0) this.bySizeClass[sizeClassOf(length)] = undefined;
    if (!recipient) return;
    if (long.left > 0) arrays.push(part.handOver());
    else recipient.onMessage(kind, { document: part.handOver(), arrays, length, given }, this.peer);
  }

  /** A ucxjs peer is told the limit, and keeps to it. */
  private checked(length: number): number {
    const { maxMessageBytes } = this.peer.host.settings.limits;
    if (length <= maxMessageBytes) return length;
    const message = `a value of ${length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`;
    throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
  }
}
