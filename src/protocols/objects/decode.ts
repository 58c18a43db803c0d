import { allocate, copy } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { escapeText, show } from "../../base/text.js";
import { giveBack } from "./spares.js";
import { current, unsupported } from "./extensions.js";
import { isFields, objectOf } from "./fields.js";
import { Inspection, notADocument, unknownExtension, type Edit } from "./inspect.js";
import { createPackr, RICH_MARKER, type Packr, type Parcel } from "./msgpackr.js";

const MAX_KEPT_BYTES = 64 * 1024;
const MAX_SHORT_BYTES = 256;
const MAX_TEXT_SHOWN = 200;
/** What the regular expressions of any document may take, beside a microsecond for each of its bytes. */
const PATTERN_US = 100_000;

/** What the maps of a document without the marker become. */
export type Maps =
  | "objects"
  /** Objects, unless one has keys that no object can have. */
  | "either"
  /** `Map`, as in a rich document of format version 1. */
  | "maps";

export interface Decoded {
  readonly value: unknown;
  /** An estimate of the memory that it takes. */
  readonly weight: number;
}

let decoders: Readonly<Record<"plain" | "plainMaps" | "rich", Packr>> | undefined;

/** Apart from the encoders, so that a peer's record definitions cannot affect what we send. */
function startDecoders(): NonNullable<typeof decoders> {
  // Without a list of records, msgpackr makes one for each document. Only a rich one can add to it.
  const plain = (mapsAsObjects: boolean): Packr =>
    createPackr("plain", { copyBuffers: true, structures: [], mapsAsObjects });
  const rich = createPackr("rich", { copyBuffers: true });
  return { plain: plain(true), plainMaps: plain(false), rich };
}

/** Stands for a value that was not built, as it is within the limit but over the room that there is now. */
export const NO_ROOM = Symbol("no room");

function decode(
  bytes: Uint8Array,
  maps: Maps,
  maxBytes: number,
  parcel?: Parcel,
  room = Infinity,
): Decoded {
  const marked = bytes[0] === RICH_MARKER;
  const start = marked ? 1 : 0;
  const inspection = new Inspection(bytes, start, maxBytes);
  const { hasTags, hasOddKeys, richType, entries, edits } = inspection;
  const rich =
    marked || hasTags || maps === "maps" || (maps === "either" && richType !== undefined);
  if (!rich && richType !== undefined)
    throw unknownExtension(richType, "; if ucxjs 0.2.0 wrote it, read it with richTypes");
  const weight = inspection.weigh(!rich && !hasOddKeys);
  if (weight > room) return { value: NO_ROOM, weight };
  decoders ??= startDecoders();
  const decoder = rich ? decoders.rich : hasOddKeys ? decoders.plainMaps : decoders.plain;
  try {
    if (rich) beginReading(bytes, inspection, parcel);
    const value = decoder.unpack(
      edits.length > 0 ? edited(bytes, start, edits) : inputOf(bytes, start),
    );
    // Only ucxjs writes a call, a marker or a tag, and it writes no key twice.
    const isOurs = parcel !== undefined || marked || hasTags;
    if (entries > 1 && !isOurs && countEntries(value) < entries) throw keyTwice();
    if (rich || !hasOddKeys || (maps === "either" && needsMaps(value))) return { value, weight };
    return { value: withObjects(value), weight };
  } catch (error) {
    throw explain(error);
  } finally {
    current.reading = undefined;
    // msgpackr keeps its last document until it is given another.
    if (bytes.length > MAX_KEPT_BYTES) decoder.unpack(Uint8Array.of(0));
  }
}

function beginReading(bytes: Uint8Array, inspection: Inspection, parcel?: Parcel): void {
  const rowKeys = inspection.rowKeys.map(
    ({ start, end }) => decode(bytes.subarray(start, end), "objects", Infinity).value as string[],
  );
  const patternUs = PATTERN_US + bytes.length;
  current.reading = {
    apart: parcel?.arrays.values(),
    given: parcel?.given?.values(),
    rowKeys,
    patternUs,
    patterns: undefined,
  };
}

