// msgpackr knows values by their constructor, and writes what it does not know as an empty object.
// So it is given a copy that has only what it writes faithfully. All of the program's getters and
// `toJSON` methods run here, once.

import { copyOf, isShared, kindOf, toBytes } from "../../base/bytes.js";
import { show } from "../../base/text.js";
import { Binary, Doubles, Text } from "./blocks.js";
import { fieldsOf, isError, partsOf, type ErrorParts } from "./errors.js";
import { objectOf, startsWithDigit, type Fields } from "./fields.js";
import {
  APART_BYTES,
  BYTE_KINDS,
  KnownDate,
  MAX_OBJECT_DEPTH,
  NodeBuffer,
  Tag,
} from "./msgpackr.js";
import {
  cannotEncode,
  HALF_A_PAIR,
  ONLY_FOR_THREADS,
  Refusal,
  refuseCollisions,
  refuseSymbolKeys,
} from "./refusals.js";
import { detach, hasMarks, snapshotOf, takeMark } from "./transfers.js";

/** A value that a rich document has as a tag and its content. */
export class Tagged {
  constructor(
    readonly tag: number,
    readonly content: unknown,
  ) {}
}

/** An object as its keys and values in turn: a map in a plain document, and a tag in a rich one. */
export class Listed {
  constructor(readonly list: readonly unknown[]) {}
}

/** msgpackr would write it as the integer 0. */
export class NegativeZero {
  readonly value = -0;
}

export interface Rules {
  /** Without it, a value is rich only if plain MessagePack would change it. */
  readonly richTypes?: boolean | undefined;
  /** It is a call's: long arrays travel apart, and a stream has no place in it. */
  readonly inCall?: boolean;
  /** The receiver is on this host, where a copy costs less than a conversion. */
  readonly nearby?: boolean;
  /** Whether the receiver is another thread, which can be given memory. Undefined if it may be. */
  readonly toThread?: boolean | undefined;
  /** Errors keep only their name, message and code, unless they were made for callers. */
  readonly briefErrors?: boolean;
  /** It is written later, so its bytes are copied too. */
  readonly copiesBytes?: boolean;
}

/** Cycles are looked for only from this depth, which few values reach. */
const SHALLOW = 24;
/** A wider object is a dictionary. V8 is slow to copy one, and no other object would share its record. */
const MAX_RECORD_FIELDS = 64;
/** From so many objects, a call's value is faster as records than as plain maps. */
const RECORDS_FROM = 8;
/** From these lengths, a call's text and its lists of numbers are faster as one block. */
const [BLOCK_TEXT_LENGTH, BLOCK_ITEMS] = [4096, 128];
/** Each is written, so that a short document cannot stand for a long array. */
const MAX_HOLES = 2 ** 20;
const BOXES = new Set(["Number", "String", "Boolean", "BigInt"]);
/** msgpackr keeps a field of this name in its own table of records' keys. */
const RESERVED_KEY = "__keys__";

/** UTF-8 has no form for half of a surrogate pair. */
function isWellFormed(text: string & { isWellFormed?(): boolean }): boolean {
  return text.isWellFormed?.() ?? text.search(HALF_A_PAIR) < 0;
}

const [KEYS_PER_LEVEL, MAX_USUAL_KEY_LENGTH] = [16, 64];
/** The keys that were last found to be ordinary, by their place. The next row has the same ones. */
const usualKeys = new Array<string>(8 * KEYS_PER_LEVEL).fill("");

/** Whether a record, and an object that msgpackr copies from, can have this key. */
function isRecordKey(key: string, place: number): boolean {
  if (usualKeys[place] === key) return true;
  if (key === RESERVED_KEY || !isWellFormed(key)) return false;
  if (key.length <= MAX_USUAL_KEY_LENGTH) usualKeys[place] = key;
  return true;
}

/** Makes the copies for one document, and finds out which format that needs. */
export class Preparation {
  private needsRich: boolean;
  /** Whether values keep their types, and are not mapped to those of plain MessagePack. */
  private readonly exact: boolean;
  private copiesBytes: boolean;
  private objects = 0;
  /** While a value that may have marks is copied: the arrays on each buffer, and the buffers to transfer. */
  private arraysOn: Map<ArrayBufferLike, Binary[]> | undefined = undefined;
  private moving: Set<ArrayBuffer> | undefined = undefined;
  private hasMemory = false;
  private hasBareMemory = false;
  private deepAncestors: object[] | undefined = undefined;

