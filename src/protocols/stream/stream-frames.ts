import type { Buffers } from "../../base/bytes.js";
import type { Lane } from "../../transports/lane.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import { Channel } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { PayloadSend } from "../transfer/payload-send.js";

const HEADER_BYTES = 8;

/** A stream has no message boundaries, so each frame takes what credit there is. */
class StreamSend extends PayloadSend {
  override canStart(): boolean {
    return super.canStart() && this.canContinue();
  }

  override canContinue(): boolean {
    return this.payload.remaining === 0 || this.peer.outbox.hasCredit(Channel.Stream, 1, 0);
  }

  step(lane: Lane): boolean {
    const { peer } = this;
    const allowance = peer.outbox.allowances[Channel.Stream];
    const length = Math.min(this.fragmentLength(HEADER_BYTES), allowance.bytes);
    // Native asserts that a stream frame is not empty.
    if (length > 0) {
      allowance.take(length, 0);
      lane.begin(FrameId.StreamData, HEADER_BYTES + length).u64(peer.remoteId);
      this.payload.writeTo(lane, length);
    }
    return this.finishIfWritten();
  }

  describe(): PendingOperation {
    return { operation: "streamSend", waitingFor: "its turn", bytes: this.payload.remaining };
  }
}

export function sendStream(
  peer: Peer,
  data: Buffers,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { outbox, remoteId } = peer;
  if (data instanceof Uint8Array && data.length > 0 && remoteId !== 0) {
    const { length } = data;
    const room = Math.min(
      peer.context.settings.maxSendFrameBytes - HEADER_BYTES,
      outbox.allowances[Channel.Stream].bytes,
    );
    const lane = length <= room && outbox.admit(Channel.Stream, length);
    if (lane) {
      lane.keyedFrame(FrameId.StreamData, remoteId, data);
      return outbox.sent(lane, length);
    }
  }
  return outbox.submit(new StreamSend(peer, Channel.Stream, data), signal);
}

export const streamFrames: FrameHandlers = {
  [FrameId.StreamData](source, frame) {
    source.addressee(frame.u64())?.stream.add(frame.bytes, frame.position, frame.end);
  },
};
