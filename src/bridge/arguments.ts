import { types } from "node:util";
import { UcxError, type Worker } from "../index.js";

export function invalid(message: string): UcxError {
  return new UcxError("UCS_ERR_INVALID_PARAM", message);
}

export function workerArgument(value: Worker): Worker {
  if (typeof (value as Partial<Worker> | null | undefined)?.onAm === "function") return value;
  throw invalid("the first argument must be a Worker, from createWorker()");
}

export function bytesArgument(value: unknown, name: string): Uint8Array {
  if (ArrayBuffer.isView(value))
    return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  if (types.isAnyArrayBuffer(value)) return new Uint8Array(value);
  const hint = typeof value === "string" ? "; encode text with TextEncoder" : "";
  throw invalid(`${name} must be a typed array, DataView or ArrayBuffer${hint}`);
}

/** The buffers of a `Data`, which is one or a list. */
export function dataArgument(value: unknown, name: string): Uint8Array[] {
  if (!Array.isArray(value)) return [bytesArgument(value, name)];
  return Array.from(value, (part, index) => bytesArgument(part, `${name}[${index}]`));
}

export function listArgument<T>(value: readonly T[], name: string): T[] {
  if (Array.isArray(value)) return Array.from<T>(value);
  throw invalid(`${name} must be an array`);
}

export function integerArgument(value: unknown, name: string): bigint {
  if (typeof value === "bigint" || Number.isSafeInteger(value))
    return BigInt(value as bigint | number);
  throw invalid(`${name} must be a bigint or a safe integer`);
}

/** Throws the reason of a signal that has aborted already. */
export function signalArgument(
  options: { readonly signal?: AbortSignal | null | undefined } | undefined,
): AbortSignal | undefined {
  if (ArrayBuffer.isView(options) || !["object", "undefined"].includes(typeof options))
    throw invalid("options must be an object, such as { tag }, { into } or { signal }");
  const signal = options?.signal ?? undefined;
  if (signal && typeof signal.addEventListener !== "function")
    throw invalid("signal must be an AbortSignal");
  if (signal?.aborted) throw signal.reason;
  return signal;
}

export function lengthOf(buffers: readonly Uint8Array[]): number {
  return buffers.reduce((sum, buffer) => sum + buffer.length, 0);
}
