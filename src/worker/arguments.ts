import { toBuffers, type Buffers, type Data } from "../base/bytes.js";
import { bindTo } from "../base/context.js";
import { invalid } from "../base/errors.js";
import { optionCheck, type OptionCheck } from "../base/options.js";
import { throwIfAborted } from "../base/signals.js";
import { show } from "../base/text.js";
import { toU64, U64_MAX, type U64 } from "../base/u64.js";
import type { Reporter } from "../protocols/peer/reporter.js";
import type { Pattern } from "../protocols/transfer/waiting.js";

/** A 64-bit tag. A number must be a safe integer. */
export type Tag = bigint | number;

/** Taken by every call that returns a promise or an iterator. */
export interface AbortOptions {
  /** Aborts the call, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

/** Options for the bytes of one message. */
export interface IntoOptions extends AbortOptions {
  /** Where to put the bytes. Without it ucxjs allocates, and any size is taken. */
  readonly into?: Data | undefined;
}

/** Which tags to take. */
export interface MaskOptions {
  /** The bits of the tag that must agree. Default: all of them. */
  readonly mask?: Tag | undefined;
}

/** The options of a call that has only a signal. */
export function signalOnly(call: string): OptionCheck {
  return optionCheck<AbortOptions>(call, { signal: "value" });
}

export const checkReceive = optionCheck<IntoOptions>("receive", { into: "value", signal: "value" });

let lastBigInt = 0n;
let lastU64: U64 = 0;

export function u64Argument(value: unknown, name: string): U64 {
  if (typeof value === "number" && Number.isSafeInteger(value) && value >= 0) return value;
  return bigintArgument(value, name);
}

function bigintArgument(value: unknown, name: string): U64 {
  if (value === lastBigInt) return lastU64;
  if (typeof value !== "bigint" || value < 0n || value > U64_MAX) {
    throw invalid(
      `${name} must be a bigint from 0 to 2^64 - 1 or a safe integer from 0, not ${show(value)}`,
    );
  }
  lastBigInt = value;
  return (lastU64 = toU64(value));
}

/** Undefined for all ones. A negative mask counts as two's complement, so that `~0xffn` works. */
export function maskArgument(value: unknown): bigint | undefined {
  return value === undefined ? undefined : givenMask(value);
}

function givenMask(value: unknown): bigint | undefined {
  const signed = (typeof value === "bigint" || Number.isSafeInteger(value)) && (value as Tag) < 0;
  const mask = signed
    ? BigInt.asUintN(64, BigInt(value as Tag))
    : BigInt(u64Argument(value, "mask"));
  return mask === U64_MAX ? undefined : mask;
}

export function patternArgument(tag: unknown, options: MaskOptions | undefined): Pattern {
  return { key: u64Argument(tag, "tag"), mask: maskArgument(options?.mask) };
}

export function integerArgument(
  value: unknown,
  name: string,
  min = 0,
  max = Number.MAX_SAFE_INTEGER,
): number {
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max)
    return value;
  const range = max === Number.MAX_SAFE_INTEGER ? `from ${min}` : `from ${min} to ${max}`;
  throw invalid(`${name} must be an integer ${range}, not ${show(value)}`);
}

export function amIdArgument(value: unknown): number {
  return integerArgument(value, "id", 0, 0xffff);
}

export function choiceArgument<T>(value: unknown, name: string, choices: readonly T[]): T {
  if (choices.includes(value as T)) return value as T;
  throw invalid(`${name} must be one of ${choices.map(show).join(", ")}, not ${show(value)}`);
}

export function textArgument(value: unknown, name: string): string {
  if (typeof value === "string" && value !== "") return value;
  throw invalid(`${name} must be a string that is not empty, not ${show(value)}`);
}

export function assertFunction(value: unknown, name: string): void {
  if (typeof value !== "function") throw invalid(`${name} must be a function, not ${show(value)}`);
}

export function intoArgument(options: IntoOptions | undefined): Buffers | undefined {
  const into = options?.into;
  return into === undefined ? undefined : toBuffers(into, "into");
}

/** Throws the reason of a signal that has aborted already. */
export function signalArgument(options: AbortOptions | undefined): AbortSignal | undefined {
  const signal = options?.signal;
  return signal === undefined ? undefined : liveSignal(signal);
}

/** By shape, as Node checks it: a test environment or a polyfill has a class of its own. */
function liveSignal(value: unknown): AbortSignal | undefined {
  if (value === null) return undefined;
  const signal = value as AbortSignal;
  if (typeof signal.aborted !== "boolean" || typeof signal.addEventListener !== "function")
    throw invalid(`signal must be an AbortSignal, not ${show(value)}`);
  throwIfAborted(signal);
  return signal;
}

/** As in `node:net`, a port may be text, which is what the environment and a URL have. */
export function portArgument(value: unknown, min: number): number {
  const port = typeof value === "string" && /^\s*\d+\s*$/.test(value) ? Number(value) : value;
  return integerArgument(port, "port", min, 65535);
}

/**
 * A callback of the program's, tied to the asynchronous context in which it is registered.
 * @internal
 */
export function handlerArgument<A, R>(
  { captureContext }: Reporter,
  value: (argument: A) => R,
  name = "handler",
): (argument: A) => R {
  assertFunction(value, name);
  return bindTo(captureContext(), value);
}

/** Turns a bad argument into a rejection. Unlike an async function, it keeps a promise `quiet`. */
export function promised<T>(call: () => Promise<T>): Promise<T> {
  try {
    return call();
  } catch (error) {
    return Promise.reject(error);
  }
}
