import { allocateUnfilled, copy, dataViewOf, lengthOf } from "../../base/bytes.js";
import { Binary, Block } from "./blocks.js";
import { borrow } from "./spares.js";
import {
  addExtension,
  APART,
  APART_BYTES,
  createPackr,
  GIVEN,
  IN_PLACE,
  NodeBuffer,
  RICH_MARKER,
  Tag,
  TAG_TOKEN,
  Type,
  type Packr,
  type Parcel,
  type Reserve,
} from "./msgpackr.js";
import { Listed, NegativeZero, Preparation, Tagged } from "./prepare.js";
import { cannotEncode, Refusal } from "./refusals.js";

const SCRATCH_BYTES = 64 * 1024;
/** From here a block is left out of msgpackr's buffer, and so is copied only once. */
const LONG_BYTES = 1024;
/** By the width of their length: 1, 2 or 4 bytes. */
const [BIN_TOKENS, EXTENSION_TOKENS] = [0xc4, 0xc7];
const [FLOAT64_TOKEN, MAP16_TOKEN, MAP32_TOKEN] = [0xcb, 0xde, 0xdf];
const MAX_SHORT_MAP = 15;
const SHORT_MAP_TOKEN = 0x80;
/** No type is written for these classes, but msgpackr wants one. */
const UNUSED_TYPE = 0x7f;

interface Outside {
  readonly arrays: Uint8Array[];
  steady: Set<Uint8Array> | undefined;
  readonly given: Uint8Array[] | undefined;
}

/** A parcel on its way out. */
export interface Packed extends Parcel {
  /** Those of its arrays that need no copy to be sent later. */
  readonly steady?: ReadonlySet<Uint8Array> | undefined;
}

/** The long blocks of the document being written, and where each belongs in it. */
let gaps: { readonly at: number; readonly block: Block }[] = [];
/** While a parcel is written: what stays out of its document. */
let outside: Outside | undefined;
let writesRich = false;

/** A token, and a length in so many bytes. */
function headOf(token: number, length: number, width: number): number[] {
  const head = [token];
  for (let shift = 8 * (width - 1); shift >= 0; shift -= 8) head.push(length >>> shift);
  return head;
}

/** Writes `head`, and gives the place of so many more bytes. */
function put(head: readonly number[], reserve: Reserve, more = 0): ReturnType<Reserve> {
  const place = reserve(head.length + more);
  for (const byte of head) place.target[place.position++] = byte;
  return place;
}

/** Gives whether the array stays out of the document, which then only names its kind. */
function packOutside(binary: Binary, parcel: Outside, reserve: Reserve): boolean {
  const { bytes, kind, given, length } = binary;
  if (kind === undefined) return false;
  if (given && parcel.given) {
    put([TAG_TOKEN, Type.Bytes, kind + GIVEN], reserve);
    parcel.given.push(given);
    return true;
  }
  if (length <= APART_BYTES) return false;
  put([TAG_TOKEN, Type.Bytes, kind + APART], reserve);
  // A view of a fixed length has none once its buffer is transferred or has shrunk.
  const view = new Uint8Array(bytes.buffer, bytes.byteOffset, length - 1);
  parcel.arrays.push(view);
  if (binary.steady) (parcel.steady ??= new Set()).add(view);
  return true;
}

function packBlock(block: Block, reserve: Reserve): undefined {
  const { type, length } = block;
  if (outside && block instanceof Binary && packOutside(block, outside, reserve)) return;
  if (length >= 2 ** 32) throw new Refusal("holds an array of 4 GiB or more");
  const step = length < 0x100 ? 0 : length < 0x10000 ? 1 : 2;
  const tokens = type === undefined ? BIN_TOKENS : EXTENSION_TOKENS;
  const head = headOf(tokens + step, length, 1 << step);
  if (type !== undefined) head.push(type);
  const long = length >= LONG_BYTES;
  const { target, position } = put(head, reserve, long ? 0 : length);
  if (long) gaps.push({ at: position, block });
  else block.writeTo(target, position);
}

function mapHead(size: number): number[] {
  if (size <= MAX_SHORT_MAP) return [SHORT_MAP_TOKEN + size];
  return size < 0x10000 ? headOf(MAP16_TOKEN, size, 2) : headOf(MAP32_TOKEN, size, 4);
}

addExtension<Block>({ type: UNUSED_TYPE, Class: Block, pack: packBlock });
addExtension<Listed>({
  type: UNUSED_TYPE,
  Class: Listed,
  pack({ list }, reserve, packValue) {
    put(writesRich ? [TAG_TOKEN, Tag.Fields, 0] : mapHead(list.length / 2), reserve);
    if (writesRich) packValue(list);
    else for (const item of list) packValue(item);
  },
});
addExtension<Tagged>({
  type: UNUSED_TYPE,
  Class: Tagged,
  pack({ tag, content }, reserve, packValue) {
    put([TAG_TOKEN, tag, 0], reserve);
    packValue(content);
  },
});
addExtension<NegativeZero>({
  type: UNUSED_TYPE,
  Class: NegativeZero,
  pack({ value }, reserve) {
    const { target, position } = put([FLOAT64_TOKEN], reserve, 8);
    dataViewOf(target).setFloat64(position, value);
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

function write(prepared: unknown, rich: boolean, parcel?: Outside): Uint8Array {
  codec ??= startCodec();
  const encoder = rich ? codec.rich : codec.plain;
  try {
    outside = parcel;
    writesRich = rich;
    const packed = encoder.pack(prepared, IN_PLACE);
    return join(packed, packed.end, rich);
  } catch (error) {
    throw cannotEncode(error);
  } finally {
    // Both encoders share one buffer. This lets go of one that has grown.
    encoder.useBuffer(codec.scratch);
    if (gaps.length > 0) gaps = [];
    outside = undefined;
  }
}

/** The marker, what msgpackr wrote and the long blocks, in a buffer of their own. */
function join(packed: Uint8Array, end: number, rich: boolean): Uint8Array {
  let from = 0;
  let to = rich ? 1 : 0;
  let length = to + end;
  for (const { block } of gaps) length += block.length;
  const whole = outside ? borrow(length) : allocateUnfilled(length);
  if (rich) whole[0] = RICH_MARKER;
  for (const { at, block } of gaps) {
    copy(whole, to, packed, from, at);
    block.writeTo(whole, (to += at - from));
    from = at;
    to += block.length;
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
export function encodeParcel(prepared: unknown, { rich }: Preparation, forThread = false): Packed {
  const parcel: Outside = { arrays: [], steady: undefined, given: forThread ? [] : undefined };
  const document = write(prepared, rich, parcel);
  const { arrays, steady, given } = parcel;
  const length = document.length + (arrays.length > 0 ? lengthOf(arrays) : 0);
  return { document, arrays, length, given, steady };
}
