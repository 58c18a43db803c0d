import { copyOf, kindOf } from "../../base/bytes.js";
import { invalid } from "../../base/errors.js";
import { show } from "../../base/text.js";

/** The buffers that go with each marked value. Most programs mark none. */
let marks: WeakMap<object, readonly ArrayBuffer[]> | undefined;

/**
 * Gives `value`, marked so that sending it in an argument, a result or an item gives up `buffers`.
 * They are then detached, as by `postMessage`, and need no copy.
 */
export function transfer<T extends object>(value: T, buffers: readonly ArrayBufferLike[]): T {
  if (Object(value) !== value) throw invalid(`transfer takes an object, not ${show(value)}`);
  if (!Array.isArray(buffers))
    throw invalid(`transfer takes a list of buffers, not ${show(buffers)}`);
  for (const buffer of buffers as unknown[])
    if (kindOf(buffer) !== "[object ArrayBuffer]")
      throw invalid(`transfer takes ArrayBuffers, such as an array's .buffer, not ${show(buffer)}`);
  (marks ??= new WeakMap()).set(value, [...new Set(buffers as ArrayBuffer[])]);
  return value;
}

export function hasMarks(): boolean {
  return marks !== undefined;
}

/** The buffers that `value` is marked with. The mark holds for one send. */
export function takeMark(value: object): readonly ArrayBuffer[] | undefined {
  const buffers = marks?.get(value);
  if (buffers) marks?.delete(value);
  return buffers;
}

/** Detaches the buffer, and gives its successor. One that cannot be, such as the pool of small `Buffer`s, is copied. */
export function detach(buffer: ArrayBuffer): ArrayBuffer {
  try {
    return structuredClone(buffer, { transfer: [buffer] });
  } catch {
    return buffer.slice(0);
  }
}

/** By the object that stands for a view's shared memory: where the view begins, and what it held. */
const snapshots = new WeakMap<ArrayBufferLike, { offset: number; bytes: Uint8Array }>();

/** A view of the same shared memory. If it is later sent where it has to be copied, it has today's bytes. */
export function withSnapshot(view: Uint8Array): Uint8Array {
  const twin = structuredClone(view);
  snapshots.set(twin.buffer, { offset: view.byteOffset, bytes: copyOf(view, 0, view.length) });
  return twin;
}

export function snapshotOf({ buffer, byteOffset, length }: Uint8Array): Uint8Array | undefined {
  const { offset, bytes } = snapshots.get(buffer) ?? {};
  return offset === byteOffset && bytes?.length === length ? bytes : undefined;
}
