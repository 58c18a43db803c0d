import { viewOf, type Buffers } from "../../base/bytes.js";
import type { Lane } from "../../transports/lane.js";
import { Channel } from "../peer/channels.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { LOAN_STEP_BYTES } from "../transfer/loans.js";
import { PayloadSend } from "../transfer/payload-send.js";
import { FrameId } from "../wire/frame-ids.js";
import { HOST_MEMORY } from "../wire/rkey.js";
import type { RemoteRegion } from "./remote-region.js";

const HEADER_BYTES = 20;

export class Put extends PayloadSend {
  private rangeChecked = false;

  constructor(
    private readonly remote: RemoteRegion,
    private readonly offset: number,
    data: Buffers,
  ) {
    super(remote.peer, Channel.Rma, data);
  }

  protected step(lane: Lane): boolean {
    if (this.payload.length > 0 && !this.copyDirectly()) this.emulate(lane);
    return this.finishIfWritten();
  }

  describe(): PendingOperation {
    return { operation: "put", waitingFor: "its turn", bytes: this.payload.length };
  }

  private copyDirectly(): boolean {
    const { remote, payload, offset } = this;
    const loan = remote.enter(offset + payload.length, "write");
    if (!loan) return false;
    const start = offset + payload.offset;
    const length = Math.min(payload.remaining, LOAN_STEP_BYTES);
    try {
      payload.copyTo(viewOf(loan.bytes, start, start + length));
    } finally {
      loan.leave();
    }
    if (payload.remaining === 0) remote.reportWrite(loan);
    return true;
  }

  private emulate(lane: Lane): void {
    const { peer, remote, payload, offset } = this;
    const frameLength = this.fragmentLength(HEADER_BYTES);
    // Where direct access is possible, completions tell when it is safe; so frames are used.
    const asBody = frameLength < payload.remaining && !remote.mayBeLent;
    const length = asBody ? Math.min(payload.remaining, lane.pipe.pieceBytes) : frameLength;
    // An empty put at the far end makes a ucxjs target refuse a bad range before any of it is written.
    if (peer.isUcxjs && length < payload.remaining && !this.rangeChecked)
      this.writeFrame(lane, offset + payload.length, 0);
    this.rangeChecked = true;
    if (asBody) peer.ledger.beginPut(lane, remote.addressOf(offset + payload.offset), length);
    else this.writeFrame(lane, offset + payload.offset, length);
    payload.writeTo(lane, length);
  }

  private writeFrame(lane: Lane, offset: number, length: number): void {
    const { peer } = this;
    peer.ledger.expectCompletion();
    lane
      .begin(FrameId.Put, HEADER_BYTES + length)
      .u64(this.remote.addressOf(offset))
      .u64(peer.profile.remoteId)
      .u32(HOST_MEMORY);
  }
}

/** Native's flush counts these, so there is exactly one for each frame. */
export function sendCompletion(peer: Peer | undefined): void {
  const lane = peer?.answerLane();
  if (!peer || !lane) return;
  lane.begin(FrameId.Completion, 8).u64(peer.profile.remoteId);
  lane.commitAnswer();
}
