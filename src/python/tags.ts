import { createHash } from "node:crypto";
import { invalid } from "../base/errors.js";
import { signedArgument } from "../bridge/arguments.js";
import type { AbortOptions, Tag } from "../index.js";

/** Which messages a call is about. */
export interface PythonTagOptions extends AbortOptions {
  /** Python's `tag`. Only an integer will do: the hash of a string differs between processes. */
  readonly tag?: Tag | undefined;
  /** Python's `force_tag`: puts `tag` on the wire as it is. */
  readonly forceTag?: boolean | undefined;
}

const HASH_MODULUS = 2n ** 61n - 1n;

/** What both libraries compute from a tuple of integers: 64 bits of the SHA-1 of its `repr`. */
export function hashTuple(...items: readonly bigint[]): bigint {
  const text = `(${items.join(", ")}${items.length === 1 ? "," : ""})`;
  return createHash("sha1").update(text).digest().readBigUInt64BE();
}

/** Python's `hash` of an integer. */
function hashInteger(value: bigint): bigint {
  const rest = value % HASH_MODULUS;
  return rest === -1n ? -2n : rest;
}

/** The tag on the wire, for a receiver that has announced `messageTag`. */
export function wireTag(messageTag: bigint, options: PythonTagOptions | undefined): bigint {
  if (options?.tag === undefined) {
    if (options?.forceTag) throw invalid("forceTag needs a tag");
    return messageTag;
  }
  const tag = signedArgument(options.tag, "tag");
  if (!options.forceTag) return hashTuple(messageTag, hashInteger(tag));
  if (tag !== BigInt.asUintN(64, tag)) throw invalid("a forced tag must be from 0 to 2^64 - 1");
  return tag;
}
