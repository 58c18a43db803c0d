import { copyOf, EMPTY, lengthOf, type Buffers } from "../../base/bytes.js";
import type { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import type { Writer } from "../../base/writer.js";
import type { Lane } from "../../transports/lane.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import { Channel } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { Protocol } from "../transfer/arrival.js";
import { MessageSend, Opcode, prefersRendezvous } from "../transfer/rendezvous.js";
import { AmArrival } from "./inbox.js";

// A frame is: id, flags and header length; the data; the user header; and a footer.
const PREFIX_BYTES = 8;
const REPLY_FOOTER_BYTES = 8;
const FIRST_FOOTER_BYTES = 24;
const MIDDLE_FOOTER_BYTES = 16;
const REPLY_FLAG = 1;

/** A user header is never split, so it has to fit in one frame beside the longest fixed part. */
export function maxAmHeaderBytes(peer: Peer): number {
  return Math.min(32 * 1024, peer.context.settings.maxSendFrameBytes - 52);
}

export interface AmEnvelope {
  readonly id: number;
  readonly header: Uint8Array;
  /** Whether a native receiver is offered an endpoint to reply on. */
  readonly reply: boolean;
  readonly protocol: "eager" | "rendezvous" | undefined;
}

function writePrefix(out: Writer, { id, reply, header }: AmEnvelope): Writer {
  return out
    .u16(id)
    .u16(reply ? REPLY_FLAG : 0)
    .u32(header.length);
}

function singleOverhead({ header, reply }: AmEnvelope): number {
  return PREFIX_BYTES + header.length + (reply ? REPLY_FOOTER_BYTES : 0);
}

function beginSingle(lane: Lane, envelope: AmEnvelope, length: number): Writer {
  const id = envelope.reply ? FrameId.AmSingleReply : FrameId.AmSingle;
  return writePrefix(lane.begin(id, singleOverhead(envelope) + length), envelope);
}

function endSingle(out: Writer, { header, reply }: AmEnvelope, peer: Peer): void {
  out.raw(header);
  if (reply) out.u64(peer.remoteId);
}

class AmSend extends MessageSend {
  private readonly envelope: AmEnvelope;
  private messageId = 0;

  constructor(peer: Peer, envelope: AmEnvelope, data: Buffers, rendezvous: boolean) {
    super(peer, Channel.Am, data, rendezvous, envelope.header);
    this.envelope = envelope;
  }

  protected namesEndpoint(): boolean {
    return this.envelope.reply || !this.fitsOneFrame();
  }

  protected writeEager(lane: Lane): boolean {
    const { envelope, payload, peer } = this;
    if (payload.offset > 0) this.writeMiddle(lane);
    else if (this.fitsOneFrame()) {
      const out = beginSingle(lane, envelope, payload.length);
      payload.writeTo(lane, payload.length);
      endSingle(out, envelope, peer);
    } else this.writeFirst(lane);
    return this.finishIfWritten();
  }

  protected writeIdentity(out: Writer): number {
    writePrefix(out, this.envelope);
    return Opcode.Am;
  }

  protected identify(): Pick<PendingOperation, "operation"> {
    return { operation: "amSend" };
  }

  private fitsOneFrame(): boolean {
    return this.fragmentLength(singleOverhead(this.envelope)) === this.payload.length;
  }

  private writeFirst(lane: Lane): void {
    const { envelope, payload, peer } = this;
    const overhead = PREFIX_BYTES + envelope.header.length + FIRST_FOOTER_BYTES;
    const length = this.fragmentLength(overhead);
    const out = writePrefix(lane.begin(FrameId.AmFirst, overhead + length), envelope);
    this.messageId = peer.context.nextMessageId();
    payload.writeTo(lane, length);
    out.raw(envelope.header).u64(this.messageId).u64(peer.remoteId).u64(payload.length);
  }

  private writeMiddle(lane: Lane): void {
    const { payload } = this;
    const overhead = 8 + MIDDLE_FOOTER_BYTES;
    const length = this.fragmentLength(overhead);
    const out = lane.begin(FrameId.AmMiddle, overhead + length).u64(payload.offset);
    payload.writeTo(lane, length);
    out.u64(this.messageId).u64(this.peer.remoteId);
  }
}

export function sendAm(
  peer: Peer,
  envelope: AmEnvelope,
  data: Buffers,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { outbox } = peer;
  const { header, protocol } = envelope;
  const length = lengthOf(data);
  const rendezvous = protocol ? protocol === "rendezvous" : prefersRendezvous(peer, length);
  if (data instanceof Uint8Array && !rendezvous && peer.remoteId !== 0) {
    const fits = singleOverhead(envelope) + length <= peer.context.settings.maxSendFrameBytes;
    const lane = fits && outbox.admit(Channel.Am, header.length + length);
    if (lane) {
      const out = beginSingle(lane, envelope, length);
      lane.payload(data, 0, length);
      endSingle(out, envelope, peer);
      return outbox.sent(lane, length);
    }
  }
  return outbox.submit(new AmSend(peer, envelope, data, rendezvous), signal);
}

/** Cuts the user header off the end of `frame`. The prefix is at position `prefix`. */
function takeHeader(frame: Reader, prefix: number): Uint8Array {
  const length = frame.view.getUint32(prefix + 4, true);
  if (length === 0) return EMPTY;
  const start = frame.trim(length);
  return copyOf(frame.bytes, start, start + length);
}

function idAt(frame: Reader, prefix: number): number {
  return frame.view.getUint16(prefix, true);
}

/** The rest of `frame` is the start of the data, or all of it. */
function receiveEager(
  peer: Peer,
  id: number,
  header: Uint8Array,
  total: number,
  key: number,
  frame: Reader,
): void {
  const { amHandlers, fragments, settings } = peer.context;
  const handler = amHandlers.get(id);
  const whole = frame.remaining === total && total <= settings.limits.maxMessageBytes;
  if (whole && handler?.deferred === false && peer.ams.clear) {
    const bytes = header.length + total;
    peer.inflow.backlogs[Channel.Am].pass(bytes, 1);
    peer.ams.awaitHandler(
      handler.call(header, copyOf(frame.bytes, frame.position, frame.end), peer),
      bytes,
    );
    return;
  }
  const arrival = new AmArrival(peer, id, header, total, Protocol.Eager, 0);
  arrival.open(header.length);
  fragments.begin(key, arrival, frame);
  peer.ams.push(arrival);
  peer.ams.advance();
}

export function receiveAnnouncedAm(
  peer: Peer,
  frame: Reader,
  prefix: number,
  length: number,
  senderRequest: U64,
): void {
  const header = takeHeader(frame, prefix);
  const arrival = new AmArrival(
    peer,
    idAt(frame, prefix),
    header,
    length,
    Protocol.Rendezvous,
    senderRequest,
  );
  arrival.open(header.length);
  peer.ams.push(arrival);
  peer.ams.advance();
  arrival.watch();
}

function onSingle(peer: Peer, frame: Reader): void {
  const prefix = frame.skip(PREFIX_BYTES);
  const header = takeHeader(frame, prefix);
  receiveEager(peer, idAt(frame, prefix), header, frame.remaining, 0, frame);
}

function onFirst(source: Peer, frame: Reader): void {
  const prefix = frame.skip(PREFIX_BYTES);
  const footer = frame.trim(FIRST_FOOTER_BYTES);
  const header = takeHeader(frame, prefix);
  const key = frame.keyAt(footer);
  const total = frame.sizeAt(footer + 16);
  source.context.fragments.checkFirst(key, total, frame);
  const peer = source.addressee(frame.u64At(footer + 8)) ?? source;
  receiveEager(peer, idAt(frame, prefix), header, total, key, frame);
}

function onMiddle(source: Peer, frame: Reader): void {
  const offset = frame.size();
  const key = frame.keyAt(frame.trim(MIDDLE_FOOTER_BYTES));
  source.context.fragments.add(source, source.inflow.backlogs[Channel.Am], key, offset, frame);
}

export const amFrames: FrameHandlers = {
  [FrameId.AmSingle]: onSingle,
  [FrameId.AmSingleReply](source, frame) {
    onSingle(source.addressee(frame.u64At(frame.trim(REPLY_FOOTER_BYTES))) ?? source, frame);
  },
  [FrameId.AmFirst]: onFirst,
  [FrameId.AmMiddle]: onMiddle,
  [FrameId.AmFirstFailover]: onFirst,
  [FrameId.AmMiddleFailover]: onMiddle,
};
