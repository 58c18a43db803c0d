import { allocate, copy, dataViewOf, lengthOf, viewOf } from "../../base/bytes.js";
import { invalid } from "../../base/errors.js";
import { MAX_PREFIX_BYTES, Prefixes } from "../../base/prefixes.js";
import { escapeText } from "../../base/text.js";
import {
  addExtension,
  APART,
  APART_BYTES,
  createPackr,
  Format,
  formatOf,
  IN_PLACE,
  Type,
  type Packr,
  type Parcel,
  type Reserve,
} from "./msgpackr.js";
import { Binary, Entries, NegativeZero, Preparation, Refusal } from "./prepare.js";

const SCRATCH_BYTES = 64 * 1024;
/** From here an array is left out of msgpackr's buffer, which would grow to a multiple of it. */
const LONG_BYTES = 16 * 1024;
const MAX_PATH_SHOWN = 8;
/** By the width of their length: 1, 2 or 4 bytes. */
const [BIN_TOKENS, EXTENSION_TOKENS] = [0xc4, 0xc7];
const [FLOAT64_TOKEN, ONE_BYTE_EXTENSION_TOKEN] = [0xcb, 0xd4];
/** No type is written for these classes, but msgpackr wants one. */
const UNUSED_TYPE = 0x7f;

/** The long arrays of the document being written, and where each belongs in it. */
let gaps: { readonly at: number; readonly bytes: Uint8Array }[] = [];
/** While a parcel is written: the arrays that stay out of its document. */
let apart: Uint8Array[] | undefined;

function packBinary({ bytes, kind }: Binary, reserve: Reserve): undefined {
  if (apart && kind !== undefined && bytes.length >= APART_BYTES) {
    const { target, position } = reserve(3);
    target.set([ONE_BYTE_EXTENSION_TOKEN, Type.Bytes, kind + APART], position);
    // A view of a fixed length has none once its buffer is transferred or has shrunk.
    apart.push(new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length));
    return;
  }
  const length = bytes.length + (kind === undefined ? 0 : 1);
  if (length >= 2 ** 32) throw new Refusal("holds an array of 4 GiB or more");
  const step = length < 0x100 ? 0 : length < 0x10000 ? 1 : 2;
  const head = [(kind === undefined ? BIN_TOKENS : EXTENSION_TOKENS) + step];
  for (let shift = 8 * ((1 << step) - 1); shift >= 0; shift -= 8) head.push(length >>> shift);
  if (kind !== undefined) head.push(Type.Bytes, kind);
  const long = bytes.length >= LONG_BYTES;
  const { target, position } = reserve(head.length + (long ? 0 : bytes.length));
  target.set(head, position);
  if (long) gaps.push({ at: position + head.length, bytes });
  else copy(target, position + head.length, bytes, 0, bytes.length);
}

addExtension<Binary>({ type: UNUSED_TYPE, Class: Binary, pack: packBinary });
addExtension<Entries>({
  type: Type.Map,
  Class: Entries,
  write: ({ pairs }) => pairs,
  read: (pairs) => new Map(pairs as [unknown, unknown][]),
});
addExtension<NegativeZero>({
  type: UNUSED_TYPE,
  Class: NegativeZero,
  pack({ value }, reserve) {
    const { target, position } = reserve(9);
    target[position] = FLOAT64_TOKEN;
    dataViewOf(target).setFloat64(position + 1, value);
  },
});

/** By `Format`. */
const encoders: (Packr | undefined)[] = [undefined, undefined, undefined];
let scratch: { readonly bytes: Uint8Array; readonly prefixes: Prefixes } | undefined;

type Take = (length: number) => Uint8Array;

function newScratch(): NonNullable<typeof scratch> {
  // Where there is a Buffer, msgpackr writes strings with its methods.
  const { Buffer } = globalThis as { Buffer?: { allocUnsafeSlow(length: number): Uint8Array } };
  const bytes = Buffer?.allocUnsafeSlow(SCRATCH_BYTES) ?? new Uint8Array(SCRATCH_BYTES);
  return { bytes, prefixes: new Prefixes(bytes) };
}

