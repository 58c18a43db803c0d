// This build of msgpackr loads no native addon, and compiles no code from what a peer sends. It is
// bundled with ucxjs, so the extensions that are added to it reach no other user of msgpackr.
// @ts-expect-error It has no declarations.
import library from "msgpackr/index-no-eval";

/** msgpackr's `REUSE_BUFFER_MODE`. */
export const IN_PLACE = 512;

export interface Packr {
  copyBuffers: boolean;
  /** With `IN_PLACE` it gives its own buffer, which holds the document from 0 to `end`. */
  pack(value: unknown, mode: typeof IN_PLACE): Uint8Array & { readonly end: number };
  unpack(bytes: Uint8Array, length?: number): unknown;
  /** The next document starts at the front of this. */
  useBuffer(buffer: Uint8Array): void;
}

export type Reserve = (length: number) => { target: Uint8Array; position: number };

interface Extension<T> {
  readonly type: number;
  readonly Class?: abstract new (...args: never[]) => T;
  /** Writes its own bytes. */
  pack?(value: T, reserve: Reserve): undefined;
  unpack?(data: Uint8Array): unknown;
  /** Gives a value to write behind the type. */
  write?(value: T): unknown;
  read?(value: unknown): unknown;
}

export const { Packr, addExtension } = library as {
  Packr: new (options: object) => Packr;
  addExtension: <T>(extension: Extension<T>) => void;
};

/** Nothing but what the MessagePack specification defines. */
const PLAIN = {
  useRecords: false,
  mapsAsObjects: true,
  variableMapSize: true,
  encodeUndefinedAsNil: true,
  int64AsType: "auto", // A number where that is exact, and a bigint beyond.
};

/** Objects go as msgpackr's records, which leaves MessagePack's maps to stand for `Map`. */
const RICH = { useRecords: true, mapsAsObjects: false, moreTypes: true };

/** The same values, for calls. A record takes long to define, so objects go as maps, and a `Map` as an extension. */
const PARCEL = { useRecords: false, mapsAsObjects: true, variableMapSize: true, moreTypes: true };

export const Format = { Plain: 0, Rich: 1, Parcel: 2 } as const;
export type Format = (typeof Format)[keyof typeof Format];

export function formatOf(rich: boolean): Format {
  return rich ? Format.Rich : Format.Plain;
}

export function createPackr(format: Format, options: object = {}): Packr {
  // Without references, a small document cannot stand for a cyclic or an enormous value.
  return new Packr({
    ...[PLAIN, RICH, PARCEL][format],
    ...options,
    structuredClone: false,
    useToJSON: false,
  });
}

/** Extension types. The timestamp is the specification's, the map is ours, and the others are msgpackr's. */
export const Type = {
  Undefined: 0x00,
  BigInt: 0x42,
  Error: 0x65,
  Map: 0x6d,
  Record: 0x72,
  Set: 0x73,
  Bytes: 0x74,
  RegExp: 0x78,
  Timestamp: 0xff,
} as const;

/** By their number in an extension of `Type.Bytes`. */
// prettier-ignore
export const BYTE_KINDS: readonly (string | undefined)[] = [
  "Int8Array", "Uint8Array", "Uint8ClampedArray", "Int16Array", "Uint16Array", "Int32Array",
  "Uint32Array", "Float32Array", "Float64Array", "BigInt64Array", "BigUint64Array",
  undefined, undefined, undefined, undefined, undefined, "ArrayBuffer", "DataView",
];

/** Added to such a number, for an array whose bytes travel apart from the document. */
export const APART = 0x80;
/** Only arrays of this length do. */
export const APART_BYTES = 64 * 1024;

/** A rich document, and its long arrays in the order in which it names them. */
export interface Parcel {
  readonly document: Uint8Array;
  readonly arrays: readonly Uint8Array[];
  /** Of all together. */
  readonly length: number;
}

/** The class that msgpackr has seen. Fake timers may replace the global one later. */
export const { Date: KnownDate } = globalThis;
