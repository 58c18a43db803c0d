import { EMPTY, isList, lengthOf, type Buffers } from "../../base/bytes.js";
import type { Reader } from "../../base/reader.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import type { Writer } from "../../base/writer.js";
import type { Lane } from "../../transports/lane.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import { Channel } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import { Need, type PendingOperation } from "../peer/pending.js";
import { acknowledgeMatch, Protocol } from "../transfer/arrival.js";
import { MessageSend, Opcode, prefersRendezvous, refusedBy } from "../transfer/rendezvous.js";
import { TagArrival } from "./tag-arrival.js";

const TAG_BYTES = 8;
/** A first fragment adds the total length and the message id. */
const FIRST_BYTES = 16;
/** A synchronous send adds the endpoint id and the request id. */
const SYNC_BYTES = 16;
const MIDDLE_BYTES = 16;

class TagSend extends MessageSend {
  private messageId = 0;
  private unmatched: boolean;

  constructor(
    peer: Peer,
    private readonly tag: U64,
    data: Buffers,
    private readonly synchronous: boolean,
  ) {
    super(peer, Channel.Tag, data, prefersRendezvous(peer, lengthOf(data)), EMPTY);
    this.unmatched = synchronous;
  }

  /** The match can be acknowledged before the last fragment is written. */
  onMatched(status: number): void {
    this.unmatched = false;
    if (status !== 0) this.giveUp(refusedBy(this.peer, status));
    if (this.payload.remaining === 0) this.finish(undefined);
  }

  protected namesEndpoint(): boolean {
    return this.synchronous;
  }

  protected writeEager(lane: Lane): boolean {
    if (this.payload.offset === 0) this.writeFirst(lane);
    else this.writeMiddle(lane);
    return this.unmatched ? this.payload.remaining === 0 : this.finishIfWritten();
  }

  protected writeIdentity(out: Writer): number {
    out.u64(this.tag);
    return Opcode.Tag;
  }

  protected identify(): Pick<PendingOperation, "operation" | "tag"> {
    return { operation: "tagSend", tag: toBigInt(this.tag) };
  }

  /** The remaining fragments still go, from a copy: the message stays readable at the peer. */
  private giveUp(reason: unknown): void {
    if (!this.settled) this.abort(reason);
  }

  private writeFirst(lane: Lane): void {
    const { peer, payload, synchronous } = this;
    const onlyOverhead = TAG_BYTES + (synchronous ? SYNC_BYTES : 0);
    const whole = this.fragmentLength(onlyOverhead) === payload.length;
    const overhead = onlyOverhead + (whole ? 0 : FIRST_BYTES);
    const length = this.fragmentLength(overhead);
    const [only, first] = synchronous ? SYNC_FRAMES : PLAIN_FRAMES;
    const out = lane.begin(whole ? only : first, overhead + length).u64(this.tag);
    if (!whole) out.u64(payload.length).u64((this.messageId = peer.context.nextMessageId()));
    if (synchronous) out.u64(peer.remoteId).u64(this.awaitAnswer(Need.Match));
    payload.writeTo(lane, length);
  }

  private writeMiddle(lane: Lane): void {
    const length = this.fragmentLength(MIDDLE_BYTES);
    lane
      .begin(FrameId.EagerMiddle, MIDDLE_BYTES + length)
      .u64(this.messageId)
      .u64(this.payload.offset);
    this.payload.writeTo(lane, length);
  }
}

const PLAIN_FRAMES = [FrameId.EagerOnly, FrameId.EagerFirst] as const;
const SYNC_FRAMES = [FrameId.EagerSyncOnly, FrameId.EagerSyncFirst] as const;

export function sendTag(
  peer: Peer,
  tag: U64,
  data: Buffers,
  synchronous: boolean,
  signal: AbortSignal | undefined,
): Promise<void> {
  const sent = synchronous || isList(data) ? undefined : sendNow(peer, tag, data);
  return sent ?? peer.outbox.submit(new TagSend(peer, tag, data, synchronous), signal);
}

