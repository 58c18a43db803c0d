// A buffer of over 64 bytes takes V8 a microsecond to make, and a call has four documents. So a short
// document that no program has seen is kept for the next of exactly its length, which overwrites all of it.

import { allocateUnfilled } from "../../base/bytes.js";

const MAX_SPARE_BYTES = 1024;

/** By length. */
const spares = new Array<Uint8Array | undefined>(MAX_SPARE_BYTES + 1).fill(undefined);

/** The caller writes every byte. */
export function newDocument(length: number): Uint8Array {
  const spare = length <= MAX_SPARE_BYTES ? spares[length] : undefined;
  if (spare === undefined) return allocateUnfilled(length);
  spares[length] = undefined;
  return spare;
}

/** Nothing may read or keep the document after this. */
export function recycleDocument(document: Uint8Array): void {
  const { length } = document;
  if (length > 0 && length <= MAX_SPARE_BYTES) spares[length] = document;
}
