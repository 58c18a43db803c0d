/**
 * An unsigned 64-bit value: a number when that is exact, and a bigint only beyond. Each value has
 * one form, so `===` and Map keys work, and ordinary ids and tags cost no allocation.
 */
export type U64 = number | bigint;

export const TWO_POW_32 = 2 ** 32;
export const U64_MAX = 0xffff_ffff_ffff_ffffn;
const SAFE_MAX = BigInt(Number.MAX_SAFE_INTEGER);

export function toU64(value: bigint): U64 {
  return value <= SAFE_MAX ? Number(value) : value;
}

export function setU64(view: DataView, at: number, value: U64): void {
  if (typeof value === "number") {
    view.setUint32(at, value, true);
    view.setUint32(at + 4, value / 2 ** 32, true);
  } else view.setBigUint64(at, value, true);
}

export function addU64(base: U64, offset: number): U64 {
  if (typeof base === "number" && base + offset <= Number.MAX_SAFE_INTEGER) return base + offset;
  return toU64(BigInt(base) + BigInt(offset));
}

let lastValue: U64 = 0;
let lastBigInt = 0n;

/** Remembers its last answer, because a run of messages mostly shares one tag. */
export function toBigInt(value: U64): bigint {
  if (value !== lastValue) {
    lastValue = value;
    lastBigInt = BigInt(value);
  }
  return lastBigInt;
}
