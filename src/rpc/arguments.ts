// The checks of options that clients and servers share.

import { invalid } from "../base/errors.js";
import { optionCheck, type OptionCheck } from "../base/options.js";
import { show } from "../base/text.js";
import { integerArgument } from "../worker/arguments.js";
import type { StopOptions } from "./types.js";

export function stopOptionCheck(call: string): OptionCheck {
  return optionCheck<StopOptions>(call, { force: "flag", signal: "value" });
}

/** Infinity if it is not given. */
export function limitArgument(value: unknown, name: string, min = 1): number {
  return value === undefined || value === Infinity ? Infinity : integerArgument(value, name, min);
}

/** It may be what is left of another call's time, and so a fraction or past. */
export function timeoutArgument(value: unknown): number | undefined {
  if (value === undefined || (typeof value === "number" && !Number.isNaN(value))) return value;
  throw invalid(`timeoutMs must be a number of milliseconds, not ${show(value)}`);
}

export function checkInterceptor(value: unknown): void {
  if (value !== undefined && typeof value !== "function")
    throw invalid(`intercept must be a function (argument, call, next), not ${show(value)}`);
}
