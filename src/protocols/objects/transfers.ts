import { kindOf } from "../../base/bytes.js";
import { invalid } from "../../base/errors.js";
import { show } from "../../base/text.js";

/** The buffers that go with each marked value. Most programs mark none. */
let marks: WeakMap<object, readonly ArrayBuffer[]> | undefined;

/**
 * Gives `value`, marked so that sending it as an argument, a result or an item gives up `buffers`.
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

/** The buffers that `value` is marked with. The mark holds for one send. */
export function takeMark(value: unknown): readonly ArrayBuffer[] | undefined {
  const buffers = marks?.get(value as object);
  if (buffers) marks?.delete(value as object);
  return buffers;
}

/** Detaches the buffers, and gives the successor of each. */
export function detach(buffers: readonly ArrayBuffer[]): Map<ArrayBuffer, ArrayBuffer> {
  const successors = structuredClone([...buffers], { transfer: [...buffers] });
  return new Map(successors.map((successor, index) => [buffers[index] as ArrayBuffer, successor]));
}