function start(format: Format, buffer: Uint8Array): Packr {
  const encoder = createPackr(format);
  encoder.useBuffer(buffer);
  return encoder;
}

function prepare(value: unknown, format: Format, withStacks = true): unknown {
  try {
    return new Preparation(format, withStacks).of(value);
  } catch (error) {
    throw explain(error);
  }
}

/** Without `take`, a short document stays where it was written. */
function write(
  prepared: unknown,
  format: Format,
  take: Take | undefined,
  arrays?: Uint8Array[],
): Uint8Array {
  const { bytes, prefixes } = (scratch ??= newScratch());
  const encoder = (encoders[format] ??= start(format, bytes));
  try {
    apart = arrays;
    const packed = encoder.pack(prepared, IN_PLACE);
    const { end } = packed;
    if (end > MAX_PREFIX_BYTES || gaps.length > 0)
      return join(viewOf(packed, 0, end), take ?? allocate);
    const written = prefixes.of(end);
    const document = take?.(end);
    document?.set(written);
    return document ?? written;
  } catch (error) {
    throw explain(error);
  } finally {
    // All encoders share one buffer. This lets go of one that has grown.
    encoder.useBuffer(bytes);
    if (gaps.length > 0) gaps = [];
    apart = undefined;
  }
}

function join(document: Uint8Array, take: Take): Uint8Array {
  const whole = take(gaps.reduce((sum, { bytes }) => sum + bytes.length, document.length));
  let [from, to] = [0, 0];
  for (const { at, bytes } of gaps) {
    copy(whole, to, document, from, at);
    copy(whole, (to += at - from), bytes, 0, bytes.length);
    [from, to] = [at, to + bytes.length];
  }
  copy(whole, to, document, from, document.length);
  return whole;
}

function explain(error: unknown): Error {
  const problem = (why: string): Error =>
    Object.assign(invalid(`value cannot be encoded as MessagePack: ${escapeText(why)}`), {
      cause: error,
    });
  if (!(error instanceof Refusal)) {
    const text = String((error as Partial<Error> | undefined)?.message ?? error);
    return problem(text.includes("call stack") ? "it is nested too deeply" : text);
  }
  const steps = error.path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`));
  const cut = steps.length > MAX_PATH_SHOWN ? "..." : "";
  return problem(`value${steps.slice(0, MAX_PATH_SHOWN).join("")}${cut} ${error.message}`);
}

/** One MessagePack document. A short one shares its buffer with other messages. */
export function encodeMessage(value: unknown, rich: boolean): Uint8Array {
  const format = formatOf(rich);
  return write(prepare(value, format), format, allocate);
}

/** The same, in a buffer of its own. */
export function encodeAlone(value: unknown, rich: boolean): Uint8Array {
  const format = formatOf(rich);
  return write(prepare(value, format), format, allocate);
}

function writeParcel(prepared: unknown, take: Take | undefined): Parcel {
  const arrays: Uint8Array[] = [];
  const document = write(prepared, Format.Parcel, take, arrays);
  return { document, arrays, length: document.length + (arrays.length > 0 ? lengthOf(arrays) : 0) };
}

/** Its long arrays are the program's own, and not copies. */
export function encodeParcel(value: unknown, withStacks = true): Parcel {
  return writeParcel(prepare(value, Format.Parcel, withStacks), allocate);
}

/** The same, but its document is on loan until the next value is encoded. */
export function lendParcel(value: unknown, withStacks: boolean): Parcel {
  return writeParcel(prepare(value, Format.Parcel, withStacks), undefined);
}

/** As `encodeParcel`, for a list of our own plain data around the program's value. It changes the list. */
export function encodeEnvelope(list: unknown[], valueAt: number): Parcel {
  list[valueAt] = prepare(list[valueAt], Format.Parcel);
  return writeParcel(list, allocate);
}
