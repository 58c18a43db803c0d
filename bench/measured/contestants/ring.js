// The floor for private buffers between threads: two copies through a ring, with no framing, no
// event loop and no sleep.
import { allocate, createPayload } from "../payload.js";

const [HEADER_BYTES, RING_BYTES, MAX_STRIDE_BYTES] = [4096, 1024 * 1024, 256 * 1024];
export const RING_MEMORY_BYTES = HEADER_BYTES + RING_BYTES;
/** A cache line apart. */
const [WRITTEN, READ] = [0, 32];

/** `fill` is a plain memcpy, which `set` is not for shared memory. A loop beats both for a few bytes. */
function copy(target, at, source, start, length) {
  if (length <= 16) for (let i = 0; i < length; i++) target[at + i] = source[start + i];
  else Buffer.prototype.fill.call(target, source.subarray(start, start + length), at, at + length);
}

/** One side's use of a ring, for messages of this size, which is a power of two. */
export function bareRing(memory, offset, size) {
  const counters = new Int32Array(memory, offset, HEADER_BYTES / 4);
  const bytes = new Uint8Array(memory, offset + HEADER_BYTES, RING_BYTES);
  const stride = Math.min(size, MAX_STRIDE_BYTES);
  let [own, other] = [0, 0];
  return {
    write(buffer) {
      for (let at = 0; at < size; at += stride) {
        while (((own - other) | 0) === RING_BYTES) other = Atomics.load(counters, READ);
        copy(bytes, own & (RING_BYTES - 1), buffer, at, stride);
        Atomics.store(counters, WRITTEN, (own = (own + stride) | 0));
      }
    },
    read(buffer) {
      for (let at = 0; at < size; at += stride) {
        while (own === other) other = Atomics.load(counters, WRITTEN);
        copy(buffer, at, bytes, own & (RING_BYTES - 1), stride);
        Atomics.store(counters, READ, (own = (own + stride) | 0));
      }
    },
  };
}

export async function repeat(step, count, laps) {
  // Lets the call that started this return first.
  await new Promise(setImmediate);
  for (let i = 0; i < count; i++) {
    step();
    laps?.mark();
  }
}

const player = (step) => ({ run: (count) => repeat(step, count), close() {} });

export function lead({ size }) {
  const memory = new SharedArrayBuffer(RING_MEMORY_BYTES);
  const [ring, payload] = [bareRing(memory, 0, size), createPayload(size)];
  return { contact: memory, player: player(() => ring.write(payload)) };
}

export function follow({ size }, memory) {
  const [ring, into] = [bareRing(memory, 0, size), allocate(size, 0)];
  return player(() => ring.read(into));
}
