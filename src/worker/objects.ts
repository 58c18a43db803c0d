import { toBytes, type Bytes } from "../base/bytes.js";
import { decodeCopy } from "../protocols/objects/decode.js";
import { encodeAlone } from "../protocols/objects/encode.js";
import type { ObjectOptions } from "./arguments.js";

/** The bytes that `tagSendObject` would send, for an active message or a stream. */
export function encodeObject(value: unknown, options?: ObjectOptions): Uint8Array {
  return encodeAlone(value, options?.richTypes === true);
}

/**
 * The value that `tagRecvObject` would give for these bytes. Nothing checks it against `T`. If they
 * are 8 MiB or more, its arrays may be views of them.
 */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters
export function decodeObject<T = unknown>(bytes: Bytes, options?: ObjectOptions): T {
  return decodeCopy(toBytes(bytes, "bytes"), options?.richTypes === true) as T;
}