  constructor(
    private readonly rules: Rules,
    /** The containers that will be around each copy. */
    private depth = 0,
  ) {
    this.exact = rules.richTypes !== false;
    this.needsRich = rules.richTypes === true;
    this.copiesBytes = rules.copiesBytes === true;
  }

  get rich(): boolean {
    return this.needsRich || (this.objects >= RECORDS_FROM && this.rules.inCall === true);
  }

  /** Whether the value has a form for another thread, without copies of its memory. */
  get givesMemory(): boolean {
    return this.hasMemory;
  }

  /** Whether it has no other form. */
  get needsThread(): boolean {
    return this.hasBareMemory;
  }

  copy(value: unknown): unknown {
    try {
      return this.rules.inCall && hasMarks() ? this.ofMarked(value) : this.of(value);
    } catch (error) {
      throw cannotEncode(error);
    }
  }

  copyError(parts: ErrorParts): unknown {
    try {
      return this.ofError(parts);
    } catch (error) {
      throw cannotEncode(error);
    }
  }

  /** The buffers are detached last, so that a value which is refused keeps them. */
  private ofMarked(value: unknown): unknown {
    const arraysOn = (this.arraysOn = new Map<ArrayBufferLike, Binary[]>());
    const moving = (this.moving = new Set<ArrayBuffer>());
    const prepared = this.of(value);
    this.arraysOn = this.moving = undefined;
    for (const buffer of moving) {
      const [successor, arrays] = [detach(buffer), arraysOn.get(buffer) ?? []];
      for (const binary of arrays) binary.follow(successor, arrays.length === 1);
      this.hasMemory ||= arrays[0]?.given !== undefined;
    }
    return prepared;
  }

  private of(value: unknown): unknown {
    switch (typeof value) {
      case "object":
        return value === null ? null : this.ofObject(value);
      case "number":
        return Object.is(value, -0) ? new NegativeZero() : value;
      case "string":
        return this.ofString(value);
      case "boolean":
        return value;
      case "undefined":
        return this.exact ? this.asRich<unknown>(value) : null;
      case "bigint":
        if (this.exact) return this.asRich(value);
        if (value >= -(2n ** 63n) && value < 2n ** 64n) return value;
        throw new Refusal("is a bigint of more than 64 bits, which plain MessagePack cannot hold");
      default:
        throw new Refusal(`is a ${typeof value}`);
    }
  }

  private asRich<T>(prepared: T): T {
    this.needsRich = true;
    return prepared;
  }

  private ofString(text: string): unknown {
    const { inCall, nearby = false } = this.rules;
    const block = inCall && text.length >= BLOCK_TEXT_LENGTH ? Text.of(text, nearby) : undefined;
    if (block) return this.asRich(block);
    if (!this.exact || isWellFormed(text)) return text;
    return this.asRich(new Tagged(Tag.Text, [JSON.stringify(text)]));
  }

  private ofObject(value: object): unknown {
    if (this.moving !== undefined)
      for (const buffer of takeMark(value) ?? []) this.moving.add(buffer);
    const ancestors = this.depth++ < SHALLOW ? undefined : this.enterDeep(value);
    const prepared = Array.isArray(value)
      ? this.ofArray(value)
      : !hasToJson(value) && Object.getPrototypeOf(value) === Object.prototype
        ? this.ofFields(value, true)
        : this.ofInstance(value);
    ancestors?.pop();
    this.depth--;
    return prepared;
  }

  private enterDeep(value: object): object[] {
    const ancestors = (this.deepAncestors ??= []);
    if (ancestors.includes(value)) throw new Refusal("is cyclic");
    if (this.depth > MAX_OBJECT_DEPTH)
      throw new Refusal(`is nested too deeply (over ${MAX_OBJECT_DEPTH} levels)`);
    ancestors.push(value);
    return ancestors;
  }

  /** An instance's symbol keys are its class's own business, as its private fields are. */
  private ofFields(value: object, isLiteral: boolean): object {
    const keys = Object.keys(value);
    if (isLiteral) refuseSymbolKeys(value);
    // Indexes come first, so one key tells whether there are any.
    if (keys.length > MAX_RECORD_FIELDS || startsWithDigit(keys[0] ?? ""))
      return this.ofListed(value as Fields, keys);
    let place = this.depth * KEYS_PER_LEVEL;
    for (const key of keys)
      if (!isRecordKey(key, ++place & (usualKeys.length - 1)))
        return this.ofListed(value as Fields, keys);
    const copy: Fields = { ...value };
    for (const key in copy) {
      const field = copy[key];
      if (isSimple(field) || !Object.prototype.hasOwnProperty.call(copy, key)) continue;
      copy[key] = this.inside(key, field);
    }
    this.objects++;
    return copy;
  }

