import type { Buffers } from "../../base/bytes.js";
import type { Channel } from "../peer/channels.js";
import type { Peer } from "../peer/peer.js";
import { Send } from "../peer/send.js";
import { Payload } from "./payload.js";

/** A send that carries the caller's bytes. Aborted after it has started, it goes on from a copy. */
export abstract class PayloadSend extends Send {
  protected readonly payload: Payload;

  constructor(peer: Peer, channel: Channel, data: Buffers) {
    super(peer, channel);
    this.payload = new Payload(data);
  }

  protected override bytesMoved(): number {
    return this.payload.offset;
  }

  protected override hasDataLeft(): boolean {
    return !this.started || this.payload.remaining > 0;
  }

  protected override onAbort(): void {
    try {
      if (this.started) this.payload.detach();
    } catch (error) {
      this.peer.fail(error);
    }
    super.onAbort();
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
}
