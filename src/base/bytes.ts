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
  /** Keeps a buffer that several messages share from being transferred to another thread. */
  pin(buffer: ArrayBuffer): void;
}

let hooks: MemoryHooks | undefined;

export function setMemoryHooks(runtime: MemoryHooks): void {
  hooks = runtime;
}

function kindOf(value: unknown): string {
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
  if (value instanceof Uint8Array) return value;
  if (!Array.isArray(value)) return toBytes(value, name);
  return value.map((part, index) => toBytes(part, `${name}[${index}]`));
}

export function lengthOf(buffers: Buffers): number {
  if (buffers instanceof Uint8Array) return buffers.length;
  return buffers.reduce((sum, part) => sum + part.length, 0);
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
const LARGE_COPY_BYTES = 512;

export function copy(
  target: Uint8Array,
  at: number,
  source: Uint8Array,
  start: number,
  end: number,
): void {
  const length = end - start;
  if (length <= LOOP_COPY_BYTES) {
    for (let index = 0; index < length; index++) target[at + index] = source[start + index] ?? 0;
    return;
  }
  const part = length === source.length ? source : viewOf(source, start, end);
  if (hooks && length >= LARGE_COPY_BYTES) hooks.copyLarge(target, at, part);
  else target.set(part, at);
}

export function scatter(source: Uint8Array, targets: readonly Uint8Array[]): void {
  let start = 0;
  for (const target of targets) {
    const end = Math.min(start + target.length, source.length);
    copy(target, 0, source, start, end);
    start = end;
  }
}

const SLAB_BYTES = 32 * 1024;
const SLAB_SLICE_BYTES = 4096;
let slab = new ArrayBuffer(0);
let slabUsed = 0;

/** Zeroed bytes at an 8-byte boundary. Small ones are cut from a slab, which is never reused. */
export function allocate(length: number): Uint8Array {
  if (length > SLAB_SLICE_BYTES) return allocatePrivate(length);
  if (slabUsed + length > slab.byteLength) {
    slab = new ArrayBuffer(SLAB_BYTES);
    slabUsed = 0;
    hooks?.pin(slab);
  }
  const bytes = new Uint8Array(slab, slabUsed, length);
  slabUsed += (length + 7) & ~7;
  return bytes;
}

function allocatePrivate(length: number): Uint8Array {
  try {
    return new Uint8Array(length);
  } catch (cause) {
    throw new UcxError("UCS_ERR_NO_MEMORY", `cannot allocate ${length} bytes`, { cause });
  }
}

export function copyOf(source: Uint8Array, start: number, end: number): Uint8Array {
  const bytes = allocate(end - start);
  copy(bytes, 0, source, start, end);
  return bytes;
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