  private ofListed(fields: Fields, keys: readonly string[]): Listed {
    const list = new Array<unknown>(2 * keys.length);
    keys.forEach((key, index) => (list[2 * index + 1] = fields[key]));
    if (!this.exact && !keys.every(isWellFormed)) refuseCollisions(keys);
    keys.forEach((key, index) => {
      const field = list[2 * index + 1];
      list[2 * index] = this.ofString(key);
      if (!isSimple(field)) list[2 * index + 1] = this.inside(key, field);
    });
    // A plain map is read key by key, and then counted.
    this.objects += Math.ceil(keys.length / MAX_RECORD_FIELDS);
    return new Listed(list);
  }

  private ofArray(array: readonly unknown[]): unknown {
    const { length } = array;
    if (length === 0 && !hasKeys(array)) return [];
    const values = Object.values(array);
    let isDense = values.length === length;
    for (let index = 0; isDense && index < length; index++) isDense = index in array;
    if (!isDense) return this.ofOddArray(array, values);
    const block = this.rules.inCall && length >= BLOCK_ITEMS ? Doubles.of(values) : undefined;
    return block ? this.asRich(block) : this.ofItems(values);
  }

  /** It has holes, or fields beside its items, as the result of a match does. */
  private ofOddArray(array: readonly unknown[], values: unknown[]): unknown {
    const { length } = array;
    const keys = Object.keys(array);
    const isIndex = (key: string): boolean => String(Number(key) >>> 0) === key && +key < length;
    const count = keys.findLastIndex(isIndex) + 1;
    const [field] = keys.slice(count);
    if (length - count > MAX_HOLES) throw new Refusal(`is an array with ${length - count} holes`);
    if (field !== undefined && !this.exact)
      throw new Refusal(`is an array with the field ${show(field)}, which would be lost`);
    const items = new Array<unknown>(length);
    for (let at = 0; at < count; at++) items[Number(keys[at])] = values[at];
    if (!this.exact) return this.ofItems(items);
    const holes = [...items.keys()].filter((index) => !(index in items));
    const fields = objectOf(keys.slice(count), values.slice(count));
    this.depth++;
    const parts = [this.ofItems(items), holes, this.ofFields(fields, false)];
    this.depth--;
    return this.asRich(new Tagged(Tag.Array, parts));
  }

  /** It changes the list, which is a copy. */
  private ofItems(items: unknown[]): unknown[] {
    for (let index = 0; index < items.length; index++) {
      const item = items[index];
      if (!isSimple(item)) items[index] = this.inside(index, item);
    }
    return items;
  }

  private ofInstance(value: object): unknown {
    const { exact, rules } = this;
    const kind = kindOf(value).slice("[object ".length, -1);
    if (ArrayBuffer.isView(value) || kind.endsWith("ArrayBuffer")) return this.ofBytes(value, kind);
    if (kind === "Date") return this.ofTime((value as Date).getTime());
    // The `toJSON` of an HTTP client's error gives its stack, and the request with its headers.
    const json =
      hasToJson(value) && !(rules.briefErrors && isError(value)) ? value.toJSON() : value;
    if (json !== value) return this.ofJson(json);
    if (kind === "Map") return this.ofMap(value as Map<unknown, unknown>);
    if (kind === "Set") {
      const items = this.ofItems([...(value as Set<unknown>)]);
      return exact ? this.asRich(new Tagged(Tag.Set, items)) : items;
    }
    if (kind === "RegExp") {
      const { source, flags } = value as RegExp;
      if (!exact) return `/${source}/${flags}`;
      return this.asRich(new Tagged(Tag.RegExp, this.ofItems([source, flags])));
    }
    if (isError(value)) {
      if (!exact) return this.ofFields(fieldsOf(value), false);
      return this.ofError(partsOf(value, !rules.briefErrors));
    }
    if (rules.inCall && Symbol.asyncIterator in value)
      throw new Refusal("is a stream, which can only be the whole argument or result");
    if (BOXES.has(kind)) {
      const content = this.of(value.valueOf());
      return exact ? this.asRich(new Tagged(Tag.Boxed, [content])) : content;
    }
    if (kind !== "Object" && Object.keys(value).length === 0)
      throw new Refusal(`is of the kind ${kind}, which has no fields that show what it holds`);
    const parent = Object.getPrototypeOf(value) as object | null;
    return this.ofFields(value, parent === null || Object.getPrototypeOf(parent) === null);
  }

