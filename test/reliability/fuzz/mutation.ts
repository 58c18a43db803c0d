import type { Random } from "../../support/simulation/random.js";

/** One change to an input. Any numbers are valid, so a property test can shrink them freely. */
export interface Edit {
  readonly kind: number;
  readonly position: number;
  readonly value: number;
}

/** Where lengths, offsets and ids go wrong. */
const EDGES = [
  0n,
  1n,
  3n,
  0x7fn,
  0x80n,
  0xffn,
  0xffffn,
  1n << 22n,
  1n << 31n,
  (1n << 32n) - 1n,
  1n << 32n,
  1n << 53n,
  1n << 63n,
  (1n << 64n) - 1n,
];

type Change = (bytes: Buffer, at: number, value: number) => Buffer;

function overwrite(width: number): Change {
  return (bytes, at, value) => {
    const word = Buffer.allocUnsafe(8);
    word.writeBigUInt64LE(EDGES[value % EDGES.length]);
    word.copy(bytes, at, 0, width);
    return bytes;
  };
}

function changeByte(change: (byte: number, value: number) => number): Change {
  return (bytes, at, value) => bytes.fill(change(bytes[at], value) & 0xff, at, at + 1);
}

const CHANGES: readonly Change[] = [
  changeByte((byte, value) => byte ^ (1 << (value % 8))),
  changeByte((byte, value) => byte + (value % 9) - 4),
  changeByte((_, value) => value),
  overwrite(1),
  overwrite(4),
  overwrite(8),
  (bytes, at) => bytes.subarray(0, at),
  (bytes, at, value) =>
    Buffer.concat([bytes.subarray(0, at), bytes.subarray(at + 1 + (value % 8))]),
  (bytes, at, value) => Buffer.concat([bytes.subarray(0, at), bytes.subarray(value % (at + 1))]),
];

export function mutate(sample: Uint8Array, edits: readonly Edit[]): Uint8Array {
  let bytes: Buffer = Buffer.from(sample);
  for (const { kind, position, value } of edits) {
    if (bytes.length > 0)
      bytes = CHANGES[kind % CHANGES.length](bytes, position % bytes.length, value);
  }
  return bytes;
}

export function randomEdits(random: Random): Edit[] {
  return Array.from({ length: random.magnitude(5) }, () => ({
    kind: random.u32(),
    position: random.u32(),
    value: random.u32(),
  }));
}
