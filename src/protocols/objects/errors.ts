import { addExtension, Type } from "./msgpackr.js";

// An error is the list that ucxjs 0.1.0 reads: its name, message and cause, and an AggregateError's
// errors. A fifth item, which that release ignores, has the rest.

const CLASSES = new Map<unknown, ErrorConstructor>(
  Object.entries({ EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError }),
);

interface Details {
  readonly kind?: unknown;
  readonly stack?: unknown;
  readonly fields?: unknown;
}

export class RichError {
  constructor(readonly items: unknown) {}
}

/** The language's own class that it is or extends. By name, as it may be of another realm. */
function kindOf(error: Error): string {
  for (
    let parent: object | null = error;
    (parent = Object.getPrototypeOf(parent) as object | null);
  ) {
    const { name } = parent.constructor;
    if (name === "AggregateError" || CLASSES.has(name)) return name;
  }
  return "Error";
}

export function itemsOf(error: Error, withStack: boolean): unknown[] {
  const { name, message, cause } = error;
  const stack = withStack ? error.stack : `${name}: ${message}`;
  const kind = kindOf(error);
  const errors = kind === "AggregateError" ? (error as AggregateError).errors : undefined;
  // An assigned cause is a field too, and a long chain of them must not double at each link.
  const fields = Object.entries<unknown>(error as object as Record<string, unknown>).map(
    ([key, value]) => [key, key === "cause" ? null : value],
  );
  return [
    name,
    message,
    cause,
    errors,
    { kind, stack, fields: Object.fromEntries(fields) as object },
  ];
}

export function fieldsOf(error: Error): object {
  const { name, message, cause, errors } = error as AggregateError;
  const fields: Record<string, unknown> = { name, message, ...(error as object) };
  if (cause !== undefined) fields.cause = cause;
  if (kindOf(error) === "AggregateError") fields.errors = errors;
  return fields;
}

function define(error: Error, key: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(error, key, { value, enumerable, writable: true, configurable: true });
}

function rebuild(items: unknown): Error {
  if (!Array.isArray(items)) throw new Error("an error is not a list");
  const [name, message, cause, errors, details] = items as [
    unknown,
    unknown,
    unknown,
    unknown,
    Details?,
  ];
  const { kind = name, stack, fields } = details ?? {};
  const Class = CLASSES.get(kind) ?? Error;
  const error =
    kind === "AggregateError"
      ? new AggregateError(Array.isArray(errors) ? errors : [])
      : new Class();
  if (message !== "") define(error, "message", message, false);
  if (name !== error.name) define(error, "name", name, false);
  if (cause !== undefined) define(error, "cause", cause, false);
  if (details) define(error, "stack", stack, false);
  // A string or an array would stand for a field with each of its bytes.
  if (typeof fields === "object" && fields?.constructor !== Array && !ArrayBuffer.isView(fields))
    for (const [key, value] of Object.entries(fields ?? {}))
      define(error, key, key === "cause" ? cause : value, true);
  return error;
}

addExtension<RichError>({
  type: Type.Error,
  Class: RichError,
  write: ({ items }) => items,
  read: rebuild,
});
