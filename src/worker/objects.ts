import { copyOf, defaultWorkerBytes, isShared, toBytes, type Bytes } from "../base/bytes.js";
import { optionCheck } from "../base/options.js";
import { decodeDocument } from "../protocols/objects/decode.js";
import { encodeDocument } from "../protocols/objects/encode.js";
import type { Peer } from "../protocols/peer/peer.js";

/** Chooses a value's format. Between ucxjs peers, a value arrives as it was sent without it. */
export interface ObjectOptions {
  /**
   * To a sender, `false` means plain MessagePack whatever the value, which is the default towards a
   * native peer, and `true` the rich format even for plain data. To a receiver, `true` means that the
   * maps of a native peer's document, or of one that ucxjs 0.2.0 wrote, become `Map`s.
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
  to: Peer,
  value: unknown,
  options: ObjectOptions | undefined,
): Uint8Array {
  return encodeDocument(value, options?.richTypes ?? (to.isUcxjs ? undefined : false));
}

/**
 * The value of `tagRecvObject`. `from` is undefined for a native sender that has not said who it is.
 * @internal
 */
export function decodeFrom(
  from: Peer | undefined,
  message: Uint8Array,
  richTypes: boolean | undefined,
  maxBytes: number,
): unknown {
  const maps = richTypes ? (from?.isUcxjs ? "either" : "maps") : "objects";
  return decodeDocument(message, maps, maxBytes);
}

/** The bytes that `tagSendObject` would send to a ucxjs peer, for an active message, a stream or a file. */
export function encodeObject(value: unknown, options?: ObjectOptions): Uint8Array {
  checkEncode(options);
  return encodeDocument(value, options?.richTypes);
}

/** The value of one document, which holds nothing of `bytes`. Nothing checks it against `T`. */
// eslint-disable-next-line @typescript-eslint/no-unnecessary-type-parameters
export function decodeObject<T = unknown>(bytes: Bytes, options?: ObjectOptions): T {
  checkDecode(options);
  const given = toBytes(bytes, "bytes");
  // A `TextDecoder` may refuse shared memory, and another thread could change it after inspection.
  const document = isShared(given) ? copyOf(given, 0, given.length) : given;
  return decodeFrom(undefined, document, options?.richTypes, defaultWorkerBytes()) as T;
}