/** By their length. Copying a short document costs less than the views that msgpackr needs of it. */
const shortBuffers = new Array<Uint8Array | undefined>(MAX_SHORT_BYTES + 1);

/** Exactly the document, in a plain array of ours: msgpackr adds a field to it, and copies bytes with its class. */
function inputOf(bytes: Uint8Array, start: number): Uint8Array {
  const length = bytes.length - start;
  if (length > MAX_SHORT_BYTES)
    return new Uint8Array(bytes.buffer, bytes.byteOffset + start, length);
  const input = (shortBuffers[length] ??= allocate(length));
  if (start === 0) input.set(bytes);
  else for (let at = 0; at < length; at++) input[at] = bytes[start + at] ?? 0;
  return input;
}

function edited(bytes: Uint8Array, from: number, edits: readonly Edit[]): Uint8Array {
  const { length } = bytes;
  const growth = edits.reduce((sum, edit) => sum + edit.bytes.length - (edit.end - edit.start), 0);
  const result = allocate(length - from + growth);
  let to = 0;
  for (const edit of edits) {
    copy(result, to, bytes, from, edit.start);
    to += edit.start - from;
    for (const byte of edit.bytes) result[to++] = byte;
    from = edit.end;
  }
  copy(result, to, bytes, from, length);
  return result;
}

/** The entries that the maps of a plain document have kept. */
function countEntries(value: unknown): number {
  let count = 0;
  if (Array.isArray(value)) {
    for (const item of value) if (typeof item === "object") count += countEntries(item);
  } else if (value instanceof Map) {
    for (const entry of value) count += 1 + countEntries(entry);
  } else if (isFields(value)) {
    for (const key in value) {
      if (!Object.prototype.hasOwnProperty.call(value, key)) continue;
      const field = value[key];
      count += typeof field === "object" ? 1 + countEntries(field) : 1;
    }
  }
  return count;
}

function isObject(key: unknown): boolean {
  return typeof key === "object" && key !== null;
}

/** Whether `withObjects` would refuse it. */
function needsMaps(value: unknown): boolean {
  if (Array.isArray(value)) return value.some(needsMaps);
  if (!(value instanceof Map)) return false;
  const keys = [...(value.keys() as Iterable<unknown>)];
  if (keys.some(isObject) || new Set(keys.map(String)).size < keys.length) return true;
  return needsMaps([...value.values()]);
}

/** Puts an object in the place of each `Map` of a plain document. */
function withObjects(value: unknown): unknown {
  if (Array.isArray(value)) value.forEach((item, index) => (value[index] = withObjects(item)));
  if (!(value instanceof Map)) return value;
  const keys = new Set<string>();
  for (const key of value.keys()) {
    if (isObject(key))
      throw unsupported(
        "a map with a key that is no string, number, boolean or nil; with richTypes a map is a Map, which takes any key",
      );
    if (keys.has(String(key))) throw keyTwice(String(key));
    keys.add(String(key));
  }
  return objectOf([...keys], Array.from(value.values(), withObjects));
}

function keyTwice(key?: string): UcxError {
  if (key === undefined) return unsupported("a map that has one key twice");
  const shown = show(key.slice(0, MAX_TEXT_SHOWN));
  return unsupported(`a map with two keys that would both be ${shown}; with richTypes it is a Map`);
}

/** With no `cause`: its message can quote the peer, unescaped. */
function explain(error: unknown): UcxError {
  if (error instanceof UcxError) return error;
  const { message } = error as Error;
  if (message.includes("call stack")) return notADocument("it is nested too deeply");
  return notADocument(escapeText(message.slice(0, MAX_TEXT_SHOWN)));
}

/** The value holds nothing of `bytes`, which must not be shared memory. */
export function decodeDocument(bytes: Uint8Array, maps: Maps, maxBytes: number): unknown {
  return decode(bytes, maps, maxBytes).value;
}

/** The value takes over the parcel: its arrays, each of which must have a buffer to itself, and its document. */
export function decodeParcel(parcel: Parcel, maxBytes: number, room?: number): Decoded {
  const { value, weight } = decode(parcel.document, "objects", maxBytes, parcel, room);
  if (value !== NO_ROOM) giveBack(parcel.document);
  return { value, weight: weight + parcel.length };
}
