// What the messages of a call hold.

import { EMPTY, isShared, kindOf } from "../base/bytes.js";
import { invalid, malformed, UcxError, withContext } from "../base/errors.js";
import { show } from "../base/text.js";
import {
  decodeDocument,
  decodeParcel,
  NO_ROOM,
  type Decoded,
} from "../protocols/objects/decode.js";
import { encodeParcel } from "../protocols/objects/encode.js";
import { RICH_MARKER, type Parcel } from "../protocols/objects/msgpackr.js";
import { Preparation } from "../protocols/objects/prepare.js";
import { ONLY_FOR_THREADS } from "../protocols/objects/refusals.js";
import { transfer, withSnapshot } from "../protocols/objects/transfers.js";
import type { Peer } from "../protocols/peer/peer.js";
import { Outbound } from "./outbound.js";

export const NO_ARRAYS: readonly Uint8Array[] = [];
export const NOTHING = new Outbound({ document: EMPTY, arrays: NO_ARRAYS, length: 0 });

/** A value of this size is decoded however short of memory the worker is. */
const SMALL_VALUE_BYTES = 64 * 1024;

const [STR8_TOKEN, FIXSTR_MASK] = [0xd9, 0x1f];

/** Which parts of a call are streams. */
export const Streams = { Argument: 1, Results: 2 } as const;

export type RequestFields = [
  method: string,
  streams: number,
  argument: unknown,
  metadata?: Record<string, string>,
];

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

function isNearby(peer: Peer | undefined): boolean {
  const transport = peer?.laneChoice?.pipe.transport;
  return transport === "shm" || transport === "ipc" || transport === "self";
}

function isThread(peer: Peer | undefined): boolean {
  return peer?.lane?.pipe.sideChannel !== undefined;
}

/** The buffers among a parcel's given memory that were transferred. */
export function transferredIn({ given = NO_ARRAYS }: Parcel): ArrayBuffer[] {
  return given.flatMap((view) => (isShared(view) ? [] : (view.buffer as ArrayBuffer)));
}

/** The form of a request that this peer is to get, or why it cannot get any. */
export function formFor(peer: Peer, request: Outbound): Outbound | UcxError {
  const giving = request.forThread ?? request;
  if (giving.given === undefined) return oversize(peer, request) ?? request;
  if (transferredIn(giving).some(({ byteLength }) => byteLength === 0)) {
    const message =
      "its buffers were transferred to a server that then turned it away, and it did not run";
    return new UcxError("UCS_ERR_CANCELED", message);
  }
  if (isThread(peer)) return oversize(peer, giving) ?? giving;
  if (giving === request) return invalid(`its argument has ${ONLY_FOR_THREADS}`);
  return oversize(peer, request) ?? request;
}

/** An error's fields and stack can hold secrets, so by default they stay in this process. */
export function sendsWholeErrors({ laneChoice }: Peer, sendStacks: boolean | undefined): boolean {
  return (
    sendStacks ?? (laneChoice?.pipe.transport === "self" || laneChoice?.pipe.transport === "shm")
  );
}

/** To be sent at once. */
export function packFor(peer: Peer, value: unknown, wholeErrors: boolean): Outbound {
  const toThread = isThread(peer);
  const rules = { inCall: true, briefErrors: !wholeErrors, nearby: isNearby(peer), toThread };
  const preparation = new Preparation(rules);
  const prepared = preparation.copy(value);
  const parcel = encodeParcel(prepared, preparation, toThread && preparation.givesMemory);
  const error = oversize(peer, parcel);
  if (error !== undefined) throw error;
  return new Outbound(parcel);
}

export function unpack({ host }: Peer, parcel: Parcel): Decoded {
  return decodeParcel(parcel, host.memory.limit);
}

/** A few bytes can stand for a large value. Gives undefined if that has to wait until the worker has less. */
export function unpackIfRoom({ host: { memory } }: Peer, parcel: Parcel): Decoded | undefined {
  const room = Math.max(memory.roomToDecode, SMALL_VALUE_BYTES);
  const decoded = decodeParcel(parcel, Math.max(memory.limit, SMALL_VALUE_BYTES), room);
  return decoded.value === NO_ROOM ? undefined : decoded;
}

/** Decodes, and puts the peer's name in any error. */
export function namingPeer<T>(
  decode: (peer: Peer, parcel: Parcel) => T,
  peer: Peer,
  parcel: Parcel,
): T {
  try {
    return decode(peer, parcel);
  } catch (error) {
    throw withContext(peer.name, error);
  }
}

function isRecord(value: unknown): value is object {
  return kindOf(value) === "[object Object]";
}

