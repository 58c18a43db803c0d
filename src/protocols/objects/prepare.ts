// msgpackr knows values by their constructor, and writes what it does not know as an empty object.
// So it is given a copy that has only what it writes faithfully. All of the program's getters and
// `toJSON` methods run here, once.

import { kindOf, toBytes } from "../../base/bytes.js";
import { fieldsOf, itemsOf, RichError } from "./errors.js";
import { BYTE_KINDS, Format, KnownDate } from "./msgpackr.js";

/** Bytes, with their place in `BYTE_KINDS` if they are to keep their type. */
export class Binary {
  constructor(
    readonly bytes: Uint8Array,
    readonly kind: number | undefined,
  ) {}
}

/** A `Map`, where MessagePack's maps stand for objects. */
export class Entries {
  constructor(readonly pairs: unknown) {}
}

/** msgpackr would write it as the integer 0. */
export class NegativeZero {
  readonly value = -0;
}

/** A value that cannot be sent. Its path grows as the error passes each container. */
export class Refusal extends Error {
  readonly path: (string | number)[] = [];
}

/** Cycles are looked for only from this depth, which few values reach. */
const SHALLOW = 24;
const BOXES = new Set(["Number", "String", "Boolean", "BigInt"]);

export class Preparation {
  private depth = 0;
  private deepAncestors: object[] | undefined = undefined;
  private readonly rich: boolean;

  constructor(
    readonly format: Format,
    private readonly withStacks = true,
  ) {
    this.rich = format !== Format.Plain;
  }

  of(value: unknown): unknown {
    switch (typeof value) {
      case "object":
        return value === null ? null : this.ofObject(value);
      case "number":
        return Object.is(value, -0) ? new NegativeZero() : value;
      case "bigint":
        if (this.rich || (value >= -(2n ** 63n) && value < 2n ** 64n)) return value;
        throw new Refusal("is a bigint of more than 64 bits, which needs richTypes");
      case "function":
        return hasToJson(value) ? this.ofObject(value) : undefined;
      case "symbol":
        throw new Refusal("is a symbol");
      default:
        return value;
    }
  }

  private ofObject(value: object): unknown {
    const ancestors = this.depth++ < SHALLOW ? undefined : (this.deepAncestors ??= []);
    if (ancestors?.includes(value)) throw new Refusal("is cyclic");
    ancestors?.push(value);
    const prepared = Array.isArray(value)
      ? this.ofItems(value)
      : !hasToJson(value) && Object.getPrototypeOf(value) === Object.prototype
        ? this.ofFields(value)
        : this.ofInstance(value);
    ancestors?.pop();
    this.depth--;
    return prepared;
  }

  private ofFields(value: object): object {
    const copy: Record<string, unknown> = { ...value };
    for (const key in copy) {
      const field = copy[key];
      if (isSimple(field)) continue;
      const prepared = this.inside(key, field);
      if (prepared !== field) copy[key] = prepared;
    }
    return copy;
  }

  private ofItems(items: readonly unknown[]): unknown[] {
    const copy = new Array<unknown>(items.length);
    for (let index = 0; index < copy.length; index++) {
      const item = items[index];
      copy[index] = isSimple(item) ? item : this.inside(index, item);
    }
    return copy;
  }

  private ofInstance(value: object): unknown {
    const { rich } = this;
    const kind = kindOf(value).slice("[object ".length, -1);
    if (ArrayBuffer.isView(value) || kind.endsWith("ArrayBuffer")) return this.ofBytes(value, kind);
    if (kind === "Date") return new KnownDate((value as Date).getTime());
    const json = hasToJson(value) ? value.toJSON() : value;
    if (json !== value) return this.of(json);
    if (kind === "Map") {
      const entries = this.ofItems([...(value as Map<unknown, unknown>)]);
      if (this.format === Format.Parcel) return new Entries(entries);
      return new Map(entries as [unknown, unknown][]);
    }
    if (kind === "Set") {
      const items = this.ofItems([...(value as Set<unknown>)]);
      return rich ? new Set(items) : items;
    }
    if (kind === "RegExp") return rich ? new RegExp(value as RegExp) : (value as RegExp).toString();
    if (kind === "Error" || kind === "DOMException" || value instanceof Error) {
      const error = value as Error;
      if (!rich) return this.ofFields(fieldsOf(error));
      return new RichError(this.ofItems(itemsOf(error, this.withStacks)));
    }
    if (this.format === Format.Parcel && Symbol.asyncIterator in value)
      throw new Refusal("is a stream, which can only be the whole argument or result");
    if (BOXES.has(kind)) return this.of(value.valueOf());
    const fields = this.ofFields(value);
    if (kind === "Object" || Object.keys(fields).length > 0) return fields;
    throw new Refusal(`is of the kind ${kind}, which has no fields that show what it holds`);
  }

  private ofBytes(value: object, kind: string): Binary {
    const index = BYTE_KINDS.indexOf(kind === "SharedArrayBuffer" ? "ArrayBuffer" : kind);
    if (this.rich && index < 0)
      throw new Refusal(`is of the kind ${kind}, which has no form in MessagePack`);
    return new Binary(toBytes(value, "value"), this.rich ? index : undefined);
  }

  private inside(key: string | number, value: unknown): unknown {
    try {
      return this.of(value);
    } catch (error) {
      if (error instanceof Refusal) error.path.unshift(key);
      throw error;
    }
  }
}

/** The commonest values that need no preparing. A zero may be negative. */
function isSimple(value: unknown): boolean {
  if (typeof value === "number") return value !== 0;
  return typeof value === "string" || typeof value === "boolean";
}

function hasToJson(value: object): value is { toJSON(): unknown } {
  return typeof (value as { toJSON?: unknown }).toJSON === "function";
}
