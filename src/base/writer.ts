import { copyIn, dataViewOf } from "./bytes.js";
import { setU64, type U64 } from "./u64.js";

/** Writes little-endian fields into a buffer that is known to have room. */
export class Writer {
  bytes: Uint8Array;
  view: DataView;
  position = 0;

  constructor(bytes: Uint8Array) {
    this.bytes = bytes;
    this.view = dataViewOf(bytes);
  }

  u8(value: number): this {
    this.view.setUint8(this.position++, value);
    return this;
  }

  u16(value: number): this {
    this.view.setUint16(this.position, value, true);
    this.position += 2;
    return this;
  }

  u32(value: number): this {
    this.view.setUint32(this.position, value, true);
    this.position += 4;
    return this;
  }

  f32(value: number): this {
    this.view.setFloat32(this.position, value, true);
    this.position += 4;
    return this;
  }

  u64(value: U64): this {
    setU64(this.view, this.position, value);
    this.position += 8;
    return this;
  }

  raw(source: Uint8Array, start = 0, end = source.length): this {
    copyIn(this.bytes, this.view, this.position, source, start, end);
    this.position += end - start;
    return this;
  }
}

/** Enough for any address or handshake message. */
const ENCODE_BYTES = 8192;

/** The bytes that `write` produces. For small structures off the hot path. */
export function encode(write: (out: Writer) => unknown): Uint8Array {
  const out = new Writer(new Uint8Array(ENCODE_BYTES));
  write(out);
  return out.bytes.slice(0, out.position);
}
