// Values that a document holds as one run of bytes, which is written straight into its place.

import { copy, dataViewOf } from "../../base/bytes.js";
import { APART_BYTES, NodeBuffer, Type } from "./msgpackr.js";

const BEYOND_LATIN1 = /[^\0-\xff]/;
/** As many arguments as a call takes on any engine. */
const UNITS_PER_CALL = 8192;

export abstract class Block {
  constructor(
    /** The type of its extension, unless it goes as MessagePack's own bytes. */
    readonly type: number | undefined,
    readonly length: number,
  ) {}

  abstract writeTo(target: Uint8Array, at: number): void;
}

/** Bytes, with their place in `BYTE_KINDS` unless they go as MessagePack's own. */
export class Binary extends Block {
  /** Where its bytes begin. A view forgets that when its buffer is detached. */
  private readonly offset: number;

  constructor(
    private view: Uint8Array,
    readonly kind: number | undefined,
    private needsNoCopy: boolean,
    private memory: Uint8Array | undefined,
  ) {
    super(kind === undefined ? undefined : Type.Bytes, view.length + Number(kind !== undefined));
    this.offset = view.byteOffset;
  }

  get bytes(): Uint8Array {
    return this.view;
  }

  /** Whether its bytes need no copy to be sent later. */
  get steady(): boolean {
    return this.needsNoCopy;
  }

  /** What another thread is given in place of a copy. */
  get given(): Uint8Array | undefined {
    return this.memory;
  }

  /** Its buffer has been transferred to `successor`. On every lane an array arrives with a buffer of its own, of its length. */
  follow(successor: ArrayBuffer, isAlone: boolean): void {
    const length = this.length - Number(this.kind !== undefined);
    this.needsNoCopy = true;
    this.view = new Uint8Array(successor, this.offset, length);
    const { byteLength, resizable }: { byteLength: number; resizable?: boolean } = successor;
    if (isAlone && !resizable && length === byteLength && length >= APART_BYTES)
      this.memory = this.view;
  }

  writeTo(target: Uint8Array, at: number): void {
    const { bytes, kind } = this;
    if (kind !== undefined) target[at++] = kind;
    if (bytes.length + Number(kind !== undefined) !== this.length)
      throw new Error("an array was transferred or resized while the value was read");
    copy(target, at, bytes, 0, bytes.length);
  }
}

/** Text as an engine keeps it, so that both ways are a copy. UTF-8 would be converted twice. */
export class Text extends Block {
  private constructor(
    private readonly text: string,
    private readonly encoding: "latin1" | "utf16le",
  ) {
    const isNarrow = encoding === "latin1";
    super(isNarrow ? Type.Latin1 : Type.Utf16, isNarrow ? text.length : 2 * text.length);
  }

  /** UTF-16 may be twice as long as UTF-8, which only a `nearby` peer makes up for. */
  static of(text: string, nearby: boolean): Text | undefined {
    if (!NodeBuffer) return undefined;
    if (!BEYOND_LATIN1.test(text)) return new Text(text, "latin1");
    return nearby ? new Text(text, "utf16le") : undefined;
  }

  writeTo({ buffer, byteOffset }: Uint8Array, at: number): void {
    NodeBuffer?.from(buffer, byteOffset + at, this.length).write(this.text, this.encoding);
  }
}

export function readText(data: Uint8Array, encoding: "latin1" | "utf16le"): string {
  const { buffer, byteOffset, length } = data;
  if (encoding === "utf16le" && length % 2 !== 0) throw new Error(`a text has ${length} bytes`);
  if (NodeBuffer) return NodeBuffer.from(buffer, byteOffset, length).toString(encoding);
  // A browser's `TextDecoder` takes "latin1" for another encoding, and changes half of a pair.
  const units = encoding === "latin1" ? data : new Uint16Array(data.slice().buffer);
  let text = "";
  for (let at = 0; at < units.length; at += UNITS_PER_CALL)
    text += String.fromCharCode(...units.subarray(at, at + UNITS_PER_CALL));
  return text;
}

/** An array of numbers, each in eight bytes. */
export class Doubles extends Block {
  private constructor(private readonly numbers: readonly number[]) {
    super(Type.Doubles, 8 * numbers.length);
  }

  /** MessagePack is shorter for a list that is mostly small integers. */
  static of(items: readonly unknown[]): Doubles | undefined {
    let integers = 0;
    for (const item of items) {
      if (typeof item !== "number") return undefined;
      if ((item | 0) === item) integers++;
    }
    return integers * 4 < items.length ? new Doubles(items as number[]) : undefined;
  }

  writeTo(target: Uint8Array, at: number): void {
    const view = dataViewOf(target);
    for (const number of this.numbers) {
      view.setFloat64(at, number, true);
      at += 8;
    }
  }
}

export function readDoubles(data: Uint8Array): number[] {
  if (data.length % 8 !== 0) throw new Error(`a list of numbers has ${data.length} bytes`);
  const view = dataViewOf(data);
  const numbers = new Array<number>(data.length / 8);
  for (let index = 0; index < numbers.length; index++)
    numbers[index] = view.getFloat64(8 * index, true);
  return numbers;
}
