// NIXL's serialisation: a signature, and then fields of a label, a length, a value and a bar.
import { malformed } from "../base/errors.js";
import { packWords, wordAt } from "../bridge/words.js";

export type Field = readonly [label: string, value: Uint8Array | string];

const SIGNATURE = "nixlSerDes|";
const BAR = Buffer.from("|");
const WORD_BYTES = 8;

export function encodeRecord(fields: readonly Field[]): Uint8Array {
  const pieces = fields.flatMap(([label, value]) => {
    const bytes = typeof value === "string" ? Buffer.from(value) : value;
    return [Buffer.from(label), packWords(bytes.length), bytes, BAR];
  });
  // Metadata goes to the program, and a short Buffer shares its memory with all others.
  return new Uint8Array(Buffer.concat([Buffer.from(SIGNATURE), ...pieces]));
}

/** Nothing gives a label's length, so the caller says which comes next. */
export class RecordReader {
  private offset = 0;

  constructor(
    private readonly record: Uint8Array,
    /** What it should be, for errors. */
    private readonly what: string,
  ) {
    this.expect(SIGNATURE, `the signature ${SIGNATURE}`);
  }

  /** A view of the record. */
  bytes(label: string): Uint8Array {
    const field = label === "" ? "an unlabelled field" : `the field ${label}`;
    this.expect(label, field);
    const length = wordAt(this.take(WORD_BYTES, `the length of ${field}`), 0);
    const value = this.take(Number(length), `the ${length} bytes of ${field}`);
    this.expect("|", `the end of ${field}`);
    return value;
  }

  text(label: string): string {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(this.bytes(label));
  }

  /** An unsigned integer of so many bytes. */
  number(label: string, size: 4 | 8 = WORD_BYTES): number {
    const value = this.bytes(label);
    if (value.length !== size) throw this.lacks(`${size} bytes in the field ${label}`);
    return value.reduceRight((sum, byte) => sum * 256 + byte, 0);
  }

  /** A field that always has the same text. */
  marker(label: string, text: string): void {
    if (Buffer.compare(this.bytes(label), Buffer.from(text)) !== 0) throw this.lacks(text);
  }

  private expect(text: string, name: string): void {
    const expected = Buffer.from(text);
    if (expected.equals(this.record.subarray(this.offset, this.offset + expected.length)))
      this.offset += expected.length;
    else throw this.lacks(name);
  }

  private take(length: number, name: string): Uint8Array {
    if (length > this.record.length - this.offset) throw this.lacks(name);
    return this.record.subarray(this.offset, (this.offset += length));
  }

  private lacks(name: string): Error {
    return malformed(`${this.what} lacks ${name} at byte ${this.offset}`);
  }
}
