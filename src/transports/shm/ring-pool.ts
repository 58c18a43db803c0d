import { HEADER_BYTES, isRingFree, resetRing } from "../ring/ring.js";

const MAX_REMEMBERED = 256;

/**
 * The rings of this thread's closed lanes. Shared memory puts no pressure on the collector, which
 * would let thousands pile up, so they are used again. Those that are not are the collector's.
 */
const closedRings: WeakRef<Uint8Array>[] = [];

export function takeRing(capacity: number): Uint8Array {
  for (let index = closedRings.length - 1; index >= 0; index--) {
    const memory = closedRings[index]?.deref();
    if (memory && !isRingFree(memory, capacity)) continue;
    closedRings.splice(index, 1);
    if (memory) return resetRing(memory);
  }
  return resetRing(new Uint8Array(new SharedArrayBuffer(HEADER_BYTES + capacity)));
}

/** For the side that took it. The other side may still be using it. */
export function returnRing(memory: Uint8Array): void {
  if (closedRings.push(new WeakRef(memory)) > MAX_REMEMBERED) closedRings.shift();
}
