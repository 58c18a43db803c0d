import { invalid } from "./errors.js";
import { show } from "./text.js";

/** What an option takes: a `"flag"` is true or false, and a `"value"` is checked where it is read. */
export type OptionKinds<Options> = { readonly [Name in keyof Options]-?: "flag" | "value" };

/** Throws unless its argument is undefined, or the options of one call. */
export type OptionCheck = (options: unknown) => void;

/** An object literal, of any realm, and not an instance of a class. */
function isLiteral(value: object): boolean {
  const parent = Object.getPrototypeOf(value) as object | null;
  return parent === Object.prototype || parent === null || Object.getPrototypeOf(parent) === null;
}

/** A misspelt option must not be ignored: it may be a deadline, or keep memory from being written. */
export function optionCheck<Options>(call: string, kinds: OptionKinds<Options>): OptionCheck {
  const known = new Map<string, unknown>(Object.entries(kinds));
  const names = [...known.keys()];
  /** The last name of a value that was met. A loop mostly gives the same one option each time. */
  let usual: string | undefined;
  const check = (options: Record<string, unknown>): void => {
    let hasOption = false;
    for (const name in options) {
      const kind = known.get(name);
      hasOption ||= kind !== undefined;
      if (kind === "value") usual = name;
      if (kind === undefined && isLiteral(options))
        throw invalid(`unknown option ${show(name)} of ${call}; known are ${names.join(", ")}`);
      if (kind === "flag" && options[name] !== undefined && typeof options[name] !== "boolean")
        throw invalid(`${name} must be true or false, not ${show(options[name])}`);
    }
    // An instance may have other fields, but one with no option at all is a misplaced argument.
    if (!hasOption && !isLiteral(options) && !names.some((name) => name in options))
      throw notOptions(options);
  };
  const notOptions = (value: unknown): Error =>
    invalid(`the options of ${call} must be { ${names.join(", ")} }, not ${show(value)}`);
  return (options) => {
    if (options === undefined || options === null) return;
    // A misplaced buffer has a key for each byte.
    if (typeof options !== "object" || ArrayBuffer.isView(options)) throw notOptions(options);
    let isUsual = false;
    for (const name in options) if (!(isUsual = name === usual)) break;
    if (!isUsual) check(options as Record<string, unknown>);
  };
}
