import { EMPTY } from "../base/bytes.js";
import { encode } from "../base/writer.js";
import { FrameId } from "../protocols/wire/frame-ids.js";

// An exit may come from a handler, in the middle of a frame, and must run no other handler. So its
// input is not parsed: it is searched for the few frames that matter, and dropped.

/** The bytes of a frame. The first four are never `ANY`. */
export type Sign = readonly number[];
const ANY = -1;
const MASK_BYTES = 4;

/** In a keepalive frame, which others ignore, this tells a peer that exits too not to wait for us. */
export const FAREWELL = new TextEncoder().encode("ucxjs is exiting");

function frame(id: number, payload: Iterable<number>): Sign {
  const bytes = [...payload];
  return [id, bytes.length, 0, 0, 0, ...bytes];
}

export const FAREWELL_SIGN = frame(FrameId.Keepalive, FAREWELL);
export const ANY_RECEIPT = frame(FrameId.Receipt, [ANY, ANY, ANY, ANY, ANY, 0, 0, 0]);
export const ANY_ACK = frame(FrameId.PutAck, [ANY, ANY, ANY, ANY]);

export function ackOf(serial: number): Sign {
  return frame(
    FrameId.PutAck,
    encode((out) => out.u32(serial >>> 0)),
  );
}

/** Finds signs in a stream of bytes, wherever its reads cut it. */
export class SignSearch {
  private window: Uint8Array = EMPTY;
  private oldBytes = 0;

  constructor(private readonly masked: boolean) {}

  feed(bytes: Uint8Array): void {
    const old = this.window.subarray(-FAREWELL_SIGN.length);
    this.window = Buffer.concat([old, bytes]);
    this.oldBytes = old.length;
  }

  /** Whether the sign ends within the bytes that were fed last. */
  finds(sign: Sign): boolean {
    const last = this.window.length - sign.length;
    for (let at = Math.max(0, this.oldBytes - sign.length + 1); at <= last; at++)
      if (this.isAt(sign, at)) return true;
    return false;
  }

  /** A WebSocket's mask repeats, so the start of a sign shows what it would have to be. */
  private isAt(sign: Sign, at: number): boolean {
    for (let index = this.masked ? MASK_BYTES : 0; index < sign.length; index++) {
      const mask = this.masked ? this.difference(sign, at, index % MASK_BYTES) : 0;
      if (sign[index] !== ANY && this.difference(sign, at, index) !== mask) return false;
    }
    return true;
  }

  private difference(sign: Sign, at: number, index: number): number {
    return (this.window[at + index] ?? 0) ^ (sign[index] ?? 0);
  }
}
