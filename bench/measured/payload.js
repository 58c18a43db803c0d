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

export const SMALL_OBJECT = { id: 4711, job: "resize", sizes: [64, 128], urgent: false };
