// A MessagePack document can stand for far more memory than it has bytes: one byte is an empty map.
// This walks its headers, builds nothing, and estimates in bytes of heap what decoding would take.

import { dataViewOf } from "../base/bytes.js";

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
const ERROR_TYPE = 0x65;
/** After msgpackr's definition of a record, the numbers from 64 to 127 stand for objects. */
const RECORD_TYPE = 0x72;

/** No byte of a document stands for more than this. */
export const MAX_WEIGHT_PER_BYTE = 1024;

/** Stops counting at `limit`. A damaged document gets the weight of what is whole. */
export function weightOfDocument(bytes: Uint8Array, richTypes: boolean, limit: number): number {
  const view = dataViewOf(bytes);
  const mapWeight = richTypes ? MAP : OBJECT;
  let [at, weight, records] = [0, 0, false];
  const readLength = (width: number): number => {
    if ((at += width) > bytes.length) return 0;
    if (width === 4) return view.getUint32(at - 4);
    return width === 2 ? view.getUint16(at - 2) : view.getUint8(at - 1);
  };
  const skip = (length: number): number => {
    const present = Math.max(0, Math.min(length, bytes.length - at));
    at += length;
    return present;
  };
  const binary = (length: number): number => {
    at += length;
    return VIEW;
  };
  const extension = (length: number): number => {
    const type = bytes[at++];
    records ||= type === RECORD_TYPE;
    return (type === ERROR_TYPE ? ERROR : EXTENSION) + skip(length);
  };
  /** A longer count than there are bytes is damage, which decoding reports. */
  const count = (width: number): number =>
    Math.max(0, Math.min(readLength(width), bytes.length - at));

  while (at < bytes.length && weight <= limit) {
    const token = bytes[at++] ?? 0;
    if (token < 0x80) weight += records && token >= 0x40 ? OBJECT : SLOT;
    else if (token < 0x90) weight += mapWeight + (token & 0xf) * ENTRY;
    else if (token < 0xa0) weight += ARRAY;
    else if (token < 0xc0) weight += STRING + skip(token & 0x1f);
    else if (token < 0xc4 || token >= 0xe0) weight += SLOT;
    else if (token < 0xc7) weight += binary(readLength(1 << (token - 0xc4)));
    else if (token < 0xca) weight += extension(readLength(1 << (token - 0xc7)));
    else if (token < 0xcc) weight += NUMBER + skip(4 << (token - 0xca));
    else if (token < 0xd4) weight += NUMBER + skip(1 << (token & 3));
    else if (token < 0xd9) weight += extension(1 << (token - 0xd4));
    else if (token < 0xdc) weight += STRING + skip(readLength(1 << (token - 0xd9)));
    else if (token < 0xde) weight += ARRAY + count(2 << (token - 0xdc)) * SLOT;
    else weight += mapWeight + count(2 << (token - 0xde)) * ENTRY;
  }
  return weight;
}
