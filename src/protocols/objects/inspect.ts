// A walk over a document's headers, which builds nothing. msgpackr is given only what passes it: one
// whole value, each of whose tags is followed by an array. The walk also finds what msgpackr
// would decode wrongly, and estimates the heap that decoding takes: one byte can be an empty map.

import { malformed, UcxError } from "../../base/errors.js";
import { MAX_OBJECT_DEPTH, Tag, TAG_TOKEN, Type } from "./msgpackr.js";

const SLOT = 8;
const NUMBER = 16;
const STRING = 24;
const ARRAY = 48;
const OBJECT = 64;
const MAP = 208;
const ENTRY = 48;
const EDIT = 128;
const DATE = 112;
/** A typed array and its buffer. The bytes themselves are not on the heap. */
const VIEW = 200;
const EXTENSION = 256;
const ERROR = 1024;
const EXTENSION_WEIGHTS = new Map<number, number>([
  [Type.Undefined, SLOT],
  [Type.Timestamp, DATE],
  [Type.Bytes, VIEW],
  [Tag.Error, ERROR],
  [Tag.StoredError, ERROR],
]);

/** V8 keeps the fields of a wider object in a table. */
const MAX_NARROW_FIELDS = 16;
/** msgpackr reads a longer string with a `TextDecoder`, which drops a byte order mark. */
const MAX_HAND_READ_BYTES = 64;
const BYTE_ORDER_MARK = [0xef, 0xbb, 0xbf];
const PROTO = Array.from("__proto__", (letter) => letter.charCodeAt(0));
const MAX_INDEX_DIGITS = 10;
const [UINT32_TOKEN, STRING32_TOKEN, ARRAY32_TOKEN] = [0xce, 0xdb, 0xdd];
const TAGS: readonly number[] = Object.values(Tag).filter((tag) => tag !== Tag.Row);
const RICH_TYPES: readonly number[] = [
  Type.BigInt,
  Type.Bytes,
  Type.Doubles,
  Type.Latin1,
  Type.Utf16,
];

/** The bytes from `start` to `end` have to be replaced before decoding. */
export interface Edit {
  readonly start: number;
  readonly end: number;
  readonly bytes: readonly number[];
}

interface Shape {
  readonly fields: number;
  readonly weight: number;
  /** What takes the place of its id, if msgpackr cannot be left to build its objects. */
  readonly rowHeader: readonly number[] | undefined;
}

export function notADocument(why: string): UcxError {
  return malformed(`the message is not one MessagePack document: ${why}`);
}

export function unknownExtension(type: number, hint = ""): UcxError {
  const message = `the object has a MessagePack extension of type ${(type << 24) >> 24}, for which ucxjs has no value${hint}`;
  return new UcxError("UCS_ERR_UNSUPPORTED", message);
}

function cutShort(): UcxError {
  return notADocument("the end of the message comes before that of its value");
}

function withUint32(token: number, value: number): number[] {
  return [token, value >>> 24, value >>> 16, value >>> 8, value];
}

/** Its constructor throws for what cannot be decoded. */
export class Inspection {
  #weight = 0;
  #maps = 0;
  #entries = 0;
  #hasOddKeys = false;
  #hasTags = false;
  #richType: number | undefined = undefined;
  /** In the order of the document. */
  readonly edits: Edit[] = [];
  /** Where the list of keys is, for each number that follows a `Tag.Row`. */
  readonly rowKeys: { readonly start: number; readonly end: number }[] = [];
  /** By id. Once it is defined, the number 64 + id stands for a record. */
  private shapes: (Shape | undefined)[] | undefined = undefined;

  constructor(
    private readonly bytes: Uint8Array,
    start: number,
    private readonly maxWeight: number,
  ) {
    const end = this.values(start, 1, 0);
    if (end < bytes.length) throw notADocument(`${bytes.length - end} bytes follow its value`);
    this.checkWeight(0);
  }

  /** The entries of all its maps together. */
  get entries(): number {
    return this.#entries;
  }

  /** Whether a map has a key that plain assignment gets wrong: `__proto__`, an index, or no string. */
  get hasOddKeys(): boolean {
    return this.#hasOddKeys;
  }

  /** A tag and its content are two values to any other reader, so only the rich format has them. */
  get hasTags(): boolean {
    return this.#hasTags;
  }

