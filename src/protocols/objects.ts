import { invalid, malformed, UcxError } from "../base/errors.js";
import { escapeText } from "../base/text.js";
import { MAX_WEIGHT_PER_BYTE, weightOfDocument } from "./object-weight.js";

/** The part of msgpackr that is used. The platform loads it, when the first object needs it. */
export interface MessagePackLibrary {
  readonly Packr: new (options: object) => Packr;
}

interface Packr {
  pack(value: unknown): Uint8Array;
  unpack(bytes: Uint8Array): unknown;
}

/** Deep enough for any real document, and shallow enough for code that recurses over the result. */
export const MAX_OBJECT_DEPTH = 512;
const MAX_REASON_LENGTH = 200;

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

/** All encoders of a thread write to one buffer, so a second would write into the first's document. */
let encoding = false;

/** Turns a value into one MessagePack document, and back. */
export class ObjectCodec {
  private readonly encoder: Packr;
  /** Apart from the encoder, so that a peer's record definitions cannot affect what we send. */
  private readonly decoder: Packr;

  constructor(
    { Packr }: MessagePackLibrary,
    private readonly richTypes: boolean,
    private readonly maxBytes = Infinity,
  ) {
    // Without references, a small document cannot stand for a cyclic or an enormous value.
    const options = { ...(richTypes ? RICH : PLAIN), structuredClone: false };
    this.encoder = new Packr(options);
    this.decoder = new Packr(options);
  }

  encode(value: unknown): Uint8Array {
    if (encoding)
      throw invalid(
        "an object cannot be sent from a toJSON or getter of one that is being encoded",
      );
    encoding = true;
    try {
      return this.encoder.pack(value);
    } catch (error) {
      throw invalid(`value cannot be encoded as MessagePack: ${reasonOf(error)}`);
    } finally {
      encoding = false;
    }
  }

  decode(bytes: Uint8Array): unknown {
    const { maxBytes } = this;
    const mayBeHeavy = bytes.length * MAX_WEIGHT_PER_BYTE > maxBytes;
    if (mayBeHeavy && weightOfDocument(bytes, this.richTypes, maxBytes) > maxBytes) {
      const message = `the object in a message of ${bytes.length} bytes would take more memory than limits.maxWorkerBytes (${maxBytes})`;
      throw new UcxError("UCS_ERR_EXCEEDS_LIMIT", message, { length: bytes.length });
    }
    try {
      const value = this.decoder.unpack(bytes);
      checkDecoded(value, MAX_OBJECT_DEPTH);
      return value;
    } catch (error) {
      // No `cause`: its message can quote the peer, unescaped.
      throw malformed(`the message is not one MessagePack document: ${reasonOf(error)}`);
    }
  }
}

/** A worker's two codecs, each made when it is first needed. */
export class ObjectCodecs {
  private readonly made: { plain?: ObjectCodec; rich?: ObjectCodec } = {};

  constructor(
    private readonly load: () => MessagePackLibrary,
    /** The most memory that one decoded object may take. */ private readonly maxBytes: number,
  ) {}

  for(options: { readonly richTypes?: boolean } | undefined): ObjectCodec {
    const rich = options?.richTypes === true;
    return (this.made[rich ? "rich" : "plain"] ??= new ObjectCodec(
      this.load(),
      rich,
      this.maxBytes,
    ));
  }
}

function reasonOf(error: unknown): string {
  const text = error instanceof Error ? error.message : String(error);
  if (text.includes("call stack")) return "it is cyclic, or nested too deeply";
  return escapeText(text.slice(0, MAX_REASON_LENGTH));
}

function checkDecoded(value: unknown, levelsLeft: number): void {
  if (typeof value !== "object" || value === null || ArrayBuffer.isView(value)) return;
  if (levelsLeft === 0)
    throw new Error(`it is nested too deeply (over ${MAX_OBJECT_DEPTH} levels)`);
  for (const child of childrenOf(value)) checkDecoded(child, levelsLeft - 1);
}

function childrenOf(value: object): Iterable<unknown> {
  if (Array.isArray(value) || value instanceof Set) return value as Iterable<unknown>;
  if (Object.getPrototypeOf(value) === Object.prototype) return Object.values(value) as unknown[];
  if (value instanceof Map) return [...value.keys(), ...value.values()] as unknown[];
  if (value instanceof Error) return [value.cause, (value as Partial<AggregateError>).errors];
  if (value instanceof Date || value instanceof RegExp || value instanceof ArrayBuffer) return [];
  // msgpackr gives a placeholder of its own for the one byte that the format never uses.
  throw new Error("it holds the reserved byte 0xc1");
}
