import { invalid } from "../../base/errors.js";
import { show } from "../../base/text.js";
import { define } from "./fields.js";

/** An error has these without listing them among its keys. */
export const HIDDEN_FIELDS: readonly string[] = ["name", "message", "stack", "cause", "errors"];

/** What a call rejects with if its handler throws. Throw one to give the caller all of its fields. */
export class RemoteError extends Error {
  /** The error's own fields, such as `code`. */
  readonly [field: string]: unknown;

  /** Each of `fields` becomes a field of the error. */
  constructor(message?: string, fields?: Readonly<Record<string, unknown>>) {
    super(message);
    const given: unknown = fields ?? {};
    if (typeof given !== "object" || Array.isArray(given))
      throw invalid(`the fields of a RemoteError must be an object, not ${show(given)}`);
    for (const [key, value] of Object.entries(given as object))
      define(this, key, value, !HIDDEN_FIELDS.includes(key));
  }
}
define(RemoteError.prototype, "name", "RemoteError", false);
