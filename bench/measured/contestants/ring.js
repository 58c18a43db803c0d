// The floor for private buffers between threads: two copies through a ring, with no framing, no
// event loop and no sleep.
import { allocate, createPayloads, inRotation } from "../payload.js";

const [RING_BYTES, STRIDE_BYTES] = [1024 * 1024, 256 * 1024];
const SLOTS = RING_BYTES / STRIDE_BYTES;
/** A cache line apart. */
const [WRITTEN, READ] = [0, 32];

/** `fill` is a plain memcpy, which `set` is not for shared memory. */
const copy = (target, source) => Buffer.prototype.fill.call(target, source);

function player({ counters, ring }, own, mayGo, nextBuffer, move) {
  const slots = Array.from(
    { length: SLOTS },
    (_, i) => new Uint8Array(ring, i * STRIDE_BYTES, STRIDE_BYTES),
  );
  let position = 0;
  return {
    async run(count) {
      // Lets the call that started this return first.
      await new Promise(setImmediate);
      for (let i = 0; i < count; i++)
        for (let at = 0, buffer = nextBuffer(); at < buffer.length; at += STRIDE_BYTES) {
          while (!mayGo(position, counters));
          move(slots[position % SLOTS], buffer.subarray(at, at + STRIDE_BYTES));
          Atomics.store(counters, own, ++position);
        }
    },
    close() {},
  };
}

export function lead({ size }) {
  const shared = {
    counters: new Int32Array(new SharedArrayBuffer(256)),
    ring: new SharedArrayBuffer(RING_BYTES),
  };
  const hasRoom = (position, counters) => position - Atomics.load(counters, READ) < SLOTS;
  return { contact: shared, player: player(shared, WRITTEN, hasRoom, createPayloads(size), copy) };
}

export function follow({ size }, shared) {
  const hasData = (position, counters) => Atomics.load(counters, WRITTEN) > position;
  return player(
    shared,
    READ,
    hasData,
    inRotation(() => allocate(size)),
    (slot, part) => copy(part, slot),
  );
}