  /** The type of an extension that means something only in the rich format. */
  get richType(): number | undefined {
    return this.#richType;
  }

  /** The heap that its value takes. Throws if that is too much. */
  weigh(mapsAsObjects: boolean): number {
    return this.checkWeight(mapsAsObjects ? 0 : this.#maps * (MAP - OBJECT));
  }

  private checkWeight(extra: number): number {
    const { maxWeight, bytes } = this;
    if (this.#weight + extra <= maxWeight) return this.#weight + extra;
    const { length } = bytes;
    const message = `the object in a message of ${length} bytes would take more memory than limits.maxWorkerBytes (${maxWeight})`;
    throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length });
  }

  /** Passes so many values, and gives where they end. With `inMap`, every other one is a key. */
  private values(at: number, count: number, depth: number, inMap = false): number {
    const { bytes } = this;
    if (depth > MAX_OBJECT_DEPTH)
      throw notADocument(`it is nested too deeply (over ${MAX_OBJECT_DEPTH} levels)`);
    let weight = 0;
    // The common tokens say their own length, and are passed without a call.
    for (let left = count; left > 0; left--) {
      if (at >= bytes.length) throw cutShort();
      if (inMap && (left & 1) === 0 && this.isOddKey(at)) this.#hasOddKeys = true;
      const token = bytes[at++] ?? 0;
      if (token < 0x80) {
        const shape = token < 0x40 ? undefined : this.shapes?.[token - 0x40];
        if (shape === undefined) weight += SLOT;
        else at = this.record(at - 1, at, shape, depth);
      } else if (token < 0x90) at = this.map(at, token & 0xf, depth);
      else if (token < 0xa0) {
        weight += ARRAY;
        at = this.values(at, token & 0xf, depth + 1);
      } else if (token < 0xc0) {
        weight += STRING + (token & 0x1f);
        at += token & 0x1f;
      } else if (token >= 0xca && token < 0xd4) {
        const width = 1 << (token & 3);
        weight += NUMBER + width;
        at += width;
      } else if (token >= 0xe0 || (token < 0xc4 && token !== 0xc1)) weight += SLOT;
      else at = this.long(token, at, depth);
    }
    if (at > bytes.length) throw cutShort();
    this.#weight += weight;
    return at;
  }

  /** Passes a value whose length or type follows its token. */
  private long(token: number, at: number, depth: number): number {
    if (token === 0xc1) throw notADocument("it holds the reserved byte 0xc1");
    if (token >= 0xd4 && token < 0xd9) return this.extension(at, 1 << (token - 0xd4), depth);
    const width = widthOf(token);
    const length = this.length(at, width);
    const start = at + width;
    if (length > this.bytes.length - start) throw cutShort();
    if (token >= 0xde) return this.map(start, length, depth);
    if (token >= 0xdc) {
      this.#weight += ARRAY + length * SLOT;
      return this.values(start, length, depth + 1);
    }
    if (token >= 0xd9) return this.string(at - 1, start, length);
    if (token >= 0xc7) return this.extension(start, length, undefined);
    this.#weight += VIEW;
    return start + length;
  }

  private length(at: number, width: number): number {
    let length = 0;
    for (let done = 0; done < width; done++) length = length * 256 + (this.bytes[at + done] ?? 0);
    return length;
  }

  private map(at: number, entries: number, depth: number): number {
    this.#maps++;
    this.#entries += entries;
    this.#weight += OBJECT + entries * ENTRY;
    return this.values(at, 2 * entries, depth + 1, true);
  }

  private string(header: number, text: number, length: number): number {
    this.#weight += STRING + length;
    if (length > MAX_HAND_READ_BYTES && this.hasAt(text, BYTE_ORDER_MARK)) {
      const longer = withUint32(STRING32_TOKEN, length + BYTE_ORDER_MARK.length);
      this.edit(header, text, [...longer, ...BYTE_ORDER_MARK]); // The decoder drops this one.
    }
    return text + length;
  }

