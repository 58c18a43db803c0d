import { encodeParcel } from "../protocols/objects/encode.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";

/** What a handler threw, with its name, message, own fields and stack. */
export class RemoteError extends Error {
  /** The error's own fields, such as `code`. */
  readonly [field: string]: unknown;
}
define(RemoteError.prototype, "name", "RemoteError", false);

/** Errors do not list these among their keys. */
const HIDDEN_FIELDS = ["cause", "errors"];
const TEXTS = ["name", "message", "stack"];

function define(error: Error, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(error, key, { value, enumerable, writable: true, configurable: true });
}

/** Any value can be thrown. A field that cannot be read or encoded is left out. */
export function packError(thrown: unknown, withStack: boolean): Parcel {
  const error = (
    typeof thrown === "object" && thrown !== null ? thrown : { message: String(thrown) }
  ) as Record<string, unknown>;
  const fields = new Map<string, unknown>();
  for (const key of new Set([...TEXTS, ...Object.keys(error), "code", ...HIDDEN_FIELDS])) {
    try {
      if (!(key in error) || (key === "stack" && !withStack)) continue;
      encodeParcel(error[key]);
      fields.set(key, error[key]);
    } catch {
      // The rest of the error says more than a complaint about this field would.
    }
  }
  return encodeParcel(fields, withStack);
}

export function unpackError(value: unknown): RemoteError {
  const fields = value instanceof Map ? (value as Map<unknown, unknown>) : new Map();
  const [name = "Error", message = "", stack] = TEXTS.map((key) => {
    const text: unknown = fields.get(key);
    return typeof text === "string" ? text : undefined;
  });
  const error = new RemoteError(message);
  define(error, "name", name, false);
  define(error, "stack", stack ?? `${name}: ${message}`, false);
  for (const [key, field] of fields)
    if (typeof key === "string" && !TEXTS.includes(key))
      define(error, key, field, !HIDDEN_FIELDS.includes(key));
  return error;
}
