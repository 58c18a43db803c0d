import { invalid, UcxError } from "./errors.js";
import { show } from "./text.js";

/** Any block of bytes. A view's offset and length are honoured. */
export type Bytes = ArrayBufferView | ArrayBuffer | SharedArrayBuffer;
/** One block of bytes, or a list to gather from or scatter into. */
export type Data = Bytes | readonly Bytes[];
export type Buffers = Uint8Array | readonly Uint8Array[];

export const EMPTY: Uint8Array = new Uint8Array(0);

/** What a runtime can do better than the language alone. */
export interface MemoryHooks {
  copyLarge(target: Uint8Array, at: number, source: Uint8Array): void;
  allocateUnfilled(length: number): ArrayBufferLike;
  /** What peers may make a worker keep, unless the program says otherwise. */
  readonly defaultWorkerBytes: number;
}

let hooks: MemoryHooks | undefined;

export function setMemoryHooks(runtime: MemoryHooks): void {
  hooks = runtime;
}

export function defaultWorkerBytes(): number {
  return hooks?.defaultWorkerBytes ?? 2 ** 30;
}

/** Such as "[object Map]". Unlike `instanceof`, it also knows the objects of another realm. */
export function kindOf(value: unknown): string {
  return Object.prototype.toString.call(value);
}

export function isShared(bytes: Uint8Array): boolean {
  return kindOf(bytes.buffer) === "[object SharedArrayBuffer]";
}

export function toBytes(value: unknown, name: string): Uint8Array {
  if (value instanceof Uint8Array) return value;
  if (ArrayBuffer.isView(value)) {
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  }
  if (kindOf(value).endsWith("ArrayBuffer]")) return new Uint8Array(value as ArrayBufferLike);
  const hint = typeof value === "string" ? "; encode text with TextEncoder" : "";
  throw invalid(
    `${name} must be a typed array, DataView or ArrayBuffer, not ${show(value)}${hint}`,
  );
}

export function toBuffers(value: unknown, name: string): Buffers {
  return value instanceof Uint8Array ? value : convertToBuffers(value, name);
}

function convertToBuffers(value: unknown, name: string): Buffers {
  if (!Array.isArray(value)) return toBytes(value, name);
  return value.map((part, index) => toBytes(part, `${name}[${index}]`));
}

/** Cheaper than `instanceof`, which walks the prototypes. */
export function isList(buffers: Buffers | undefined): buffers is readonly Uint8Array[] {
  return Array.isArray(buffers);
}

export function lengthOf(buffers: Buffers): number {
  if (!isList(buffers)) return buffers.length;
  return buffers.reduce((sum, part) => sum + part.length, 0);
}

export function bufferLost(name: string): UcxError {
  return invalid(`the buffer of ${name} was transferred or shrunk while it was in use`);
}

/** A plain Uint8Array over part of `bytes`, even when that is a Node Buffer. */
export function viewOf(bytes: Uint8Array, start: number, end: number): Uint8Array {
  if (start === 0 && end === bytes.length && bytes.constructor === Uint8Array) return bytes;
  return new Uint8Array(bytes.buffer, bytes.byteOffset + start, end - start);
}

/** What a caller gets back of its own buffer. */
export function prefixOf(bytes: Uint8Array, length: number): Uint8Array {
  return length === bytes.length ? bytes : bytes.subarray(0, length);
}

/** Up to here a loop beats making the view that `set` needs. */
const LOOP_COPY_BYTES = 48;
/** And up to here it beats `set` alone. */
const WORD_COPY_BYTES = 16;
const LARGE_COPY_BYTES = 512;
/** From here zeroing costs more than a second view does. */
const UNFILLED_BYTES = 4096;

export function copy(
  target: Uint8Array,
  at: number,
  source: Uint8Array,
  start: number,
  end: number,
): void {
  if (end - start > LOOP_COPY_BYTES) copyBlock(target, at, source, start, end);
  else while (start < end) target[at++] = source[start++] ?? 0;
}

function copyBlock(
  target: Uint8Array,
  at: number,
  source: Uint8Array,
  start: number,
  end: number,
): void {
  const length = end - start;
  const part = length === source.length ? source : viewOf(source, start, end);
  if (hooks && length >= LARGE_COPY_BYTES) hooks.copyLarge(target, at, part);
  else target.set(part, at);
}

/** Zeroed bytes in a buffer of their own, of exactly this length: the program may be given them. */
export function allocate(length: number): Uint8Array {
  try {
    return new Uint8Array(length);
  } catch (cause) {
    throw noMemory(length, cause);
  }
}

/** As `allocate`, for a caller that writes every byte before anyone else can see them. */
export function allocateUnfilled(length: number): Uint8Array {
  if (length < UNFILLED_BYTES || hooks === undefined) return allocate(length);
  try {
    return new Uint8Array(hooks.allocateUnfilled(length));
  } catch (cause) {
    throw noMemory(length, cause);
  }
}

function noMemory(length: number, cause: unknown): UcxError {
  return new UcxError("UCS_ERR_NO_MEMORY", `cannot allocate ${length} bytes`, { cause });
}

export function copyOf(source: Uint8Array, start: number, end: number): Uint8Array {
  const bytes = allocateUnfilled(end - start);
  copy(bytes, 0, source, start, end);
  return bytes;
}

/** As `copy`, but by words: `view` covers `target`. */
export function copyIn(
  target: Uint8Array,
  view: DataView,
  at: number,
  source: Uint8Array,
  start: number,
  end: number,
): void {
  const length = end - start;
  if (length > WORD_COPY_BYTES && (length > LOOP_COPY_BYTES || length === source.length)) {
    copyBlock(target, at, source, start, end);
    return;
  }
  for (; start + 4 <= end; start += 4, at += 4) {
    const low = (source[start] ?? 0) | ((source[start + 1] ?? 0) << 8);
    const high = (source[start + 2] ?? 0) | ((source[start + 3] ?? 0) << 8);
    view.setInt32(at, low | (high << 16), true);
  }
  while (start < end) view.setUint8(at++, source[start++] ?? 0);
}

/**
 * As `copyOf`, but by words: `view` covers `source`. The copy goes to the start of `into`, if there
 * is one.
 */
export function copyOut(
  source: Uint8Array,
  view: DataView,
  start: number,
  end: number,
  into: Uint8Array | undefined,
): Uint8Array {
  const length = end - start;
  const target = into ?? allocateUnfilled(length);
  let done = 0;
  for (; length <= LOOP_COPY_BYTES && done + 4 <= length; done += 4) {
    const word = view.getInt32(start + done, true);
    target[done] = word;
    target[done + 1] = word >> 8;
    target[done + 2] = word >> 16;
    target[done + 3] = word >> 24;
  }
  if (done < length) copy(target, done, source, start + done, end);
  return prefixOf(target, length);
}

export function dataViewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
}

/** Orders two byte strings as `memcmp` does, the shorter first on a tie. */
export function compareBytes(a: Uint8Array, b: Uint8Array): number {
  for (let index = 0; index < Math.min(a.length, b.length); index++) {
    const difference = (a[index] ?? 0) - (b[index] ?? 0);
    if (difference !== 0) return difference;
  }
  return a.length - b.length;
}
