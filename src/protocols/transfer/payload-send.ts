import { bufferLost, type Buffers } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { finishSteps, runSteps, type Steps } from "../../base/ready-queue.js";
import type { Lane } from "../../transports/lane.js";
import type { Channel } from "../peer/channels.js";
import type { Peer } from "../peer/peer.js";
import { Send } from "../peer/send.js";
import { COPY_STEP_BYTES } from "./delivery.js";
import { Payload } from "./payload.js";

/** A send that carries the caller's bytes. Aborted after it has started, it goes on from a copy. */
export abstract class PayloadSend extends Send {
  protected readonly payload: Payload;
  private aborting = false;
  private copiedBytes = 0;

  constructor(peer: Peer, channel: Channel, data: Buffers) {
    super(peer, channel);
    this.payload = new Payload(data);
  }

  override get unsent(): boolean {
    return !this.aborting && super.unsent;
  }

  /** The call rejects only when its buffers are free, which for a long message takes some turns. */
  override abort(reason: unknown): void {
    const { peer, payload } = this;
    if (this.settled || this.aborting) return;
    this.aborting = true;
    if (!this.started || !this.hasDataLeft() || payload.remaining === 0) super.abort(reason);
    else if (peer.outbox.copies.reserve(payload.remaining)) {
      this.copiedBytes = payload.remaining;
      const steps = this.copyRest(() => super.abort(reason));
      if (payload.remaining <= COPY_STEP_BYTES) finishSteps(steps);
      else void runSteps(peer.host.scheduler.ready, steps);
    } else if (this.mayAbandon()) {
      const message =
        "the peer needs the rest of an aborted send, and limits.maxAbortedBytes or limits.maxWorkerBytes left no room to keep it";
      payload.abandon(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message));
      super.abort(reason);
    }
  }

  override write(lane: Lane): number {
    if (this.payload.isIntact || !this.callOff()) return super.write(lane);
    this.refuseToSend(bufferLost("a send"));
    return 0;
  }

  /** Whether an abort that has no room for a copy gives up the data, and does not wait for the send's end. */
  protected mayAbandon(): boolean {
    return true;
  }

  /** Makes sure that the peer expects none of the data. Gives false if that cannot be done. */
  protected callOff(): boolean {
    return !this.started;
  }

  protected override bytesMoved(): number {
    return this.payload.offset;
  }

  protected override hasDataLeft(): boolean {
    return !this.started || this.payload.remaining > 0;
  }

  protected override retire(): void {
    this.peer.outbox.copies.release(this.copiedBytes);
    this.copiedBytes = 0;
    super.retire();
  }

  /** How much of the payload fits in a frame with this many other bytes. */
  protected fragmentLength(overhead: number): number {
    return Math.min(this.payload.remaining, this.peer.maxFrameBytes - overhead);
  }

  /** Finishes the send if nothing is left to write, and says whether it did. */
  protected finishIfWritten(): boolean {
    if (this.payload.remaining > 0) return false;
    this.finish(undefined);
    return true;
  }

  private *copyRest(done: () => void): Steps {
    try {
      for (const bytes of this.payload.detach()) {
        yield bytes;
        if (this.settled) return;
      }
    } catch (error) {
      this.peer.fail(error);
    }
    done();
  }
}
