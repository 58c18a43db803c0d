/** One kind of value that a `UCX_*` variable can have, spelled as UCX's own parser takes it. */
export interface Syntax<T> {
  /** Finishes "it takes ...". */
  readonly takes: string;
  /** Undefined for text that is no such value. */
  read(text: string): T | undefined;
  /** Whether some release of UCX starts with this text, which `read` has refused. */
  readonly passesInUcx?: (text: string) => boolean;
}

/** Leaves the choice to ucxjs. */
export const AUTO = "auto";
export type Auto = typeof AUTO;

/** Names to use, or with `exclude` names to avoid. `all` is the exclusion of none. */
export interface AllowList {
  readonly exclude: boolean;
  readonly names: readonly string[];
}

const SIZE = /^\+?(\d+)(?:([bkmgt])b?)?$/i;
const TIME = /^\+?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(m|s|ms|us|ns)?$/i;
const UNIT_MS: Partial<Record<string, number>> = { m: 60_000, s: 1000, ms: 1, us: 1e-3, ns: 1e-6 };
/** UCX cuts a list off here. */
const MAX_LIST_LENGTH = 128;

function readSpecial(text: string): number | Auto | undefined {
  const word = text.toLowerCase();
  if (word === "inf") return Infinity;
  return word === AUTO ? AUTO : undefined;
}

function readList(text: string): string[] {
  return text
    .split(",")
    .map((item) => item.trim())
    .filter((item) => item !== "");
}

export const boolean: Syntax<boolean> = {
  takes: "y, yes, on or 1; or n, no, off or 0",
  read(text) {
    if (/^(y|yes|on|1)$/i.test(text)) return true;
    return /^(n|no|off|0)$/i.test(text) ? false : undefined;
  },
};

/** In bytes. */
export const size: Syntax<number | Auto> = {
  takes: "a size such as 8192, 8k or 1MB; inf; or auto",
  read(text) {
    if (/^-0*[1-9]\d*$/.test(text)) return Infinity; // UCX reads it into an unsigned number.
    const [, digits, unit = "b"] = SIZE.exec(text) ?? [];
    if (digits === undefined) return readSpecial(text);
    const bytes = Number(digits) * 1024 ** "bkmgt".indexOf(unit.toLowerCase());
    return Number.isSafeInteger(bytes) ? bytes : Infinity;
  },
};

export function sizeBetween(min: number, max: number): Syntax<number | Auto> {
  return {
    takes: `a size from ${min} to ${max} bytes, such as 8192 or 64k; or auto`,
    read(text) {
      const value = size.read(text);
      return typeof value === "number" && (value < min || value > max) ? undefined : value;
    },
  };
}

/** In milliseconds. */
export const time: Syntax<number | Auto> = {
  takes: "a time above 0 such as 20 (seconds), 1.5m, 20s, 500ms, 10us or 10ns; inf; or auto",
  read(text) {
    const [, number, unit = "s"] = TIME.exec(text) ?? [];
    if (number === undefined) return readSpecial(text);
    const ms = Number(number) * (UNIT_MS[unit] ?? NaN);
    return ms > 0 ? ms : undefined;
  },
  passesInUcx: (text) => /^-?(0x[\da-f]+|[\d.]+(e[-+]?\d+)?(m|s|ms|us|ns)?)$/.test(text),
};

export const count: Syntax<number> = {
  takes: "a whole number",
  read: (text) => (/^\+?(\d+|0x[\da-f]+)$/i.test(text) ? Number(text.replace("+", "")) : undefined),
  passesInUcx: (text) => /^[-+]?\d/.test(text),
};

export const portRange: Syntax<readonly [number, number]> = {
  takes: "a port or a rising range of ports, such as 40000-40009; or 0 for any",
  read(text) {
    const [, from, to = from] = /^\+?(\d+)(?:\s*-\s*\+?(\d+))?$/.exec(text) ?? [];
    const [first, last] = [Number(from), Number(to)];
    return first <= last && last <= 65_535 ? [first, last] : undefined;
  },
  // It ignores what follows a number, and cuts a port down to 16 bits.
  passesInUcx(text) {
    const [, first, last = first] = /^\+?(\d+)[^-]*(?:-\s*\+?(\d+)[^-]*)?$/.exec(text) ?? [];
    return Number(first) <= Number(last);
  },
};

export function word<T extends string>(words: readonly T[]): Syntax<T> {
  return {
    takes: `one of ${words.join(", ")}`,
    read: (text) => words.find((each) => each === text.toLowerCase()),
  };
}

export function listOf<T>(item: Syntax<T>): Syntax<T[]> {
  return {
    takes: `a list with commas, each item ${item.takes}`,
    read(text) {
      const items = readList(text).map((each) => item.read(each));
      return items.length > 0 && items.every((each) => each !== undefined) ? items : undefined;
    },
  };
}

/** A value for each key, in order. One that is given without a key serves those not named. */
export function keyed<T>(keys: readonly string[], item: Syntax<T>): Syntax<T[]> {
  return {
    takes: `${item.takes}; or one for each key, as in ${keys.map((key) => `${key}:VALUE`).join(",")}`,
    read(text) {
      const given = new Map<string | undefined, string>();
      for (const entry of readList(text)) {
        const [, key, value = ""] = /^(?:([^:]*):)?(.*)$/s.exec(entry) ?? [];
        if (key !== undefined && !keys.includes(key)) return undefined;
        given.set(key, value);
      }
      const values = keys.map((key) => item.read(given.get(key) ?? given.get(undefined) ?? ""));
      return values.every((value) => value !== undefined) ? values : undefined;
    },
  };
}

/** `eth[0-2]` stands for eth0, eth1 and eth2. */
function expandRange(name: string): string[] {
  const [, prefix = "", from, to, suffix = ""] =
    /^([^[\]]*)\[(\d+)-(\d+)\]([^[\]]*)$/.exec(name) ?? [];
  const count = Math.min(Number(to) - Number(from) + 1, MAX_LIST_LENGTH);
  if (!(count > 0)) return [name];
  return Array.from({ length: count }, (_, index) => `${prefix}${Number(from) + index}${suffix}`);
}

export const allowList: Syntax<AllowList> = {
  takes: "names with commas between them, the same after ^ to exclude them, or all by itself",
  read(text) {
    const exclude = text.startsWith("^");
    const names = readList(text.slice(Number(exclude))).flatMap(expandRange);
    if (names[0] === "all") return names.length === 1 ? { exclude: true, names: [] } : undefined;
    return names.length > 0 ? { exclude, names } : undefined;
  },
};

/** For a variable with which UCX starts whatever it holds. */
export function lenient<T>(kind: Syntax<T>): Syntax<T> {
  return { ...kind, passesInUcx: () => true };
}
