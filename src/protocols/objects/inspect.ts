// A walk over a MessagePack document's headers, which builds nothing. It finds what msgpackr would
// decode wrongly, and estimates the heap that decoding would take: one byte can be an empty map.

import { malformed, UcxError } from "../../base/errors.js";
import { Format, Type } from "./msgpackr.js";

const SLOT = 8;
const NUMBER = 16;
const STRING = 24;
const ARRAY = 48;
const OBJECT = 64;
const MAP = 208;
const ENTRY = 48;
/** Bytes are decoded as a view of the message. */
const VIEW = 112;
const EXTENSION = 256;
/** An `Error` has a stack. */
const ERROR = 2048;

/** These have one byte of data, and all but the first are followed by their value. So are a record and a map. */
const MARKERS: readonly number[] = [Type.Undefined, Type.Error, Type.Set, Type.RegExp];
/** msgpackr reads a longer string with a `TextDecoder`, which drops a byte order mark. */
const MAX_HAND_READ_BYTES = 64;

/** A string that starts with a byte order mark, by where its header and its text start. */
export interface MarkedString {
  readonly header: number;
  readonly text: number;
  readonly length: number;
}

export function notADocument(why: string): UcxError {
  return malformed(`the message is not one MessagePack document: ${why}`);
}

/** A document that is cut short is left for decoding to report. */
export class Inspection {
  readonly markedStrings: MarkedString[] = [];
  private at = 0;
  /** After the definition of a record, the numbers from 64 to 127 may stand for objects. */
  private records = false;

  constructor(
    private readonly bytes: Uint8Array,
    private readonly format: Format,
  ) {}

  /** Throws for what cannot be decoded. Stops counting at `limit`. */
  weigh(limit: number): number {
    const { bytes } = this;
    const { length } = bytes;
    const map = this.format === Format.Rich ? MAP : OBJECT;
    let weight = 0;
    // The common tokens say their own length, and are passed without a call.
    for (let at = 0; at < length && weight <= limit;) {
      const token = bytes[at++] ?? 0;
      if (token < 0x80) weight += this.records && token >= 0x40 ? OBJECT : SLOT;
      else if (token < 0x90) weight += map + (token & 0xf) * ENTRY;
      else if (token < 0xa0) weight += ARRAY;
      else if (token < 0xc0) {
        weight += STRING + (token & 0x1f);
        at += token & 0x1f;
      } else if (token >= 0xca && token < 0xd4) {
        const width = 1 << (token & 3);
        weight += NUMBER + width;
        at += width;
      } else if (token >= 0xe0 || (token < 0xc4 && token !== 0xc1)) weight += SLOT;
      else {
        this.at = at;
        weight += this.weighLong(token, map);
        ({ at } = this);
      }
    }
    return weight;
  }

  /** Moves past a value whose length or type follows its token. */
  private weighLong(token: number, map: number): number {
    if (token === 0xc1) throw notADocument("it holds the reserved byte 0xc1");
    if (token < 0xc7) return this.binary(this.length(1 << (token - 0xc4)));
    if (token < 0xca) return this.extension(this.length(1 << (token - 0xc7)), false);
    if (token < 0xd9) return this.extension(1 << (token - 0xd4), token === 0xd4);
    if (token < 0xdc) return this.string(1 << (token - 0xd9));
    if (token < 0xde) return ARRAY + this.count(2 << (token - 0xdc)) * SLOT;
    return map + this.count(2 << (token - 0xde)) * ENTRY;
  }

  private length(width: number): number {
    let length = 0;
    for (let left = width; left > 0; left--) length = length * 256 + (this.bytes[this.at++] ?? 0);
    return length;
  }

  /** A longer count than there are bytes is damage. */
  private count(width: number): number {
    return this.present(this.length(width));
  }

  private present(length: number): number {
    return Math.max(0, Math.min(length, this.bytes.length - this.at));
  }

  private skip(length: number): number {
    const present = this.present(length);
    this.at += length;
    return present;
  }

  private binary(length: number): number {
    this.at += length;
    return VIEW;
  }

  private string(width: number): number {
    const header = this.at - 1;
    const length = this.length(width);
    const { bytes, at } = this;
    const marked = bytes[at] === 0xef && bytes[at + 1] === 0xbb && bytes[at + 2] === 0xbf;
    if (marked && length > MAX_HAND_READ_BYTES)
      this.markedStrings.push({ header, text: at, length });
    return STRING + this.skip(length);
  }

  private extension(length: number, short: boolean): number {
    const type = this.bytes[this.at++];
    if (type === undefined) return 0;
    const marker =
      type === (this.format === Format.Parcel ? Type.Map : Type.Record) || MARKERS.includes(type);
    const ofRichTypes = type === Type.BigInt || type === Type.Bytes || (short && marker);
    if (type !== Type.Timestamp && !(this.format !== Format.Plain && ofRichTypes)) {
      const hint = ofRichTypes ? "; if ucxjs sent it, receive it with richTypes" : "";
      const message = `the object has a MessagePack extension of type ${(type << 24) >> 24}, for which ucxjs has no value${hint}`;
      throw new UcxError("UCS_ERR_UNSUPPORTED", message);
    }
    this.records ||= type === Type.Record;
    const present = this.skip(length);
    return type === Type.Error ? ERROR : EXTENSION + (type === Type.Bytes ? 0 : present);
  }
}
