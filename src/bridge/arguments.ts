import { isList, toBuffers } from "../base/bytes.js";
import { invalid } from "../base/errors.js";
import type { Worker } from "../index.js";

export function workerArgument(value: Worker): Worker {
  if (typeof (value as Partial<Worker> | null | undefined)?.onAm === "function") return value;
  throw invalid("the first argument must be a Worker, from createWorker()");
}

/** The buffers of a `Data`, which is one or a list. */
export function dataArgument(value: unknown, name: string): readonly Uint8Array[] {
  const buffers = toBuffers(Array.isArray(value) ? listArgument(value, name) : value, name);
  return isList(buffers) ? buffers : [buffers];
}

/** A copy, in which a hole is undefined. */
export function listArgument<T>(value: readonly T[], name: string): T[] {
  if (Array.isArray(value)) return Array.from<T>(value);
  throw invalid(`${name} must be an array`);
}

export function signedArgument(value: unknown, name: string): bigint {
  if (typeof value === "bigint" || Number.isSafeInteger(value))
    return BigInt(value as bigint | number);
  throw invalid(`${name} must be a bigint or a safe integer`);
}
