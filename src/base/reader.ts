import { copyOf, dataViewOf, EMPTY } from "./bytes.js";
import { malformed } from "./errors.js";
import { TWO_POW_32, type U64 } from "./u64.js";

const SAFE_HIGH_WORDS = 2 ** 21;

/** Reads little-endian fields from untrusted bytes. Running past the end is a `UcxError`. */
export class Reader {
  bytes: Uint8Array;
  view: DataView;
  position = 0;
  end: number;
  private wideLow = 0;
  private wideHigh = 0;
  private wide = 0n;

  constructor(bytes: Uint8Array = EMPTY) {
    this.bytes = bytes;
    this.view = dataViewOf(bytes);
    this.end = bytes.length;
  }

  get remaining(): number {
    return this.end - this.position;
  }

  /** Moves past `length` bytes, and gives the position where they start. */
  skip(length: number): number {
    const start = this.position;
    if (length > this.end - start) throw this.tooShort(length);
    this.position = start + length;
    return start;
  }

  /** Cuts `length` bytes off the end, and gives the position where they start. */
  trim(length: number): number {
    if (length > this.remaining) throw this.tooShort(length);
    return (this.end -= length);
  }

  u8(): number {
    return this.view.getUint8(this.skip(1));
  }

  i8(): number {
    return this.view.getInt8(this.skip(1));
  }

  u16(): number {
    return this.view.getUint16(this.skip(2), true);
  }

  u32(): number {
    return this.view.getUint32(this.skip(4), true);
  }

  f32(): number {
    return this.view.getFloat32(this.skip(4), true);
  }

  bigint(): bigint {
    return this.view.getBigUint64(this.skip(8), true);
  }

  u64(): U64 {
    return this.u64At(this.skip(8));
  }

  u64At(position: number): U64 {
    const low = this.view.getUint32(position, true);
    const high = this.view.getUint32(position + 4, true);
    if (high === 0) return low;
    if (high < SAFE_HIGH_WORDS) return high * TWO_POW_32 + low;
    if (low !== this.wideLow || high !== this.wideHigh) {
      this.wideLow = low;
      this.wideHigh = high;
      this.wide = this.view.getBigUint64(position, true);
    }
    return this.wide;
  }

  /** A 64-bit length or offset. One beyond 2^53 is inexact, but still fails every limit. */
  size(): number {
    return this.sizeAt(this.skip(8));
  }

  sizeAt(position: number): number {
    const low = this.view.getUint32(position, true);
    const high = this.view.getUint32(position + 4, true);
    return high === 0 ? low : high * TWO_POW_32 + low;
  }

  /** The low 53 bits of a 64-bit value that is only ever compared. */
  keyAt(position: number): number {
    const high = this.view.getUint32(position + 4, true) % SAFE_HIGH_WORDS;
    return high * TWO_POW_32 + this.view.getUint32(position, true);
  }

  /** A copy of the next `length` bytes. */
  take(length: number): Uint8Array {
    const start = this.skip(length);
    return copyOf(this.bytes, start, start + length);
  }

  private tooShort(wanted: number): Error {
    return malformed(`${wanted} more bytes were due, but ${this.remaining} are left`);
  }
}
