import { isList, type Buffers } from "../../base/bytes.js";
import type { Writer } from "../../base/writer.js";
import type { Lane } from "../../transports/lane.js";
import { Channel } from "../peer/channels.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import {
  chooseMethod,
  MessageSend,
  Opcode,
  type SendMethod,
  type Preference,
} from "../transfer/message-send.js";
import type { TransferTables } from "../transfer/transfer-tables.js";
import { FrameId } from "../wire/frame-ids.js";

// A frame is: id, flags and header length; the data; the user header; and a footer.
export const PREFIX_BYTES = 8;
export const REPLY_FOOTER_BYTES = 8;
export const FIRST_FOOTER_BYTES = 24;
export const MIDDLE_FOOTER_BYTES = 16;
const REPLY_FLAG = 1;

export interface AmEnvelope {
  readonly id: number;
  readonly header: Uint8Array;
  /** Whether a native receiver is offered an endpoint to reply on. */
  readonly reply: boolean;
  readonly protocol: Preference;
}

function singleFieldBytes({ reply }: AmEnvelope): number {
  return reply ? PREFIX_BYTES + REPLY_FOOTER_BYTES : PREFIX_BYTES;
}

function amMethod(peer: Peer, envelope: AmEnvelope, length: number): SendMethod {
  const { header, protocol } = envelope;
  return chooseMethod(
    peer,
    Channel.Am,
    length,
    header.length,
    singleFieldBytes(envelope),
    protocol,
  );
}

function writePrefix(out: Writer, { id, reply, header }: AmEnvelope): Writer {
  return out
    .u16(id)
    .u16(reply ? REPLY_FLAG : 0)
    .u32(header.length);
}

function beginSingle(lane: Lane, envelope: AmEnvelope, length: number): Writer {
  const id = envelope.reply ? FrameId.AmSingleReply : FrameId.AmSingle;
  const frameLength = singleFieldBytes(envelope) + envelope.header.length + length;
  return writePrefix(lane.begin(id, frameLength), envelope);
}

function endSingle(out: Writer, { header, reply }: AmEnvelope, peer: Peer): void {
  out.raw(header);
  if (reply) out.u64(peer.profile.remoteId);
}

export function sendAm(
  tables: TransferTables,
  peer: Peer,
  envelope: AmEnvelope,
  data: Buffers,
  signal: AbortSignal | undefined,
): Promise<void> {
  if (
    !isList(data) &&
    peer.profile.remoteId !== 0 &&
    amMethod(peer, envelope, data.length) === "one frame"
  ) {
    const { length } = data;
    const lane = peer.admit(Channel.Am, envelope.header.length + length);
    if (lane !== undefined) {
      const out = beginSingle(lane, envelope, length);
      lane.payload(data, 0, length);
      endSingle(out, envelope, peer);
      return peer.sent(lane, length);
    }
  }
  return new AmSend(tables, peer, envelope, data).submit(signal);
}

class AmSend extends MessageSend {
  private messageId = 0;

  constructor(
    tables: TransferTables,
    peer: Peer,
    private readonly envelope: AmEnvelope,
    data: Buffers,
  ) {
    super(tables, peer, Channel.Am, data, envelope.header);
  }

  protected method(): SendMethod {
    return amMethod(this.peer, this.envelope, this.payload.length);
  }

  protected namesEndpoint(method: SendMethod): boolean {
    return this.envelope.reply || method === "fragments";
  }

  protected writeFirst(lane: Lane, method: SendMethod): void {
    const { envelope, payload, peer } = this;
    if (method === "one frame") {
      const out = beginSingle(lane, envelope, payload.length);
      payload.writeTo(lane, payload.length);
      endSingle(out, envelope, peer);
      return;
    }
    const overhead = PREFIX_BYTES + envelope.header.length + FIRST_FOOTER_BYTES;
    const length = this.fragmentLength(overhead);
    const out = writePrefix(lane.begin(FrameId.AmFirst, overhead + length), envelope);
    this.messageId = this.tables.nextMessageId();
    payload.writeTo(lane, length);
    out.raw(envelope.header).u64(this.messageId).u64(peer.profile.remoteId).u64(payload.length);
  }

  protected writeFragment(lane: Lane): void {
    const { payload } = this;
    const overhead = 8 + MIDDLE_FOOTER_BYTES;
    const length = this.fragmentLength(overhead);
    const out = lane.begin(FrameId.AmMiddle, overhead + length).u64(payload.offset);
    payload.writeTo(lane, length);
    out.u64(this.messageId).u64(this.peer.profile.remoteId);
  }

  protected writeIdentity(out: Writer): Opcode {
    writePrefix(out, this.envelope);
    return Opcode.Am;
  }

  protected identify(): Pick<PendingOperation, "operation"> {
    return { operation: "amSend" };
  }
}