function isMetadata(value: unknown): value is Record<string, string> {
  return isRecord(value) && Object.values(value).every((each) => typeof each === "string");
}

/** A copy, so that what is sent is what was checked. */
export function metadataArgument(given: unknown): Record<string, string> | undefined {
  if (given === undefined) return undefined;
  if (!isRecord(given)) throw invalid(`metadata must be a plain object, not ${show(given)}`);
  const metadata: Record<string, unknown> = { ...given };
  for (const [key, value] of Object.entries(metadata))
    if (typeof value !== "string")
      throw invalid(`metadata[${show(key)}] must be a string, not ${show(value)}`);
  return metadata as Record<string, string>;
}

/** A call's argument as it is now. The rest of the request may be known only later. */
export class Argument {
  private readonly preparation: Preparation;
  private readonly copy: unknown;
  private readonly isSurelyForThread: boolean;
  readonly source: AsyncIterable<unknown> | undefined;

  /** Unless it is `forLater`, it has to be sent at once. */
  constructor(
    value: unknown,
    private readonly forLater: boolean,
    /** The peer that it is likely to go to. */
    likely: Peer | undefined,
    /** Whether it may go to another. */
    private readonly resendable: boolean,
  ) {
    this.source = isAsyncIterable(value) ? value : undefined;
    const toThread = goesToThread(likely, resendable);
    this.isSurelyForThread = toThread === true && !resendable;
    const rules = { inCall: true, copiesBytes: forLater, nearby: isNearby(likely), toThread };
    this.preparation = new Preparation(rules, 1);
    this.copy = this.source ? null : this.preparation.copy(value);
  }

  toRequest(method: string, results: boolean, metadata: unknown): Outbound {
    if (typeof method !== "string") throw invalid(`method must be a string, not ${show(method)}`);
    const { preparation } = this;
    const streams = (this.source ? Streams.Argument : 0) | (results ? Streams.Results : 0);
    const request = [preparation.copy(method), streams, this.copy];
    if (metadata !== undefined) request.push(preparation.copy(metadataArgument(metadata)));
    if (!preparation.givesMemory) return this.encode(request, false);
    // A thread is given the memory itself. Any other peer gets copies, and the peer may not be known yet.
    const giving = this.encode(request, true);
    if (this.isSurelyForThread || preparation.needsThread) return giving;
    return this.encode(request, false, giving);
  }

  private encode(request: unknown, forThread: boolean, other?: Outbound): Outbound {
    const parcel = encodeParcel(request, this.preparation, forThread);
    return new Outbound(parcel, this.resendable, this.forLater, other);
  }
}

/** Whether a value goes to another thread, if that is known. With `mayChange`, its peer may be another. */
function goesToThread(peer: Peer | undefined, mayChange: boolean): boolean | undefined {
  return isThread(peer) || (peer?.lane !== undefined && !mayChange ? false : undefined);
}

/** The value as it would arrive. What it has transferred can be transferred on. */
export function copyOfValue(
  value: unknown,
  to: Peer | undefined,
  { mayChange = false, briefErrors = false },
): unknown {
  if (typeof value !== "object" || value === null) return value;
  const toThread = goesToThread(to, mayChange);
  const rules = { inCall: true, copiesBytes: true, nearby: true, toThread, briefErrors };
  const preparation = new Preparation(rules);
  const parcel = encodeParcel(preparation.copy(value), preparation, true);
  const given = parcel.given?.map((view) =>
    !toThread && isShared(view) ? withSnapshot(view) : view,
  );
  const copy = decodeParcel({ ...parcel, given }, Infinity).value;
  const buffers = transferredIn(parcel);
  return buffers.length > 0 ? transfer(copy as object, buffers) : copy;
}

/** The method of a request that is not decoded: the string that its MessagePack array begins with. */
export function peekMethod({ document }: Parcel): string | undefined {
  const at = document[0] === RICH_MARKER ? 2 : 1;
  const token = document[at] ?? 0;
  const length = token === STR8_TOKEN ? 1 + (document[at + 1] ?? 0) : token & FIXSTR_MASK;
  try {
    const method = decodeDocument(document.slice(at, at + 1 + length), "objects", Infinity);
    return typeof method === "string" ? method : undefined;
  } catch {
    return undefined;
  }
}

export function asRequest(value: unknown): RequestFields {
  if (!Array.isArray(value) || typeof value[0] !== "string" || typeof value[1] !== "number")
    throw malformed("a call does not name its method");
  if (value.length > 3 && !isMetadata(value[3]))
    throw malformed("the metadata of a call is not a record of strings");
  return value as RequestFields;
}
