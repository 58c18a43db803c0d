import { copy, dataViewOf, defaultWorkerBytes, isShared, copyOf } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { MAX_PREFIX_BYTES } from "../../base/prefixes.js";
import { escapeText } from "../../base/text.js";
import "./errors.js";
import { Inspection, notADocument, type MarkedString } from "./inspect.js";
import {
  addExtension,
  APART,
  BYTE_KINDS,
  createPackr,
  Format,
  formatOf,
  KnownDate,
  Type,
  type Packr,
  type Parcel,
} from "./msgpackr.js";

/** Deep enough for any real document, and shallow enough for code that recurses over the result. */
export const MAX_OBJECT_DEPTH = 512;
/** From here a second copy costs more than an array is worth that has its buffer to itself. */
const VIEW_BYTES = 8 * 1024 * 1024;
/** No view is made of such a document, so it may be on loan. */
const SHORT_BYTES = MAX_PREFIX_BYTES;
const MAX_KEPT_BYTES = 64 * 1024;
const MAX_REASON_LENGTH = 200;
const BYTE_ORDER_MARK = [0xef, 0xbb, 0xbf];
const STRING32_TOKEN = 0xdb;

type ViewClass = (new (buffer: ArrayBufferLike, offset?: number, length?: number) => object) & {
  readonly BYTES_PER_ELEMENT?: number;
};

/** Whether the document being read is ours to change. */
let owned = false;
/** The arrays that came with it, and that it has yet to name. */
let apart: Iterator<Uint8Array, undefined> | undefined;
/** The heap that the last value is estimated to take. */
let weight = 0;

function unsupported(what: string): UcxError {
  return new UcxError("UCS_ERR_UNSUPPORTED", `the object has ${what}`);
}

function unpackBytes(data: Uint8Array): object {
  const [number = -1] = data;
  const own = number >= APART ? apart?.next().value : undefined;
  const kind = BYTE_KINDS[own ? number - APART : number];
  if (kind === undefined) throw unsupported(`an array of the unknown kind ${String(data[0])}`);
  const { buffer } = data;
  const [start, length] = [data.byteOffset + 1, own?.length ?? data.length - 1];
  if (kind === "ArrayBuffer") return (own ?? copyOf(data, 1, data.length)).buffer;
  const View = (globalThis as unknown as Record<string, ViewClass>)[kind] as ViewClass;
  const { BYTES_PER_ELEMENT: size = 1 } = View;
  if (length % size !== 0) throw new Error(`a ${kind} has ${length} bytes`);
  if (own) return new View(own.buffer);
  const shift = start % size;
  if (length < VIEW_BYTES || (shift > 0 && !owned))
    return new View(copyOf(data, 1, data.length).buffer);
  // It moves down to its alignment over its own header, which has seven bytes and has been read.
  if (shift > 0) new Uint8Array(buffer).copyWithin(start - shift, start, start + length);
  return new View(buffer, start - shift, length / size);
}

/** msgpackr adds the nanoseconds as a fraction, which rounds a time before 1970 up. */
function unpackTimestamp(data: Uint8Array): Date {
  const view = dataViewOf(data);
  const { length } = data;
  if (length === 1 && data[0] === 0xff) return new KnownDate(NaN); // As msgpackr writes that.
  if (length === 4) return new KnownDate(view.getUint32(0) * 1000);
  if (length !== 8 && length !== 12) throw new Error(`a timestamp has ${length} bytes`);
  const nanoseconds = length === 8 ? view.getUint32(0) >>> 2 : view.getUint32(0);
  const seconds = length === 8 ? view.getBigUint64(0) & (2n ** 34n - 1n) : view.getBigInt64(4);
  if (nanoseconds >= 1e9) throw new Error(`a timestamp has ${nanoseconds} nanoseconds`);
  const date = new KnownDate(Number(seconds) * 1000 + Math.floor(nanoseconds / 1e6));
  if (Number.isNaN(date.getTime())) throw unsupported("a timestamp beyond the range of a Date");
  return date;
}

addExtension({ type: Type.Bytes, unpack: unpackBytes });
addExtension({ type: Type.Timestamp, unpack: unpackTimestamp });

/** Apart from the encoders, so that a peer's record definitions cannot affect what we send. */
const decoders: (Packr | undefined)[] = [undefined, undefined, undefined];

/** Without a list of records, msgpackr makes one for each document. Only the rich format can add to it. */
function createDecoder(format: Format): Packr {
  return createPackr(format, format === Format.Rich ? {} : { structures: [] });
}

