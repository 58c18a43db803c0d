import { UcxError } from "../../base/errors.js";
import { Reader } from "../../base/reader.js";

export const HOST_MEMORY = 0;

/**
 * A packed key holds no address and no secret, only the memory domains that registered the region.
 * Ours names none: that is the one form that every UCX version unpacks.
 */
export function packRkey(): Uint8Array {
  return new Uint8Array(9);
}

/** A key that names our first memory domain, which is tcp's. From 1.19 it fails the operation. */
export const TCP_RKEY: Uint8Array = Uint8Array.of(1, 0, 0, 0, 0, 0, 0, 0, HOST_MEMORY, 0);

const MEMORY_TYPE_OFFSET = 8;

/** Whether the key that `frame` ends in is to host memory. With no key, nothing says that it is. */
export function isToHostMemory(frame: Reader): boolean {
  if (frame.remaining <= MEMORY_TYPE_OFFSET) return false;
  frame.skip(MEMORY_TYPE_OFFSET);
  return frame.u8() === HOST_MEMORY;
}

/** Throws unless `bytes` is a well-formed key to host memory. */
export function checkRkey(bytes: Uint8Array): void {
  const key = new Reader(bytes);
  const domains = key.bigint();
  const memoryType = key.u8();
  for (let rest = domains; rest !== 0n; rest &= rest - 1n) key.skip(key.u8());
  if (memoryType !== HOST_MEMORY) {
    throw new UcxError(
      "UCS_ERR_UNSUPPORTED",
      `the key is to memory of type ${memoryType}; only host memory is supported`,
    );
  }
}
