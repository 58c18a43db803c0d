import { parseArgs } from "node:util";
import { escapeText } from "../index.js";
import { messageOf, NotSupported, UsageError } from "./command.js";

/** One flag: its spelling, its line in the help, and its effect on the settings. */
export interface Flag<Settings> {
  /** One letter for `-x`, or a word for `--word`. */
  readonly name: string;
  /** What the help calls its value. Without this it takes none. */
  readonly value?: string;
  /** Without this it is left out of the help. */
  readonly help?: string;
  /** No message repeats its value. */
  readonly secret?: boolean;
  /** Throws a UsageError to refuse; the flag and its value are put before the message. */
  readonly read: (text: string) => Partial<Settings>;
}

export interface ParsedFlags<Settings> {
  /** What the flags set. The last of a repeated flag wins. */
  readonly changes: Partial<Settings>;
  /** Each value given, in order, by flag name. */
  readonly values: (name: string) => string[];
  readonly positionals: readonly string[];
  /** A message for each flag that is not supported. The caller decides what that stops. */
  readonly refusals: readonly string[];
}

export function parseFlags<Settings>(
  args: readonly string[],
  flags: readonly Flag<Settings>[],
): ParsedFlags<Settings> {
  const options = Object.fromEntries(
    flags.map(({ name, value }) => [name, { type: value ? "string" : "boolean" } as const]),
  );
  // Strict mode would check the same things, but explains them at length and in its own terms.
  const { tokens, positionals } = parseArgs({
    args: [...args],
    options,
    strict: false,
    tokens: true,
  });
  const given = tokens.filter((token) => token.kind === "option");

  const changes: Partial<Settings> = {};
  const refusals: string[] = [];
  for (const { name, rawName, value } of given) {
    const flag = flags.find((candidate) => candidate.name === name);
    if (!flag) throw new UsageError(`unknown option ${escapeText(rawName)}; see --help`);
    if (flag.value && value === undefined) {
      throw new UsageError(`${rawName} needs a value: ${rawName} ${flag.value}`);
    }
    if (!flag.value && value !== undefined) throw new UsageError(`${rawName} takes no value`);
    const asTyped =
      value === undefined || flag.secret ? rawName : `${rawName} ${escapeText(value)}`;
    try {
      Object.assign(changes, flag.read(value ?? ""));
    } catch (error) {
      const message = `${asTyped}: ${messageOf(error)}`;
      if (!(error instanceof NotSupported)) throw new UsageError(message, { cause: error });
      refusals.push(message);
    }
  }
  const values = (name: string): string[] =>
    given.flatMap((token) => (token.name === name ? (token.value ?? []) : []));
  return { changes, values, positionals, refusals };
}

/** Makes whatever `action` throws a UsageError that begins with `place`. */
export function within<T>(place: string, action: () => T): T {
  try {
    return action();
  } catch (error) {
    throw new UsageError(`${place}: ${messageOf(error)}`, { cause: error });
  }
}

export function describeFlags(flags: readonly Flag<unknown>[]): string[] {
  return flags.flatMap(({ name, value = "", help }) => {
    const spelling = `${name.length === 1 ? "-" : "--"}${name} ${value}`;
    return help ? `  ${spelling.padEnd(22)}${help}` : [];
  });
}

export function readInteger(text: string, max = Number.MAX_SAFE_INTEGER): number {
  if (!/^\d+$/.test(text)) throw new UsageError("expected a whole number, in digits only");
  if (Number(text) > max) throw new UsageError(`expected at most ${max}`);
  return Number(text);
}

/** `HOST:PORT`, with an IPv6 host in brackets. Undefined for text of any other form. */
export function readHostAndPort(text: string): { host: string; port: number } | undefined {
  const [, bracketed, plain, port] = /^(?:\[(.+)\]|([^:]+)):(\d+)$/.exec(text) ?? [];
  const host = bracketed ?? plain;
  if (host === undefined || port === undefined) return undefined;
  if (Number(port) < 1 || Number(port) > 65_535)
    throw new UsageError("expected HOST:PORT, with a port of at least 1 and at most 65535");
  return { host, port: Number(port) };
}

/** A number of bytes. As in UCX's variables, `k`, `m` and `g` are powers of 1024. */
export function readSize(text: string): number {
  const [, digits, unit = ""] = /^(\d+)(?:([kmg])i?)?b?$/i.exec(text) ?? [];
  if (digits === undefined)
    throw new UsageError("expected a whole number of bytes, such as 512, 4k or 1M");
  const scale = 1024 ** ["", "k", "m", "g"].indexOf(unit.toLowerCase());
  return scale * readInteger(digits, Math.floor(Number.MAX_SAFE_INTEGER / scale));
}

export function readDecimal(text: string, max: number): number {
  if (!/^(\d+\.?\d*|\.\d+)$/.test(text) || Number(text) > max) {
    throw new UsageError(`expected a number from 0 to ${max}`);
  }
  return Number(text);
}

const MAX_TIMEOUT_SECONDS = 86_400;

/** Seconds, as milliseconds. */
export function readTimeout(text: string): number {
  return 1000 * readDecimal(text, MAX_TIMEOUT_SECONDS);
}

export function readChoice<Choice extends string>(
  text: string,
  choices: readonly Choice[],
): Choice {
  const choice = choices.find((candidate) => candidate === text);
  if (choice === undefined) throw new UsageError(`expected ${choices.join(" or ")}`);
  return choice;
}