function decode(bytes: Uint8Array, format: Format, maxBytes: number, ours: boolean): unknown {
  const { length } = bytes;
  const inspection = new Inspection(bytes, format);
  if ((weight = inspection.weigh(maxBytes)) > maxBytes) {
    const message = `the object in a message of ${length} bytes would take more memory than limits.maxWorkerBytes (${maxBytes})`;
    throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
  }
  const decoder = (decoders[format] ??= createDecoder(format));
  const { markedStrings } = inspection;
  decoder.copyBuffers = (length <= SHORT_BYTES || !ours) && length < VIEW_BYTES;
  owned = ours;
  try {
    // msgpackr reads a string past the length that it is told, up to the end of the array.
    const value = decoder.unpack(
      markedStrings.length > 0 ? markTwice(bytes, markedStrings) : viewOfAll(bytes),
    );
    if (length > MAX_OBJECT_DEPTH) checkDepth(value, MAX_OBJECT_DEPTH);
    return value;
  } catch (error) {
    throw explain(error, format);
  } finally {
    // msgpackr keeps its last document until it is given another.
    if (length > MAX_KEPT_BYTES) decoder.unpack(Uint8Array.of(0));
  }
}

/** msgpackr adds a field to the array that it is given. */
function viewOfAll({ buffer, byteOffset, length }: Uint8Array): Uint8Array {
  return new Uint8Array(buffer, byteOffset, length);
}

/** Gives each of these strings another mark, for the decoder to drop. */
function markTwice(bytes: Uint8Array, strings: readonly MarkedString[]): Uint8Array {
  const marked = new Uint8Array(bytes.length + strings.length * (5 + BYTE_ORDER_MARK.length));
  const view = dataViewOf(marked);
  let [from, to] = [0, 0];
  for (const { header, text, length } of strings) {
    copy(marked, to, bytes, from, header);
    marked[(to += header - from)] = STRING32_TOKEN;
    view.setUint32(to + 1, length + BYTE_ORDER_MARK.length);
    marked.set(BYTE_ORDER_MARK, to + 5);
    [from, to] = [text, to + 5 + BYTE_ORDER_MARK.length];
  }
  copy(marked, to, bytes, from, bytes.length);
  return marked.subarray(0, to + bytes.length - from);
}

function checkDepth(value: unknown, levelsLeft: number): void {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return;
  if (levelsLeft === 0)
    throw new Error(`it is nested too deeply (over ${MAX_OBJECT_DEPTH} levels)`);
  for (const child of childrenOf(value)) checkDepth(child, levelsLeft - 1);
}

function childrenOf(value: object): Iterable<unknown> {
  if (Array.isArray(value) || value instanceof Set) return value as Iterable<unknown>;
  if (value instanceof Map) return [...value.keys(), ...value.values()] as unknown[];
  const fields = value as Record<string, unknown>;
  if (value instanceof Error) return Object.getOwnPropertyNames(value).map((key) => fields[key]);
  return Object.values(fields);
}

/** With no `cause`: its message can quote the peer, unescaped. */
function explain(error: unknown, format: Format): UcxError {
  if (error instanceof UcxError) return error;
  const { message } = error as Error;
  if (message.includes("call stack")) return notADocument("it is nested too deeply");
  if (format === Format.Plain && message.startsWith("Invalid property type"))
    return unsupported(
      "a map with a key that is no string, number, boolean or nil; with richTypes a map is a Map, which takes any key",
    );
  return notADocument(escapeText(message.slice(0, MAX_REASON_LENGTH)));
}

/** The value of a received message. It may change `bytes`, and hold views of them. */
export function decodeMessage(bytes: Uint8Array, rich: boolean, maxBytes: number): unknown {
  return decode(bytes, formatOf(rich), maxBytes, true);
}

export interface Decoded {
  readonly value: unknown;
  /** An estimate of the memory that it takes. */
  readonly weight: number;
}

/** Each of its arrays must have a buffer to itself, which the value then uses. */
export function decodeParcel({ document, arrays, length }: Parcel, maxBytes: number): Decoded {
  if (arrays.length > 0) apart = arrays.values();
  try {
    const value = decode(document, Format.Parcel, maxBytes, true);
    return { value, weight: weight + length };
  } finally {
    apart = undefined;
  }
}

/** The value of the program's own bytes, which it may use again unless they are very many. */
export function decodeCopy(bytes: Uint8Array, rich: boolean): unknown {
  // A `TextDecoder` may refuse shared memory, and another thread could change it after inspection.
  if (isShared(bytes))
    return decodeMessage(copyOf(bytes, 0, bytes.length), rich, defaultWorkerBytes());
  return decode(bytes, formatOf(rich), defaultWorkerBytes(), false);
}
