import type { Data } from "../../../src/public.js";
import { Random } from "../../support/simulation/random.js";

/** Every message is a piece of this, so making and checking one costs only a copy and a compare. */
const POOL = new Uint8Array(512 * 1024);
new Random(0).fill(POOL);

const SCRIBBLE = 0xee;

export function someContent(random: Random, length: number): Uint8Array {
  const start = random.between(0, POOL.length - length);
  return POOL.subarray(start, start + length);
}

export function same(a: Uint8Array, b: Uint8Array): boolean {
  return Buffer.compare(a, b) === 0;
}

export function startsWith(bytes: Uint8Array, prefix: Uint8Array): boolean {
  return same(bytes.subarray(0, prefix.length), prefix);
}

/** Takes memory back from ucxjs. A later read shows as wrong content, and a write in `isScribbled`. */
export function scribble(bytes: Uint8Array): void {
  bytes.fill(SCRIBBLE);
}

export function isScribbled(bytes: Uint8Array): boolean {
  return (
    bytes.length === 0 || (bytes[0] === SCRIBBLE && same(bytes.subarray(1), bytes.subarray(0, -1)))
  );
}

/** Memory that a caller lends to one operation, whole or as a list. */
export class CallerBuffer {
  readonly bytes: Uint8Array;
  readonly data: Data;

  constructor(random: Random, length: number, shared: boolean) {
    this.bytes = shared
      ? new Uint8Array(new SharedArrayBuffer(length))
      : Buffer.allocUnsafe(length);
    this.data = this.bytes;
    if (!random.chance(0.2)) return;
    const cut = random.between(0, length);
    this.data = [
      this.bytes.subarray(0, cut),
      this.bytes.subarray(cut, cut),
      this.bytes.subarray(cut),
    ];
  }

  reclaim(): void {
    scribble(this.bytes);
  }

  get untouched(): boolean {
    return isScribbled(this.bytes);
  }
}