  /** `depth` is given for the short forms, which may be tags. */
  private extension(at: number, length: number, depth: number | undefined): number {
    const end = at + 1 + length;
    const type = this.bytes[at];
    if (type === undefined || end > this.bytes.length) throw cutShort();
    const short = length === 1 && depth !== undefined;
    this.#weight += EXTENSION_WEIGHTS.get(type) ?? EXTENSION + length;
    if (short && TAGS.includes(type) && isArrayToken(this.bytes[end]))
      return this.tagged(type, end, depth);
    if (RICH_TYPES.includes(type) || (short && type === Type.Undefined)) this.#richType = type;
    else if (type !== Type.Timestamp) throw unknownExtension(type);
    return end;
  }

  private tagged(tag: number, at: number, depth: number): number {
    this.#hasTags = true;
    if (tag === Tag.Record) return this.definition(at, depth);
    const end = this.values(at, 1, depth);
    // A set or an object has an entry for each item of its list.
    if (tag === Tag.Set || tag === Tag.Fields) this.#weight += this.countAt(at) * ENTRY;
    return end;
  }

  /** A record's id is the byte before `at`. The list of its keys follows, and then its values. */
  private definition(at: number, depth: number): number {
    const fields = this.countAt(at);
    const editCount = this.edits.length;
    let isOdd = false;
    let end = at + 1 + widthOf(this.bytes[at] ?? 0);
    for (let left = fields; left > 0; left--) {
      if (!isStringToken(this.bytes[end] ?? 0)) throw notADocument("a record's key is no string");
      isOdd ||= this.isOddKey(end);
      end = this.values(end, 1, depth);
    }
    if (end > this.bytes.length) throw cutShort();
    const weight = OBJECT + fields * (isOdd || fields > MAX_NARROW_FIELDS ? ENTRY : 0);
    let rowHeader;
    if (isOdd) {
      this.edits.length = editCount;
      const number = withUint32(UINT32_TOKEN, this.rowKeys.push({ start: at, end }) - 1);
      rowHeader = [TAG_TOKEN, Tag.Row, 0, ...withUint32(ARRAY32_TOKEN, fields + 1), ...number];
    }
    const shape = { fields, weight, rowHeader };
    (this.shapes ??= [])[(this.bytes[at - 1] ?? 0) & 0x3f] = shape;
    return this.record(at - 3, end, shape, depth);
  }

  private record(start: number, at: number, shape: Shape, depth: number): number {
    this.#weight += shape.weight;
    if (shape.rowHeader !== undefined) this.edit(start, at, shape.rowHeader);
    return this.values(at, shape.fields, depth + 1);
  }

  private edit(start: number, end: number, bytes: readonly number[]): void {
    this.#weight += EDIT;
    this.checkWeight(0);
    this.edits.push({ start, end, bytes });
  }

  /** The length of the array that starts here. */
  private countAt(at: number): number {
    const token = this.bytes[at] ?? 0;
    return token < 0xa0 ? token & 0xf : this.length(at + 1, widthOf(token));
  }

  private isOddKey(at: number): boolean {
    const { bytes } = this;
    const token = bytes[at] ?? 0;
    if (!isStringToken(token)) return true;
    const width = widthOf(token);
    const text = at + 1 + width;
    if ((bytes[text] ?? 0) > 0x5f) return false; // Most keys start with a small letter.
    const length = width === 0 ? token & 0x1f : this.length(at + 1, width);
    if (length === PROTO.length && this.hasAt(text, PROTO)) return true;
    if (length === 0 || length > MAX_INDEX_DIGITS) return false;
    for (let index = text; index < text + length; index++)
      if (((bytes[index] ?? 0) - 0x30) >>> 0 > 9) return false;
    return true;
  }

  private hasAt(at: number, pattern: readonly number[]): boolean {
    return this.bytes[at] === pattern[0] && pattern.every((byte, n) => this.bytes[at + n] === byte);
  }
}

/** The bytes of the length that follows the token of a string, an array, a map or the like. */
function widthOf(token: number): number {
  if (token < 0xc4) return 0;
  if (token >= 0xdc) return 2 << (token & 1);
  return 1 << (token < 0xca ? (token - 0xc4) % 3 : token - 0xd9);
}

function isStringToken(token: number): boolean {
  return token < 0xc0 ? token >= 0xa0 : token >= 0xd9 && token <= 0xdb;
}

function isArrayToken(token = 0): boolean {
  return token >> 4 === 0x9 || token === 0xdc || token === 0xdd;
}
