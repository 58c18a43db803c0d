// Why a value cannot be sent, with the path to the part that cannot.

import { invalid, type UcxError } from "../../base/errors.js";
import { escapeText, show } from "../../base/text.js";

const MAX_PATH_SHOWN = 8;
export const ONLY_FOR_THREADS =
  "a SharedArrayBuffer, which only a call to another thread can share; send a view to copy it";
export const HALF_A_PAIR = /\p{Surrogate}/gu;

/** A value that cannot be sent. Its path grows as the error passes each container. */
export class Refusal extends Error {
  readonly path: (string | number)[] = [];
}

export function refuseSymbolKeys(fields: object): void {
  for (const symbol of Object.getOwnPropertySymbols(fields))
    if (Object.prototype.propertyIsEnumerable.call(fields, symbol))
      throw new Refusal(`has the key ${String(symbol)}, which is a symbol`);
}

/** What a reader of plain MessagePack makes of a prepared key: text, or else a value of these contents. */
function keyText(key: unknown): string {
  if (typeof key !== "object" || key === null) return String(key).replace(HALF_A_PAIR, "\ufffd");
  const spell = (_: string, part: unknown): unknown =>
    part instanceof Map ? [...part] : typeof part === "bigint" ? Number(part) : part;
  return ` ${JSON.stringify(key, spell)}`;
}

export function refuseCollisions(keys: readonly unknown[]): void {
  const seen = new Set<string>();
  for (const text of keys.map(keyText)) {
    if (seen.has(text)) throw new Refusal(`has two keys that would both be ${show(text)}`);
    seen.add(text);
  }
}

/** The error for the program, from a refusal or from what a getter or msgpackr threw. */
export function cannotEncode(error: unknown): UcxError {
  let why = String((error as Partial<Error> | undefined)?.message ?? error);
  if (error instanceof Refusal) {
    const steps = error.path.map((key) => (typeof key === "number" ? `[${key}]` : `.${key}`));
    const cut = steps.length > MAX_PATH_SHOWN ? "..." : "";
    why = `value${steps.slice(0, MAX_PATH_SHOWN).join("")}${cut} ${why}`;
  } else if (why.includes("call stack")) why = "it is nested too deeply";
  const problem = invalid(`value cannot be encoded as MessagePack: ${escapeText(why)}`);
  return Object.assign(problem, { cause: error });
}
