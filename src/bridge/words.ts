import { dataViewOf } from "../base/bytes.js";

/** Little-endian words of 64 bits. */
export function packWords(...words: readonly (bigint | number)[]): Uint8Array {
  const view = new DataView(new ArrayBuffer(8 * words.length));
  words.forEach((word, index) => view.setBigUint64(8 * index, BigInt(word), true));
  return new Uint8Array(view.buffer);
}

export function wordAt(bytes: Uint8Array, offset: number): bigint {
  return dataViewOf(bytes).getBigUint64(offset, true);
}
