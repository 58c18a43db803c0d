// The messages of several parts, and ucx-py's goodbye.
import { dataViewOf } from "../base/bytes.js";
import { malformed } from "../base/errors.js";
import { packWords, wordAt } from "../bridge/words.js";
import { UcxError, type Limits } from "../index.js";

export type FramingLimits = Pick<Limits, "maxMessageBytes" | "maxUnexpectedMessages">;
type Next = () => Promise<Uint8Array>;

/** A kind of message whose first part is a header. */
export interface Framing<T> {
  /** Python's call that sends it. */
  readonly name: string;
  readonly headerBytes: number;
  /** `next` gives each further part. Nothing is allocated for a length that a header states. */
  read(header: Uint8Array, next: Next, limits: FramingLimits): Promise<T>;
}

/** Where the fields of a `send_multi` header start. The gap says which parts came from a GPU. */
const MULTI = { more: 0, count: 1, lengths: 409, end: 1209 };
const PARTS_PER_HEADER = 100;
const GOODBYE_OPCODE = 1n;
const GOODBYE_BYTES = 16;

export const OBJ_FRAMING: Framing<Uint8Array> = {
  name: "send_obj",
  headerBytes: 8,
  async read(header, next, limits) {
    const length = wordAt(header, 0);
    checkTotal(length, limits);
    return checkPart(await next(), length);
  },
};

export const MULTI_FRAMING: Framing<Uint8Array[]> = {
  name: "send_multi",
  headerBytes: MULTI.end,
  async read(first, next, limits) {
    const lengths: bigint[] = [];
    for (let header = first; ; header = await next()) {
      lengths.push(...lengthsIn(header));
      if (lengths.length > limits.maxUnexpectedMessages) {
        throw new UcxError(
          "UCS_ERR_EXCEEDS_LIMIT",
          `a send_multi has more parts than limits.maxUnexpectedMessages (${limits.maxUnexpectedMessages})`,
        );
      }
      if (header[MULTI.more] === 0) break;
    }
    checkTotal(
      lengths.reduce((sum, length) => sum + length, 0n),
      limits,
    );
    const parts = [];
    for (const length of lengths) parts.push(checkPart(await next(), length));
    return parts;
  },
};

export function multiHeaders(lengths: readonly number[]): Uint8Array[] {
  const headers = [];
  for (let start = 0; start < lengths.length; start += PARTS_PER_HEADER) {
    const described = lengths.slice(start, start + PARTS_PER_HEADER);
    const header = new Uint8Array(MULTI.end);
    header[MULTI.more] = Number(start + PARTS_PER_HEADER < lengths.length);
    header.set(packWords(described.length), MULTI.count);
    header.set(packWords(...described), MULTI.lengths);
    headers.push(header);
  }
  return headers;
}

/** ucx-py closes its end once it has received so many messages. */
export function encodeGoodbye(messagesSent: number): Uint8Array {
  return packWords(GOODBYE_OPCODE, messagesSent);
}

export function isGoodbye(bytes: Uint8Array): boolean {
  return bytes.length === GOODBYE_BYTES && wordAt(bytes, 0) === GOODBYE_OPCODE;
}

function lengthsIn(header: Uint8Array): bigint[] {
  if (header.length !== MULTI.end)
    throw malformed(`a send_multi header has ${header.length} bytes instead of ${MULTI.end}`);
  const view = dataViewOf(header);
  const [more, count] = [view.getUint8(MULTI.more), wordAt(header, MULTI.count)];
  // Only a full header has a successor, so that a peer cannot send them for ever.
  if (more > 1 || count > PARTS_PER_HEADER || (more === 1 && count < PARTS_PER_HEADER))
    throw malformed(`a send_multi header has ${count} parts, and ${more} as its flag for more`);
  return Array.from({ length: Number(count) }, (_, index) =>
    wordAt(header, MULTI.lengths + 8 * index),
  );
}

function checkTotal(length: bigint, { maxMessageBytes }: FramingLimits): void {
  if (length > Number.MAX_SAFE_INTEGER) throw malformed(`a header announces ${length} bytes`);
  if (length <= maxMessageBytes) return;
  throw new UcxError(
    "UCS_ERR_EXCEEDS_LIMIT",
    `a message of ${length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`,
    { length: Number(length) },
  );
}

function checkPart(part: Uint8Array, announced: bigint): Uint8Array {
  if (BigInt(part.length) === announced) return part;
  throw malformed(`a part has ${part.length} bytes, but its header announced ${announced}`);
}
