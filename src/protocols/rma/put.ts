import { copy, viewOf, type Buffers } from "../../base/bytes.js";
import type { U64 } from "../../base/u64.js";
import type { BodySink } from "../../transports/frame-parser.js";
import type { Lane } from "../../transports/lane.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import { Channel } from "../peer/flow.js";
import { acknowledgePut } from "../peer/flush.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { PayloadSend } from "../transfer/payload-send.js";
import { LOAN_STEP_BYTES } from "../transfer/rendezvous.js";
import type { Region } from "./regions.js";
import { HOST_MEMORY } from "./rkey.js";
import type { RemoteWindow } from "./window.js";

const HEADER_BYTES = 20;

export class Put extends PayloadSend {
  private rangeChecked = false;

  constructor(
    private readonly window: RemoteWindow,
    private readonly offset: number,
    data: Buffers,
  ) {
    super(window.peer, Channel.Rma, data);
  }

  step(lane: Lane): boolean {
    if (this.payload.length > 0 && !this.copyDirectly(lane)) this.emulate(lane);
    return this.finishIfWritten();
  }

  describe(): PendingOperation {
    return { operation: "put", waitingFor: "its turn", bytes: this.payload.length };
  }

  private copyDirectly(lane: Lane): boolean {
    const { window, payload, offset } = this;
    const loan = window.enter(offset + payload.length, "write");
    if (!loan) return false;
    const start = offset + payload.offset;
    const length = Math.min(payload.remaining, LOAN_STEP_BYTES);
    try {
      payload.copyTo(viewOf(loan.bytes, start, start + length));
    } finally {
      loan.leave();
    }
    this.peer.context.scheduler.overdue(length);
    if (payload.remaining === 0) window.reportWrite(loan, lane);
    return true;
  }

  private emulate(lane: Lane): void {
    const { peer, window, payload, offset } = this;
    const frameLength = this.fragmentLength(HEADER_BYTES);
    // Where direct access is possible, completions tell when it is safe; so frames are used.
    const asBody = frameLength < payload.remaining && !peer.loans;
    const length = asBody ? Math.min(payload.remaining, lane.pipe.pieceBytes) : frameLength;
    // An empty put at the far end makes a ucxjs target refuse a bad range before any of it is written.
    if (peer.extended && length < payload.remaining && !this.rangeChecked)
      this.writeFrame(lane, offset + payload.length, 0);
    this.rangeChecked = peer.outbox.unflushed = true;
    if (asBody) peer.flusher.beginPut(lane, window.addressOf(offset + payload.offset), length);
    else this.writeFrame(lane, offset + payload.offset, length);
    payload.writeTo(lane, length);
  }

  private writeFrame(lane: Lane, offset: number, length: number): void {
    const { peer } = this;
    peer.flusher.completionsDue++;
    lane
      .begin(FrameId.Put, HEADER_BYTES + length)
      .u64(this.window.addressOf(offset))
      .u64(peer.remoteId)
      .u32(HOST_MEMORY);
  }
}

/** Native's flush counts these, so there is exactly one for each frame. */
export function sendCompletion(peer: Peer | undefined): void {
  const lane = peer?.outbox.answerLane();
  if (!peer || !lane) return;
  lane.begin(FrameId.Completion, 8).u64(peer.remoteId);
  lane.commitAnswer();
}

function regionSink(region: Region, address: U64, length: number): BodySink {
  let position = Number(address) - region.address;
  const end = position + length;
  return {
    space(wanted) {
      region.assertMapped();
      return viewOf(region.bytes, position, position + wanted);
    },
    filled(count) {
      if ((position += count) === end) region.onWritten();
    },
  };
}

export const putFrames: FrameHandlers = {
  [FrameId.Put](source, frame, lane) {
    const address = frame.u64();
    const peer = source.addressee(frame.u64());
    frame.skip(4);
    const region = source.context.regions.authorize(lane, address, frame.remaining, "write");
    copy(region.bytes, Number(address) - region.address, frame.bytes, frame.position, frame.end);
    sendCompletion(peer);
    if (frame.remaining > 0) region.onWritten();
  },

  [FrameId.PutRequest](source, frame, lane) {
    const address = frame.u64();
    const length = frame.size();
    const serial = frame.u32();
    if (length === 0) {
      acknowledgePut(source, lane, serial);
      return;
    }
    const { putTargets, regions } = source.context;
    const sink =
      putTargets.sink(source, address, length) ??
      regionSink(regions.authorize(lane, address, length, "write"), address, length);
    let left = length;
    lane.expectBody(length, {
      space: (wanted) => sink.space(wanted),
      filled(count) {
        if ((left -= count) === 0) acknowledgePut(source, lane, serial);
        sink.filled(count);
      },
    });
  },

  [FrameId.Completion](source, frame) {
    const peer = source.addressee(frame.u64());
    if (!peer) return;
    peer.progress++;
    peer.flusher.completionsSeen++;
    peer.flusher.advance();
  },

  [FrameId.RegionWritten](source, frame) {
    const address = frame.u64();
    const loan = source.loans?.lent.get(address);
    loan?.clearWritten();
    if (loan) source.context.regions.find(address)?.onWritten();
  },
};
