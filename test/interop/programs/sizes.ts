import { expectBytes, KIB, MIB } from "../../support/bytes.js";
import { pattern } from "../peer/pattern.js";

/** Around Python's rendezvous threshold and UCX's frame of 8 KiB, and around ucxjs's own threshold. */
export const SIZES = [
  0,
  1,
  100,
  8183,
  8184,
  8191,
  8192,
  8193,
  64 * KIB,
  256 * KIB,
  MIB + 1,
  16 * MIB,
];

/** The same as `check` in console.py. */
export function check(data: Uint8Array, seed: number, length: number): void {
  expectBytes(data, pattern(seed, length));
}
