// The payload for a seed; the same as native/pattern.c. It does not repeat, so a fragment that
// lands at the wrong offset, or in the wrong message, is caught.

export function pattern(seed: number, length: number, start = 0): Uint8Array {
  const skipped = start % 4;
  const words = new Int32Array(Math.ceil((skipped + length) / 4));
  const first = (Math.floor(start / 4) + Math.imul(seed, 0x85ebca6b) + 1) | 0;
  for (let i = 0; i < words.length; i++) {
    const word = Math.imul(first + i, 0x9e3779b1);
    words[i] = word ^ (word >>> 15);
  }
  return new Uint8Array(words.buffer, skipped, length);
}

/** Bounds the memory that checking a huge message takes. */
const CHECK_BYTES = 1 << 22;

/** Throws at the first byte that is not the pattern's. */
export function checkPattern(bytes: Uint8Array, seed: number, start = 0): void {
  for (let at = 0; at < bytes.length; at += CHECK_BYTES) {
    const actual = bytes.subarray(at, at + CHECK_BYTES);
    const expected = pattern(seed, actual.length, start + at);
    if (Buffer.compare(actual, expected) !== 0) {
      throw new Error(`byte ${at + actual.findIndex((byte, i) => byte !== expected[i])} is wrong`);
    }
  }
}
