import { toBytes, type Bytes } from "../base/bytes.js";
import { optionCheck } from "../base/options.js";
import { decodeCopy, decodeMessage } from "../protocols/objects/decode.js";
import { encodeAlone, encodeMessage } from "../protocols/objects/encode.js";
import type { Peer } from "../protocols/peer/peer.js";

/** How a value is encoded. Sender and receiver must agree. */
export interface ObjectOptions {
  /**
   * Keeps `Map`, `Set`, `bigint`, `undefined`, typed arrays, errors and regular expressions, in a
   * form that only ucxjs peers read. Default: false, which is plain MessagePack.
   */
  readonly richTypes?: boolean | undefined;
}

const checkEncode = optionCheck<ObjectOptions>("encodeObject", { richTypes: "flag" });
const checkDecode = optionCheck<ObjectOptions>("decodeObject", { richTypes: "flag" });

/**
 * The message of `tagSendObject`.
 * @internal
 */
export function encodeFor(
  _to: Peer,
  value: unknown,
  options: ObjectOptions | undefined,
): Uint8Array {
  return encodeMessage(value, options?.richTypes === true);
}

/**
 * The value of `tagRecvObject`. `from` is undefined for a native sender that has not said who it is.
 * @internal
 */
export function decodeFrom(
  _from: Peer | undefined,
  message: Uint8Array,
  options: ObjectOptions | undefined,
  maxBytes: number,
): unknown {
  return decodeMessage(message, options?.richTypes === true, maxBytes);
}

/** The bytes that `tagSendObject` would send, for an active message or a stream. */
export function encodeObject(value: unknown, options?: ObjectOptions): Uint8Array {
  checkEncode(options);
  return encodeAlone(value, options?.richTypes === true);
}

/**
 * The value that `tagRecvObject` would give for these bytes. Nothing checks it against `T`. If they
 * are 8 MiB or more, its arrays may be views of them.
 */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters
export function decodeObject<T = unknown>(bytes: Bytes, options?: ObjectOptions): T {
  checkDecode(options);
  return decodeCopy(toBytes(bytes, "bytes"), options?.richTypes === true) as T;
}
