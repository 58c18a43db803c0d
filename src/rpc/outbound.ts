// A value on its way out. It has to stay what it was when the program gave it.

import { copy, EMPTY } from "../base/bytes.js";
import { afterwards } from "../base/operation.js";
import { borrow, giveBack } from "../protocols/objects/spares.js";
import type { Packed } from "../protocols/objects/encode.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";

/** Its long arrays are the program's own until `keep`, which has to come before the program goes on. */
export class Outbound implements Parcel {
  readonly length: number;
  readonly given: readonly Uint8Array[] | undefined;
  private readonly steady: Packed["steady"];
  private head: Uint8Array;
  private parts: readonly Uint8Array[];
  private blocks: Uint8Array[] | undefined = undefined;

  constructor(
    { document, arrays, length, given, steady }: Packed,
    /** It may have to be sent again, so it needs even the bytes that are written. */
    private readonly resendable = false,
    /** Whether its arrays are copies already. */
    private kept = false,
    /** For a request whose peer is not known yet: the same value as another thread gets it. */
    readonly forThread?: Outbound,
  ) {
    this.head = document;
    this.parts = arrays;
    this.length = length;
    this.given = given;
    this.steady = steady;
  }

  get document(): Uint8Array {
    return this.head;
  }

  get arrays(): readonly Uint8Array[] {
    return this.parts;
  }

  /** Copies the arrays, but for their first `written` bytes. Only the first call does anything. */
  keep(written: number): void {
    this.forThread?.keep(0);
    if (this.kept || this.parts.length === 0) return;
    this.kept = true;
    const blocks: Uint8Array[] = (this.blocks = []);
    let skip = this.resendable ? 0 : written;
    this.parts = this.parts.map((array) => {
      const { length } = array;
      const start = Math.min(skip, length);
      skip -= start;
      if (start === length || this.steady?.has(array)) return array;
      const block = borrow(length);
      blocks.push(block);
      copy(block, start, array, start, length);
      return block;
    });
  }

  /** It has gone in one frame, with no send that could still read it. */
  onWritten(): void {
    if (this.resendable) return;
    giveBack(this.head);
    this.head = EMPTY;
  }

  /** A peer has all of it, or is not going to. */
  onSent(): void {
    if (!this.resendable) this.release();
  }

  /** Nothing will be written of it any more, beyond a piece that is being written now. */
  release(): void {
    const { blocks, head } = this;
    this.forThread?.release();
    this.head = EMPTY;
    this.kept = true;
    this.blocks = undefined;
    if (this.parts.length > 0) this.parts = [];
    if (head !== EMPTY) afterwards(() => [head, ...(blocks ?? [])].forEach(giveBack));
  }
}
