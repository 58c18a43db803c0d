import { allocate, copy, isList, lengthOf, type Buffers } from "../../base/bytes.js";
import { invalid } from "../../base/errors.js";
import type { Lane } from "../../transports/lane.js";

/** The bytes of an outgoing message, gathered from the caller's buffers as they are written. */
export class Payload {
  readonly length: number;
  private written = 0;
  private parts: readonly Uint8Array[];
  private partIndex = 0;
  private partOffset = 0;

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

  /** Goes on from a private copy, so that the caller has its buffers back. */
  detach(): void {
    const { written } = this;
    const rest = allocate(this.remaining);
    this.copyTo(rest);
    this.parts = [rest];
    this.written = written;
    this.partIndex = this.partOffset = 0;
  }

  private currentPart(): Uint8Array {
    const part = this.parts[this.partIndex];
    if (!part) throw invalid("a buffer was transferred or shrunk while it was being sent");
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
