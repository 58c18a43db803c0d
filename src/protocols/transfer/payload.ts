import { allocate, bufferLost, copy, isList, lengthOf, type Buffers } from "../../base/bytes.js";
import type { Steps } from "../../base/ready-queue.js";
import type { Lane } from "../../transports/lane.js";
import { COPY_STEP_BYTES } from "./delivery.js";

/** The bytes of an outgoing message, gathered from the caller's buffers as they are written. */
export class Payload {
  readonly length: number;
  private written = 0;
  private parts: readonly Uint8Array[];
  private partIndex = 0;
  private partOffset = 0;
  private loss: Error | undefined = undefined;

  constructor(buffers: Buffers) {
    this.parts = isList(buffers) ? buffers : [buffers];
    this.length = lengthOf(buffers);
  }

  /** How much has been written. */
  get offset(): number {
    return this.written;
  }

  get remaining(): number {
    return this.length - this.written;
  }

  /** False if no byte is written yet, and the caller's buffers are shorter than they were. */
  get isIntact(): boolean {
    return this.written > 0 || this.loss !== undefined || lengthOf(this.parts) >= this.length;
  }

  /** The whole message, if it is one buffer. */
  get contiguous(): Uint8Array | undefined {
    return this.parts.length === 1 ? this.parts[0] : undefined;
  }

  writeTo(lane: Lane, length: number): void {
    try {
      for (let left = length; left > 0;) {
        const part = this.currentPart();
        const start = this.partOffset;
        const taken = this.advance(part, left);
        lane.payload(part, start, start + taken);
        left -= taken;
      }
    } catch (error) {
      lane.abandonOutput(); // It ends in half a frame.
      throw error;
    }
  }

  copyTo(target: Uint8Array): void {
    for (let at = 0; at < target.length;) {
      const part = this.currentPart();
      const start = this.partOffset;
      const taken = this.advance(part, target.length - at);
      copy(target, at, part, start, start + taken);
      at += taken;
    }
  }

  /** Moves on to a private copy, so that the caller has its buffers back. Writing may go on meanwhile. */
  *detach(): Steps {
    const source = new Payload(this.parts);
    const start = this.written;
    const rest = allocate(this.remaining);
    source.partIndex = this.partIndex;
    source.partOffset = this.partOffset;
    for (let at = 0; at < rest.length; at += COPY_STEP_BYTES) {
      if (at > 0) yield COPY_STEP_BYTES;
      source.copyTo(rest.subarray(at, at + COPY_STEP_BYTES));
    }
    this.parts = [rest];
    this.partIndex = 0;
    this.partOffset = this.written - start;
  }

  /** Gives the caller its buffers back without a copy. The rest can then not be written, for `reason`. */
  abandon(reason: Error): void {
    this.parts = [];
    this.loss = reason;
  }

  assertAvailable(): void {
    if (this.loss && this.remaining > 0) throw this.loss;
  }

  private currentPart(): Uint8Array {
    const part = this.parts[this.partIndex];
    if (!part) throw this.loss ?? bufferLost("a send");
    return part;
  }

  private advance(part: Uint8Array, most: number): number {
    const taken = Math.max(0, Math.min(most, part.length - this.partOffset));
    this.written += taken;
    this.partOffset += taken;
    if (this.partOffset >= part.length) {
      this.partIndex++;
      this.partOffset = 0;
    }
    return taken;
  }
}
