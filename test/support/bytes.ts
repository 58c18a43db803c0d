import { expect } from "vitest";

export const KIB = 1024;
export const MIB = 1024 * KIB;

/** Bytes that differ by seed and by position, with a period that no frame size shares. */
export function pattern(length, seed = 1) {
  const period = new Uint8Array(Math.min(length, 4099));
  for (let at = 0; at < period.length; at++) period[at] = at * 31 + (at >> 8) + seed * 97;
  const bytes = new Uint8Array(length);
  for (let at = 0; at < length; at += period.length) bytes.set(period.subarray(0, length - at), at);
  return bytes;
}

export function shared(bytes, offset = 0) {
  const view = new Uint8Array(new SharedArrayBuffer(bytes.length + offset), offset);
  view.set(bytes);
  return view;
}

/** Far quicker than `toEqual` on megabytes. */
export function expectBytes(actual, expected) {
  expect(actual.length).toBe(expected.length);
  if (Buffer.compare(actual, expected) === 0) return;
  expect(
    actual.findIndex((byte, index) => byte !== expected[index]),
    "first wrong byte",
  ).toBe(-1);
}

export const text = (value) => new TextEncoder().encode(value);
export const textOf = (bytes) => new TextDecoder().decode(bytes);