/** Writes a message that fits one frame and need not queue. */
function sendNow(peer: Peer, tag: U64, data: Uint8Array): Promise<void> | undefined {
  const { outbox } = peer;
  const { maxSendFrameBytes, rendezvousThreshold } = peer.context.settings;
  const { length } = data;
  if (TAG_BYTES + length > maxSendFrameBytes || length >= rendezvousThreshold) return undefined;
  const lane = outbox.admit(Channel.Tag, length);
  if (lane === undefined) return undefined;
  lane.keyedFrame(FrameId.EagerOnly, tag, data);
  return outbox.sent(lane, length);
}

/** Gives a new message to the earliest receive that matches it, or queues it. */
function place(arrival: TagArrival): void {
  const { peer } = arrival;
  arrival.open(0);
  const posted = peer.context.tags.match(arrival.tag, peer);
  if (posted) posted.takeArrival(arrival);
  else arrival.enqueue();
}

/** A whole message in the rest of `frame`. A `senderRequest` other than 0 awaits the match. */
function receiveWhole(peer: Peer, tag: U64, senderRequest: U64, frame: Reader, lane: Lane): void {
  const { tags, settings } = peer.context;
  const length = frame.remaining;
  const posted = length <= settings.limits.maxMessageBytes ? tags.match(tag, peer) : undefined;
  if (posted?.takeFrame(tag, frame, peer)) {
    if (senderRequest !== 0) acknowledgeMatch(peer, senderRequest, 0);
    peer.inflow.backlogs[Channel.Tag].pass(length, 1);
  } else if (posted || !tags.held.hold(lane)) {
    receiveFirst(peer, tag, length, 0, senderRequest, frame);
  }
}

function receiveFirst(
  peer: Peer,
  tag: U64,
  total: number,
  key: number,
  senderRequest: U64,
  frame: Reader,
): void {
  const protocol = senderRequest === 0 ? Protocol.Eager : Protocol.Synchronous;
  const arrival = new TagArrival(peer, tag, total, protocol, senderRequest);
  place(arrival);
  peer.context.fragments.begin(key, arrival, frame);
}

export function receiveAnnouncedTag(
  peer: Peer,
  tag: U64,
  length: number,
  senderRequest: U64,
): void {
  const arrival = new TagArrival(peer, tag, length, Protocol.Rendezvous, senderRequest);
  place(arrival);
  arrival.watch();
}

function onFirstFrame(source: Peer, frame: Reader, lane: Lane, synchronous: boolean): void {
  const tag = frame.u64();
  const total = frame.size();
  const key = frame.keyAt(frame.skip(8));
  const peer = synchronous ? source.addressee(frame.u64()) : source;
  const request = synchronous ? frame.u64() : 0;
  // A message for an endpoint that has gone is still a message, but there is nobody to acknowledge it.
  const senderRequest = peer ? request : 0;
  const { fragments, tags } = source.context;
  const from = peer ?? source;
  fragments.checkFirst(key, total, frame);
  if (frame.remaining === total) receiveWhole(from, tag, senderRequest, frame, lane);
  else if (tags.match(tag, from) || !tags.held.hold(lane)) {
    receiveFirst(from, tag, total, key, senderRequest, frame);
  }
}

export const tagFrames: FrameHandlers = {
  [FrameId.EagerOnly](source, frame, lane) {
    receiveWhole(source, frame.u64(), 0, frame, lane);
  },

  [FrameId.EagerSyncOnly](source, frame, lane) {
    const tag = frame.u64();
    const peer = source.addressee(frame.u64());
    const request = frame.u64();
    receiveWhole(peer ?? source, tag, peer ? request : 0, frame, lane);
  },

  [FrameId.EagerFirst]: (source, frame, lane) => onFirstFrame(source, frame, lane, false),
  [FrameId.EagerSyncFirst]: (source, frame, lane) => onFirstFrame(source, frame, lane, true),

  [FrameId.EagerMiddle](source, frame) {
    const key = frame.keyAt(frame.skip(8));
    const offset = frame.size();
    source.context.fragments.add(source, source.inflow.backlogs[Channel.Tag], key, offset, frame);
  },

  [FrameId.EagerSyncAck](source, frame) {
    const send = source.context.requests.find(frame.u64(), source, TagSend);
    const status = frame.i8();
    send?.onMatched(status);
  },
};
