// What the messages of a call hold.

import { EMPTY, unshared } from "../base/bytes.js";
import { malformed, UcxError } from "../base/errors.js";
import { OBJECT_WEIGHT } from "../protocols/peer/backlog.js";
import { decodeParcel, type Decoded } from "../protocols/objects/decode.js";
import { encodeParcel } from "../protocols/objects/encode.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";

export const NO_ARRAYS: readonly Uint8Array[] = [];
export const NOTHING: Parcel = { document: EMPTY, arrays: NO_ARRAYS, length: 0 };

/** A value of this size is decoded however short of memory the worker is. */
const SMALL_VALUE_BYTES = 64 * 1024;

/** Which parts of a call are streams. */
export const Streams = { Argument: 1, Results: 2 } as const;

export type Request = readonly [
  method: string,
  streams: number,
  argument: unknown,
  metadata?: Record<string, string>,
];

/** What a message takes of a window. */
export function weightOf(length: number): number {
  return length + OBJECT_WEIGHT;
}

/** The same, in memory of its own: one that waits would keep a whole slab alive. */
export function forKeeping({ document, arrays, length }: Parcel): Parcel {
  return { document: unshared(document), arrays, length };
}

export function isAsyncIterable(value: unknown): value is AsyncIterable<unknown> {
  return (
    typeof (value as Partial<AsyncIterable<unknown>> | null | undefined)?.[Symbol.asyncIterator] ===
    "function"
  );
}

/** Why the peer would not take it, if it would not. */
export function oversize({ name, profile }: Peer, { length }: Parcel): UcxError | undefined {
  const { maxMessageBytes } = profile.limits;
  if (length <= maxMessageBytes) return undefined;
  const message = `${name}: a value of ${length} bytes is over the peer's limits.maxMessageBytes (${maxMessageBytes})`;
  return new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
}

export function packFor(peer: Peer, value: unknown, withStacks: boolean): Parcel {
  const parcel = encodeParcel(value, withStacks);
  const error = oversize(peer, parcel);
  if (error) throw error;
  return parcel;
}

/** A few bytes can stand for a large value, which has to fit beside those that the worker has. */
export function unpack({ host }: Peer, parcel: Parcel): Decoded {
  const room = Math.min(host.settings.limits.maxWorkerBytes, Math.floor(host.memory.headroom));
  return decodeParcel(parcel, Math.max(room, SMALL_VALUE_BYTES));
}

export function isMetadata(value: unknown): value is Record<string, string> {
  const plain = Object.prototype.toString.call(value) === "[object Object]";
  return plain && Object.values(value as object).every((each) => typeof each === "string");
}

export function asRequest(value: unknown): Request {
  if (!Array.isArray(value) || typeof value[0] !== "string" || typeof value[1] !== "number")
    throw malformed("a call does not name its method");
  if (value.length > 3 && !isMetadata(value[3]))
    throw malformed("the metadata of a call is not a record of strings");
  return value as unknown as Request;
}