  private ofJson(json: unknown): unknown {
    const { copiesBytes } = this;
    this.copiesBytes = true; // The next `toJSON` may write to the same array.
    const prepared = this.of(json);
    this.copiesBytes = copiesBytes;
    return prepared;
  }

  private ofTime(time: number): Date {
    const date = new KnownDate(time);
    return this.exact && Number.isNaN(time) ? this.asRich(date) : date;
  }

  private ofMap(map: Map<unknown, unknown>): unknown {
    const pairs = Array.from(map, ([key, value]): [unknown, unknown] => [key, value]);
    pairs.forEach((pair, index) => {
      const [key, value] = pair;
      let step = "keys";
      try {
        pair[0] = this.of(key);
        step = typeof key === "object" ? "values" : "get";
        pair[1] = this.of(value);
      } catch (error) {
        if (error instanceof Refusal)
          error.path.unshift(step === "get" ? `get(${show(key)})` : `${step}()[${index}]`);
        throw error;
      }
    });
    // Keys that `toJSON` has made the same would be one key on arrival.
    const copy = new Map(pairs);
    if (!this.exact || copy.size < pairs.length) refuseCollisions(pairs.map(([key]) => key));
    return this.exact ? this.asRich(copy) : copy;
  }

  private ofError([kind, ...groups]: ErrorParts): Tagged {
    this.depth++;
    const content = [kind, ...groups.map((fields) => this.ofFields(fields, false))];
    this.depth--;
    return this.asRich(new Tagged(Tag.Error, content));
  }

  private ofBytes(value: object, kind: string): Binary {
    const { inCall = false, toThread } = this.rules;
    if (isDetached(value)) throw new Refusal("has been transferred");
    const view = toBytes(value, "value");
    const name = NodeBuffer?.isBuffer(value) ? "Buffer" : kind;
    const isSharedInCall = inCall && isShared(view);
    const shares = isSharedInCall && toThread !== false;
    if (name === "SharedArrayBuffer" && this.exact) {
      if (!shares) throw new Refusal(`is ${ONLY_FOR_THREADS}`);
      this.hasBareMemory = true;
    }
    const isMoving = this.moving?.has(view.buffer as ArrayBuffer) === true;
    const steady = isMoving || (shares && toThread === true);
    const snapshot = isSharedInCall ? snapshotOf(view) : undefined;
    const bytes = snapshot ?? (this.copiesBytes && !steady ? copyOf(view, 0, view.length) : view);
    const staysOut = shares || (inCall && bytes.length >= APART_BYTES);
    const isPlain = !this.exact || (name === "Uint8Array" && !staysOut);
    if (!isPlain && !BYTE_KINDS.includes(name)) throw new Refusal(`is of the unknown kind ${name}`);
    const number = isPlain ? undefined : this.asRich(BYTE_KINDS.indexOf(name));
    const binary = new Binary(bytes, number, steady, shares ? view : undefined);
    if (bytes === view) this.noteArray(binary);
    this.hasMemory ||= shares;
    return binary;
  }

  private noteArray(binary: Binary): void {
    const { arraysOn } = this;
    if (!arraysOn) return;
    const { buffer } = binary.bytes;
    if (arraysOn.get(buffer)?.push(binary) === undefined) arraysOn.set(buffer, [binary]);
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
  if (typeof value !== "string") return typeof value === "boolean";
  return value.length < BLOCK_TEXT_LENGTH && isWellFormed(value);
}

/** Far quicker than `Object.keys` for an empty array. */
function hasKeys(object: object): boolean {
  for (const _ in object) return true;
  return false;
}

function hasToJson(value: object): value is { toJSON(): unknown } {
  return typeof (value as { toJSON?: unknown }).toJSON === "function";
}

/** Such an array looks empty. */
function isDetached(value: object): boolean {
  try {
    if ((value as ArrayBuffer).byteLength === 0)
      new Uint8Array(ArrayBuffer.isView(value) ? value.buffer : (value as ArrayBuffer), 0, 0);
    return false;
  } catch {
    return true;
  }
}
