// An error travels as three parts: its kind, the fields that it does not list, and those that it does.

import { kindOf } from "../../base/bytes.js";
import { define, expectIndexes, isFields, startsWithDigit, type Fields } from "./fields.js";
import { HIDDEN_FIELDS, RemoteError } from "./remote-error.js";

export type ErrorParts = [kind: string, hidden: Fields, listed: Fields];

/** The kind of a `RemoteError` that the program has made, whose fields are meant for callers. */
export const DELIBERATE = "RemoteError";
/** The kind of a `RemoteError` that stands for anything else that a handler threw. */
export const THROWN = "Thrown";

const MAKERS = new Map<unknown, () => Error>([
  ...[EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError].map(
    (Class) => [Class.name, () => new Class()] as const,
  ),
  ["AggregateError", () => new AggregateError([])],
]);

/** The errors that have arrived with the kind `THROWN`. */
const standIns = new WeakSet<object>();

export function isError(value: object): value is Error {
  return value instanceof Error || /^\[object (Error|DOMException)]$/.test(kindOf(value));
}

/** The language's own class that it is or extends. By name, as it may be of another realm. */
function kindOfError(error: object): string {
  if (error instanceof RemoteError) return standIns.has(error) ? THROWN : DELIBERATE;
  for (let parent: unknown = error; (parent = Object.getPrototypeOf(parent));) {
    const name = (parent as { constructor?: { name?: string } }).constructor?.name;
    if (name !== undefined && MAKERS.has(name)) return name;
  }
  return "Error";
}

/** Of an error that is not sent `whole`, only what the program has meant for strangers. */
export function partsOf(error: object, whole: boolean): ErrorParts {
  const kind = kindOfError(error);
  const source = error as Fields;
  const hasFields = whole || kind === DELIBERATE;
  const listed: Fields = hasFields ? { ...error } : {};
  const hidden: Fields = {};
  for (const key of HIDDEN_FIELDS) {
    const isText = key === "name" || key === "message";
    if (Object.hasOwn(listed, key) || !(key in error)) continue;
    if (!isText && !(key === "stack" ? whole : hasFields)) continue;
    const value = source[key];
    if (hasFields || typeof value === "string") hidden[key] = value;
  }
  // It may be a getter of the class, as in a DOMException.
  const code = Object.hasOwn(listed, "code") ? undefined : source.code;
  if (typeof code === "string" || typeof code === "number") listed.code = code;
  return [kind, hidden, listed];
}

/** What stands for it in plain MessagePack. */
export function fieldsOf(error: Error): object {
  const { name, message, cause, errors } = error as AggregateError;
  const fields: Fields = { name, message, ...(error as object) };
  if (cause !== undefined) fields.cause = cause;
  if (kindOfError(error) === "AggregateError") fields.errors = errors;
  return fields;
}

/** Its stack would be replaced, and capturing one takes longer than all the rest. */
function blankError(kind: unknown): Error {
  const limit: unknown = Reflect.get(Error, "stackTraceLimit");
  if (limit !== undefined) Reflect.set(Error, "stackTraceLimit", 0);
  try {
    if (kind === DELIBERATE || kind === THROWN) return new RemoteError();
    return MAKERS.get(kind)?.() ?? new Error();
  } finally {
    if (limit !== undefined) Reflect.set(Error, "stackTraceLimit", limit);
  }
}

export function readError([kind, hidden, listed]: unknown[]): Error {
  if (!isFields(hidden) || !isFields(listed)) throw new Error("an error's fields are no object");
  const error = blankError(kind);
  if (kind === THROWN) standIns.add(error);
  const texts = [hidden.name ?? listed.name, hidden.message ?? listed.message];
  define(error, "stack", texts.filter((text) => typeof text === "string").join(": "), false);
  for (const key of HIDDEN_FIELDS) {
    const isInherited = (key === "name" || key === "message") && hidden[key] === error[key];
    if (Object.hasOwn(hidden, key) && !isInherited) define(error, key, hidden[key], false);
  }
  const keys = Object.keys(listed);
  if (keys.some(startsWithDigit)) expectIndexes(error);
  for (const key of keys) define(error, key, listed[key], true);
  return error;
}

/** An error of format version 1, in which a listed `cause` has its value in the third place. */
export function readStoredError([name, message, cause, errors, details]: unknown[]): Error {
  const { kind, stack, fields } = isFields(details) ? details : ({} as Fields);
  const hidden: Fields = { name, message, stack };
  if (cause !== undefined) hidden.cause = cause;
  if (kind === "AggregateError") hidden.errors = errors;
  if (isFields(fields) && Object.hasOwn(fields, "cause")) fields.cause = cause;
  return readError([kind, hidden, fields]);
}
