import { isList, type Buffers } from "../../base/bytes.js";
import { invariant } from "../../base/invariant.js";
import type { Steps } from "../../base/ready-queue.js";
import type { Lane } from "../../transports/lane.js";
import { Channel } from "../peer/channels.js";
import type { MeteredChannel } from "../flow/flows.js";
import type { Obstacle } from "../peer/outbox.js";
import { stranded, type Stranded } from "../flow/inflow.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import type { Protocol } from "../peer/protocol.js";
import type { PendingOperation } from "../peer/pending.js";
import { PayloadSend } from "../transfer/payload-send.js";
import { FrameId } from "../wire/frame-ids.js";
import { StreamReader } from "./stream-reader.js";

const HEADER_BYTES = 8;

/** A stream has no message boundaries, so each frame takes what credit there is. */
function nextFrameBytes(peer: Peer, remaining: number): number {
  const { bytes } = peer.outbox.credits[Channel.Stream];
  return Math.min(remaining, peer.maxFrameBytes - HEADER_BYTES, bytes);
}

class StreamSend extends PayloadSend {
  override obstacle(): Obstacle | undefined {
    const { remaining } = this.payload;
    const starved = remaining > 0 && nextFrameBytes(this.peer, remaining) <= 0;
    return super.obstacle() ?? (starved ? "credit" : undefined);
  }

  override cost(): number {
    return 1;
  }

  describe(): PendingOperation {
    return { operation: "streamSend", waitingFor: "its turn", bytes: this.payload.remaining };
  }

  protected step(lane: Lane): boolean {
    const { peer, payload } = this;
    const length = nextFrameBytes(peer, payload.remaining);
    // Native asserts that a stream frame is not empty.
    if (length > 0) {
      const covered = peer.outbox.credits[Channel.Stream].take(length);
      invariant?.(covered, "stream bytes are sent without credit");
      lane.begin(FrameId.StreamData, HEADER_BYTES + length).u64(peer.profile.remoteId);
      payload.writeTo(lane, length);
    }
    return this.finishIfWritten();
  }
}

export function sendStream(
  peer: Peer,
  data: Buffers,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { remoteId } = peer.profile;
  if (!isList(data) && data.length > 0 && remoteId !== 0) {
    const { length } = data;
    const lane = nextFrameBytes(peer, length) === length && peer.admit(Channel.Stream, length);
    if (lane) {
      lane.keyedFrame(FrameId.StreamData, remoteId, data);
      return peer.sent(lane, length);
    }
  }
  return new StreamSend(peer, Channel.Stream, data).submit(signal);
}

/** Receives each peer's byte stream. */
export class StreamProtocol implements Protocol {
  readonly readers: PerPeer<StreamReader>;

  constructor(peers: PeerTable) {
    this.readers = peers.perPeer((peer) => new StreamReader(peer));
  }

  readonly frames: Protocol["frames"] = {
    [FrameId.StreamData]: (source, frame) => {
      const peer = source.addressee(frame.u64());
      if (peer) this.readers.of(peer).add(frame.bytes, frame.position, frame.end);
    },
  };

  onEnd(peer: Peer): undefined {
    this.readers.of(peer).end();
  }

  isDelivering(peer: Peer): boolean {
    return this.readers.of(peer).lacksTime;
  }

  pending(peer: Peer): Iterable<PendingOperation> {
    return this.readers.of(peer).describe();
  }

  *discard(peer: Peer): Steps {
    this.readers.of(peer).discard();
    yield 0;
  }

  stranded(peer: Peer, channel: MeteredChannel | undefined): Stranded | undefined {
    return channel === undefined && this.readers.of(peer).reading
      ? stranded("a stream read")
      : undefined;
  }
}
