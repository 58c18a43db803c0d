// This build of msgpackr loads no native addon, and compiles no code from what a peer sends. It is
// bundled with ucxjs, so the extensions that are added to it reach no other user of msgpackr.
// @ts-expect-error It has no declarations.
import library from "msgpackr/index-no-eval";

/** msgpackr's `REUSE_BUFFER_MODE`. */
export const IN_PLACE = 512;

export interface Packr {
  /** With `IN_PLACE` it gives its own buffer, which holds the document from 0 to `end`. */
  pack(value: unknown, mode: typeof IN_PLACE): Uint8Array & { readonly end: number };
  unpack(bytes: Uint8Array): unknown;
  /** The next document starts at the front of this. */
  useBuffer(buffer: Uint8Array): void;
}

export type Reserve = (length: number) => { target: Uint8Array; position: number };

interface Extension<T> {
  readonly type: number;
  readonly Class?: abstract new (...args: never[]) => T;
  /** Writes its own bytes, and after them any value with `packValue`. */
  pack?(value: T, reserve: Reserve, packValue: (value: unknown) => void): undefined;
  /** Gets the extension's data. */
  unpack?(data: Uint8Array): unknown;
  /** Gets the array that follows a tag. */
  read?(parts: unknown[]): unknown;
}

export const { Packr, addExtension } = library as {
  Packr: new (options: object) => Packr;
  addExtension: <T>(extension: Extension<T>) => void;
};

const OPTIONS = {
  /** Nothing but what the MessagePack specification defines. */
  plain: {
    useRecords: false,
    mapsAsObjects: true,
    variableMapSize: true,
    encodeUndefinedAsNil: true,
    int64AsType: "auto", // A number where that is exact, and a bigint beyond.
  },
  /** Objects go as msgpackr's records, which leaves MessagePack's maps to stand for `Map`. */
  rich: { useRecords: true, mapsAsObjects: false, moreTypes: true },
};

export function createPackr(format: keyof typeof OPTIONS, options: object = {}): Packr {
  // Without references, a small document cannot stand for a cyclic or an enormous value.
  return new Packr({ ...OPTIONS[format], ...options, structuredClone: false, useToJSON: false });
}

/** The first byte of a rich document. No MessagePack value starts with it. */
export const RICH_MARKER = 0xc1;

/** Deep enough for any real document, and shallow enough for code that recurses over the result. */
export const MAX_OBJECT_DEPTH = 512;

/** The types of extensions that hold data. */
export const Type = {
  Undefined: 0x00,
  BigInt: 0x42,
  Bytes: 0x74,
  Timestamp: 0xff,
  // Only calls have these.
  Doubles: 0x44,
  Latin1: 0x4c,
  Utf16: 0x55,
} as const;

/** The token of an extension with one byte of data, which every tag is. */
export const TAG_TOKEN = 0xd4;

/** Extensions that say what the array after them stands for: see docs/internals/object-format.md. */
export const Tag = {
  Array: 0x41,
  Error: 0x45,
  Fields: 0x46,
  Boxed: 0x4f,
  /** In no document that is sent: an `Inspection` puts it in place of a record. */
  Row: 0x52,
  Text: 0x54,
  /** An error of format version 1. */
  StoredError: 0x65,
  Record: 0x72,
  Set: 0x73,
  RegExp: 0x78,
} as const;

/** By their number in an extension of `Type.Bytes`. */
// prettier-ignore
export const BYTE_KINDS: readonly (string | undefined)[] = [
  "Int8Array", "Uint8Array", "Uint8ClampedArray", "Int16Array", "Uint16Array", "Int32Array",
  "Uint32Array", "Float32Array", "Float64Array", "BigInt64Array", "BigUint64Array", "Float16Array",
  undefined, undefined, undefined, undefined, "ArrayBuffer", "DataView", "Buffer", "SharedArrayBuffer",
];

/** Added to such a number, for an array whose bytes travel apart from the document. */
export const APART = 0x80;
/** Only arrays of this length do. */
export const APART_BYTES = 64 * 1024;
/** Added instead, for memory that another thread is given as it is. */
export const GIVEN = 0x40;

/** A document, and its long arrays in the order in which it names them. */
export interface Parcel {
  readonly document: Uint8Array;
  readonly arrays: readonly Uint8Array[];
  /** Of the document and those arrays together. */
  readonly length: number;
  /** Shared and transferred memory, in the same order. Only a parcel between threads has any. */
  readonly given?: readonly Uint8Array[] | undefined;
}

/** The class that msgpackr has seen. Fake timers may replace the global one later. */
export const { Date: KnownDate } = globalThis;

interface TextMethods {
  write(text: string, encoding: string): number;
  toString(encoding: string): string;
}

/** A browser has none. */
export const { Buffer: NodeBuffer } = globalThis as {
  Buffer?: {
    allocUnsafeSlow(length: number): Uint8Array;
    from(buffer: ArrayBufferLike, offset?: number, length?: number): Uint8Array & TextMethods;
    isBuffer(value: unknown): boolean;
  };
};
