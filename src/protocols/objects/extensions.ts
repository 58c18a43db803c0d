// The values that extensions stand for. Each reader checks its parts, and takes time in proportion
// to them: `new Set` of a string, or `new RegExp` of an array, would multiply the work.

import { copyOf } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import { readDoubles, readText } from "./blocks.js";
import { readError, readStoredError } from "./errors.js";
import { define, isFields, objectOf } from "./fields.js";
import {
  addExtension,
  APART,
  BYTE_KINDS,
  GIVEN,
  KnownDate,
  NodeBuffer,
  Tag,
  Type,
} from "./msgpackr.js";

/** What the readers need to know of the document that is being decoded. */
export interface Reading {
  /** The arrays that came with it, and that it has yet to name. */
  readonly apart: Iterator<Uint8Array, undefined> | undefined;
  readonly given: Iterator<Uint8Array, undefined> | undefined;
  /** The keys for each number that follows a `Tag.Row`. */
  readonly rowKeys: readonly string[][];
  /** The microseconds that its regular expressions may still take to parse. */
  patternUs: number;
  /** Those that have been counted. V8 parses the same one only once. */
  patterns: Set<string> | undefined;
}

export const current: { reading: Reading | undefined } = { reading: undefined };

type ViewClass = (new (buffer: ArrayBufferLike, offset: number, length: number) => object) & {
  BYTES_PER_ELEMENT?: number;
};

export function unsupported(what: string): UcxError {
  return new UcxError("UCS_ERR_UNSUPPORTED", `the object has ${what}`);
}

function unpackBytes(data: Uint8Array): object {
  const [number = -1] = data;
  const place = number & (APART | GIVEN);
  const { apart, given } = current.reading ?? {};
  const own = (place === APART ? apart : place === GIVEN ? given : undefined)?.next().value;
  const kind = BYTE_KINDS[own ? number - place : number];
  if (kind === undefined || (kind === "SharedArrayBuffer" && place !== GIVEN))
    throw unsupported(`an array of the unknown kind ${String(data[0])}`);
  const { buffer, byteOffset, length } = own ?? copyOf(data, 1, data.length);
  if (kind.endsWith("ArrayBuffer")) return buffer;
  if (kind === "Buffer")
    return NodeBuffer?.from(buffer, byteOffset, length) ?? new Uint8Array(buffer);
  const View = (globalThis as unknown as Record<string, ViewClass | undefined>)[kind];
  if (!View) throw unsupported(`a ${kind}, which this runtime lacks`);
  const items = length / (View.BYTES_PER_ELEMENT ?? 1);
  if (Number.isInteger(items)) return new View(buffer, byteOffset, items);
  throw new Error(`a ${kind} has ${length} bytes`);
}

/** A `DataView` would take longer to make than the rest of a date. */
function uint32At(data: Uint8Array, at: number): number {
  let word = 0;
  for (let done = 0; done < 4; done++) word = word * 256 + (data[at + done] ?? 0);
  return word;
}

/** msgpackr adds the nanoseconds as a fraction, which rounds a time before 1970 up. */
function unpackTimestamp(data: Uint8Array): Date {
  const { length } = data;
  if (length === 1 && data[0] === 0xff) return new KnownDate(NaN); // As msgpackr writes that.
  if (length === 4) return new KnownDate(uint32At(data, 0) * 1000);
  if (length !== 8 && length !== 12) throw new Error(`a timestamp has ${length} bytes`);
  const nanoseconds = uint32At(data, 0) >>> (length === 8 ? 2 : 0);
  const highSeconds = length === 8 ? uint32At(data, 0) & 3 : uint32At(data, 4) | 0;
  const seconds = highSeconds * 2 ** 32 + uint32At(data, length - 4);
  if (nanoseconds >= 1e9) throw new Error(`a timestamp has ${nanoseconds} nanoseconds`);
  const date = new KnownDate(seconds * 1000 + Math.floor(nanoseconds / 1e6));
  if (Number.isNaN(date.getTime())) throw unsupported("a timestamp beyond the range of a Date");
  return date;
}

function text(value: unknown, what: string): string {
  if (typeof value !== "string") throw new Error(`${what} is no string`);
  return value;
}

function readJsonText([json]: unknown[]): unknown {
  if (typeof json !== "string" || !json.startsWith('"')) throw new Error("a text is no string");
  return JSON.parse(json);
}

function readBoxed([value]: unknown[]): unknown {
  if (typeof value === "object" || value === undefined) throw new Error("a box has no primitive");
  return Object(value);
}

function readFields(list: unknown[]): object {
  const [keys, values]: [string[], unknown[]] = [[], []];
  for (let at = 0; at < list.length; at += 2) {
    keys.push(text(list[at], "a field's key"));
    values.push(list[at + 1]);
  }
  return objectOf(keys, values);
}

function readRow(list: unknown[]): object {
  return objectOf(current.reading?.rowKeys[list[0] as number] ?? [], list.slice(1));
}

function readArray([items, holes, fields]: unknown[]): unknown[] {
  if (!Array.isArray(items) || !Array.isArray(holes) || !isFields(fields))
    throw new Error("an array lacks its items, holes or fields");
  for (const index of holes) if (typeof index === "number") Reflect.deleteProperty(items, index);
  for (const key of Object.keys(fields)) {
    if (key === "length" || (/^\d{1,10}$/.test(key) && String(+key) === key && +key < 2 ** 32 - 1))
      throw new Error("an array's field would change its length");
    define(items, key, fields[key], true);
  }
  return items;
}

/** About what V8 takes for Unicode's sets, which a few letters can name, and for sorting a long class. */
function parseUs(source: string, flags: string): number {
  if (!/[uv]/.test(flags)) return 0;
  const count = (pattern: RegExp): number => source.match(pattern)?.length ?? 0;
  const folds = flags.includes("v") && flags.includes("i");
  const emoji = count(/\\p\{(RGI|Basic)_/g) * (folds ? 30_000 : 3000);
  const sets = folds ? count(/\\[pPSWD]|\[/g) * 200 : count(/\\[pP]/g) * 50;
  return emoji + sets + source.length ** 2 / 6000;
}

function readRegExp(parts: unknown[]): RegExp {
  const [source, flags] = [text(parts[0], "a pattern"), text(parts[1], "a pattern's flags")];
  const reading = current.reading as Reading;
  const cost = parseUs(source, flags);
  const key = `${flags}/${source}`;
  if (cost > 0 && !reading.patterns?.has(key)) {
    (reading.patterns ??= new Set()).add(key);
    if ((reading.patternUs -= cost) < 0) {
      const message = "the object's regular expressions would take too long to parse";
      throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message);
    }
  }
  return new RegExp(source, flags);
}

addExtension({ type: Type.Bytes, unpack: unpackBytes });
addExtension({ type: Type.Doubles, unpack: readDoubles });
addExtension({ type: Type.Latin1, unpack: (data) => readText(data, "latin1") });
addExtension({ type: Type.Utf16, unpack: (data) => readText(data, "utf16le") });
addExtension({ type: Type.Timestamp, unpack: unpackTimestamp });
addExtension({ type: Tag.Array, read: readArray });
addExtension({ type: Tag.Boxed, read: readBoxed });
addExtension({ type: Tag.Error, read: readError });
addExtension({ type: Tag.Fields, read: readFields });
addExtension({ type: Tag.RegExp, read: readRegExp });
addExtension({ type: Tag.Row, read: readRow });
addExtension({ type: Tag.Set, read: (items) => new Set(items) });
addExtension({ type: Tag.StoredError, read: readStoredError });
addExtension({ type: Tag.Text, read: readJsonText });
