// The floor for private buffers between threads: two copies through a ring, with no framing, no
// event loop and no sleep.
import { allocate, createPayloads, inRotation } from "../payload.js";

const [HEADER_BYTES, RING_BYTES, MAX_STRIDE_BYTES] = [4096, 1024 * 1024, 256 * 1024];
/** A ring each way. */
export const MEMORY_BYTES = 2 * (HEADER_BYTES + RING_BYTES);
/** A cache line apart. */
const [WRITTEN, READ] = [0, 32];

/** `fill` is a plain memcpy, which `set` is not for shared memory. A loop beats both for a few bytes. */
function copy(target, at, source, start, length) {
  if (length <= 16) for (let i = 0; i < length; i++) target[at + i] = source[start + i];
  else Buffer.prototype.fill.call(target, source.subarray(start, start + length), at, at + length);
}

/** One side's use of a ring, for messages of this size, which is a power of two. */
function bareRing(memory, offset, size) {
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

/** A ping-pong awaits each send and each receive, as a program that uses any library does. */
export function ringLoop(role, { pattern, size }, memory) {
  const [out, back] = [0, MEMORY_BYTES / 2].map((offset) => bareRing(memory, offset, size));
  const [nextPayload, nextInto] = [createPayloads(size), inRotation(() => allocate(size))];
  const send = (ring) => () => ring.write(nextPayload());
  const receive = (ring) => () => ring.read(nextInto());
  const [first, second] =
    role === "leader" ? [send(out), receive(back)] : [receive(out), send(back)];
  return async (count, laps) => {
    // Lets the call that started this return first.
    await new Promise(setImmediate);
    if (pattern === "stream") for (let i = 0; i < count; i++) first();
    else
      for (let i = 0; i < count; i++) {
        await first();
        await second();
        laps?.mark();
      }
  };
}

export function lead(workload) {
  const memory = new SharedArrayBuffer(MEMORY_BYTES);
  return { contact: memory, player: { run: ringLoop("leader", workload, memory), close() {} } };
}

export function follow(workload, memory) {
  return { run: ringLoop("follower", workload, memory), close() {} };
}
