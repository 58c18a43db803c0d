import { allocate, copy, dataViewOf, lengthOf } from "../../base/bytes.js";
import {
  addExtension,
  APART,
  APART_BYTES,
  createPackr,
  IN_PLACE,
  NodeBuffer,
  RICH_MARKER,
  TAG_TOKEN,
  Type,
  type Packr,
  type Parcel,
  type Reserve,
} from "./msgpackr.js";
import { Binary, cannotEncode, NegativeZero, Preparation, Refusal, Tagged } from "./prepare.js";

const SCRATCH_BYTES = 64 * 1024;
/** From here an array is left out of msgpackr's buffer, which would grow to a multiple of it. */
const LONG_BYTES = 16 * 1024;
/** By the width of their length: 1, 2 or 4 bytes. */
const [BIN_TOKENS, EXTENSION_TOKENS] = [0xc4, 0xc7];
const FLOAT64_TOKEN = 0xcb;
/** No type is written for these classes, but msgpackr wants one. */
const UNUSED_TYPE = 0x7f;

/** The long arrays of the document being written, and where each belongs in it. */
let gaps: { readonly at: number; readonly bytes: Uint8Array }[] = [];
/** While a parcel is written: the arrays that stay out of its document. */
let apart: Uint8Array[] | undefined;
let writesRich = false;

function packBinary({ bytes, kind }: Binary, reserve: Reserve): undefined {
  if (apart && kind !== undefined && bytes.length >= APART_BYTES) {
    const { target, position } = reserve(3);
    target.set([TAG_TOKEN, Type.Bytes, kind + APART], position);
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
addExtension<Tagged>({
  type: UNUSED_TYPE,
  Class: Tagged,
  pack({ tag, content, plain }, reserve, packValue) {
    const { target, position } = reserve(writesRich ? 3 : 0);
    if (writesRich) target.set([TAG_TOKEN, tag, 0], position);
    packValue(writesRich ? content : plain);
  },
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

let codec: Readonly<{ plain: Packr; rich: Packr; scratch: Uint8Array }> | undefined;

function startCodec(): NonNullable<typeof codec> {
  // Where there is a Buffer, msgpackr writes strings with its methods.
  const scratch = NodeBuffer?.allocUnsafeSlow(SCRATCH_BYTES) ?? new Uint8Array(SCRATCH_BYTES);
  const plain = createPackr("plain");
  plain.useBuffer(scratch);
  return { plain, rich: createPackr("rich"), scratch };
}

function write(prepared: unknown, rich: boolean, arrays?: Uint8Array[]): Uint8Array {
  codec ??= startCodec();
  const encoder = rich ? codec.rich : codec.plain;
  try {
    apart = arrays;
    writesRich = rich;
    const packed = encoder.pack(prepared, IN_PLACE);
    return join(packed, packed.end, rich);
  } catch (error) {
    throw cannotEncode(error);
  } finally {
    // Both encoders share one buffer. This lets go of one that has grown.
    encoder.useBuffer(codec.scratch);
    if (gaps.length > 0) gaps = [];
    apart = undefined;
  }
}

/** The marker, what msgpackr wrote and the long arrays, in a buffer of their own. */
function join(packed: Uint8Array, end: number, rich: boolean): Uint8Array {
  let from = 0;
  let to = rich ? 1 : 0;
  const whole = allocate(gaps.reduce((sum, { bytes }) => sum + bytes.length, to + end));
  if (rich) whole[0] = RICH_MARKER;
  for (const { at, bytes } of gaps) {
    copy(whole, to, packed, from, at);
    copy(whole, (to += at - from), bytes, 0, bytes.length);
    [from, to] = [at, to + bytes.length];
  }
  copy(whole, to, packed, from, end);
  return whole;
}

/** One document, in a buffer of its own. */
export function encodeDocument(value: unknown, richTypes: boolean | undefined): Uint8Array {
  const preparation = new Preparation({ richTypes });
  const prepared = preparation.copy(value);
  return write(prepared, preparation.rich);
}

/** `prepared` holds only copies that `preparation` has made. The parcel's long arrays are those of the copies. */
export function encodeParcel(prepared: unknown, preparation: Preparation): Parcel {
  const arrays: Uint8Array[] = [];
  const document = write(prepared, preparation.rich, arrays);
  return { document, arrays, length: document.length + (arrays.length > 0 ? lengthOf(arrays) : 0) };
}
