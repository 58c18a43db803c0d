/** A buffer of its own that starts `offset` bytes past an aligned address. */
export function allocate(size, offset = 0, Memory = ArrayBuffer) {
  return Buffer.from(new Memory(offset + size), offset, size);
}

/** The bytes that every contestant sends. None is zero, so no page is left untouched. */
export function createPayload(size, offset = 0) {
  const payload = allocate(size, offset);
  for (let i = 0; i < size; i++) payload[i] = 1 + (i % 251);
  return payload;
}

/** A program has more buffers than one, so its bytes are not always in the nearest cache. */
const ROTATION = 4;

/** Gives a function that gives each of a few buffers from `create` in turn. */
export function inRotation(create) {
  const buffers = Array.from({ length: ROTATION }, create);
  let turn = 0;
  return () => buffers[turn++ % ROTATION];
}

export const createPayloads = (size, offset = 0) => inRotation(() => createPayload(size, offset));

export const SMALL_OBJECT = { id: 4711, job: "resize", sizes: [64, 128], urgent: false };
