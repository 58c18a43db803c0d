import { EMPTY, isList, type Buffers } from "../../base/bytes.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import type { Writer } from "../../base/writer.js";
import type { Lane } from "../../transports/lane.js";
import { Channel } from "../peer/channels.js";
import { Need } from "../peer/ledger.js";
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

const TAG_BYTES = 8;
/** A first fragment adds the total length and the message id. */
const FIRST_BYTES = 16;
/** A synchronous send adds the endpoint id and the request id. */
const SYNC_BYTES = 16;
const MIDDLE_BYTES = 16;

const PLAIN_FRAMES = [FrameId.EagerOnly, FrameId.EagerFirst] as const;
const SYNC_FRAMES = [FrameId.EagerSyncOnly, FrameId.EagerSyncFirst] as const;

function tagMethod(
  peer: Peer,
  length: number,
  synchronous: boolean,
  preference?: Preference,
): SendMethod {
  const fieldBytes = synchronous ? TAG_BYTES + SYNC_BYTES : TAG_BYTES;
  return chooseMethod(peer, Channel.Tag, length, 0, fieldBytes, preference);
}

/** Sends the tag messages of one endpoint. */
export class TagSender {
  /** The longest message that has gone as one frame. A shorter one needs no new choice of method. */
  private oneFrameBytes = -1;

  constructor(
    private readonly tables: TransferTables,
    private readonly peer: Peer,
  ) {}

  send(tag: U64, data: Buffers, signal?: AbortSignal): Promise<void> {
    if (isList(data)) return this.submit(tag, data, false, signal);
    const { peer } = this;
    const { length } = data;
    const small = length <= this.oneFrameBytes || this.fitsOneFrame(length);
    const lane = small ? peer.admit(Channel.Tag, length) : undefined;
    if (lane === undefined) return this.submit(tag, data, false, signal);
    lane.keyedFrame(FrameId.EagerOnly, tag, data);
    return peer.sent(lane, length);
  }

  submit(
    tag: U64,
    data: Buffers,
    synchronous: boolean,
    signal: AbortSignal | undefined,
    preference?: Preference,
  ): Promise<void> {
    return new TagSend(this.tables, this.peer, tag, data, synchronous, preference).submit(signal);
  }

  private fitsOneFrame(length: number): boolean {
    // Until wireup is done, the peer's limits are not known.
    const fits = this.peer.lifecycle.isOpen && tagMethod(this.peer, length, false) === "one frame";
    if (fits) this.oneFrameBytes = length;
    return fits;
  }
}

export class TagSend extends MessageSend {
  private messageId = 0;

  constructor(
    tables: TransferTables,
    peer: Peer,
    private readonly tag: U64,
    data: Buffers,
    private readonly synchronous: boolean,
    private readonly preference: Preference,
  ) {
    super(tables, peer, Channel.Tag, data, EMPTY, synchronous);
  }

  protected method(): SendMethod {
    return tagMethod(this.peer, this.payload.length, this.synchronous, this.preference);
  }

  protected namesEndpoint(): boolean {
    return this.synchronous;
  }

  protected writeFirst(lane: Lane, method: SendMethod): void {
    const { peer, payload, synchronous } = this;
    const whole = method === "one frame";
    const overhead = TAG_BYTES + (synchronous ? SYNC_BYTES : 0) + (whole ? 0 : FIRST_BYTES);
    const length = this.fragmentLength(overhead);
    const [only, first] = synchronous ? SYNC_FRAMES : PLAIN_FRAMES;
    const out = lane.begin(whole ? only : first, overhead + length).u64(this.tag);
    if (!whole) out.u64(payload.length).u64((this.messageId = this.tables.nextMessageId()));
    if (synchronous) out.u64(peer.profile.remoteId).u64(this.awaitAnswer(lane, Need.Match));
    payload.writeTo(lane, length);
  }

  protected writeFragment(lane: Lane): void {
    const length = this.fragmentLength(MIDDLE_BYTES);
    lane
      .begin(FrameId.EagerMiddle, MIDDLE_BYTES + length)
      .u64(this.messageId)
      .u64(this.payload.offset);
    this.payload.writeTo(lane, length);
  }

  protected writeIdentity(out: Writer): Opcode {
    out.u64(this.tag);
    return Opcode.Tag;
  }

  protected identify(): Pick<PendingOperation, "operation" | "tag"> {
    return { operation: "tagSend", tag: toBigInt(this.tag) };
  }
}
