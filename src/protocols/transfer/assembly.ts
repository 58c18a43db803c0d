import {
  allocate,
  allocateUnfilled,
  copy,
  EMPTY,
  prefixOf,
  copyOf,
  viewOf,
} from "../../base/bytes.js";
import { malformed } from "../../base/errors.js";
import { invariant } from "../../base/invariant.js";
import type { Steps } from "../../base/ready-queue.js";
import { COPY_STEP_BYTES } from "./delivery.js";
import { LOAN_STEP_BYTES, type Loan } from "./loans.js";

/** Memory is taken in steps as bytes arrive, so an announced length alone commits little. */
const FIRST_STEP_BYTES = 4 * 1024 * 1024;
const GROWTH = 16;
const MAX_EARLY_FRAGMENTS = 65536;
const MIN_SPARE_BYTES = 16 * 1024;
const MAX_SPARE_BYTES = 256 * 1024;
const MAX_SPARES = 4;

/**
 * In a loop of receives, a message mostly starts to arrive just before its receive is posted. The
 * buffers that bridge that moment are used again, since fresh memory costs more than the copy.
 */
const spares: Uint8Array[] = [];

function takeSpare(length: number): Uint8Array | undefined {
  const index = spares.findIndex((spare) => spare.length >= length && spare.length < length * 1.5);
  return index < 0 ? undefined : spares.splice(index, 1)[0];
}

function keepSpare(buffer: Uint8Array): void {
  if (buffer.length < MIN_SPARE_BYTES || buffer.length > MAX_SPARE_BYTES) return;
  if (spares.push(buffer) > MAX_SPARES) spares.shift();
}

/** The bytes of one incoming message, put together from its fragments. */
export class Assembly {
  #received = 0;
  private buffer: Uint8Array | undefined = EMPTY;
  /** Fragments that came early on another lane, by offset. A discarded message keeps only their lengths. */
  private early: Map<number, Uint8Array | number> | undefined = undefined;
  private earlyBytes = 0;
  /** Whether the buffer is ours, and not the program's. */
  private owned = false;
  /** Whether the buffer is the program's, which can transfer it at any time. */
  private borrowed = false;
  private lost = false;
  /** A receive has given the message back. It stays in our buffer, or each short deadline would copy it. */
  private settledDown = false;

  constructor(
    readonly length: number,
    /** The program has asked for the message. Any other's buffer grows only in proportion to its data. */
    private wanted: boolean,
  ) {}

  /** How many bytes have arrived, from the start and without a gap. */
  get received(): number {
    return this.#received;
  }

  get complete(): boolean {
    return this.#received === this.length;
  }

  /** Whether its bytes go to the buffer that `moveTo` was given. */
  get isInTarget(): boolean {
    return this.borrowed;
  }

  /** The program's buffer has gone, so bytes are only counted. */
  get targetIsLost(): boolean {
    return this.lost;
  }

  /** Gives the message's bytes to the program. */
  handOver(): Uint8Array {
    const { buffer, length } = this;
    // The end of a spare buffer has bytes of an earlier message.
    if (buffer === EMPTY || (this.owned && buffer?.length !== length))
      this.replaceBuffer(allocate(length));
    this.owned = false;
    return prefixOf(this.buffer ?? EMPTY, this.length);
  }

  /** The memory that the buffer takes for bytes that are yet to come. */
  get spareBytes(): number {
    return this.owned && this.buffer ? this.buffer.length - this.#received : 0;
  }

  want(): void {
    this.wanted = true;
  }

  /** So many bytes were written to `space`. */
  filled(length: number): void {
    this.#received += length;
    invariant?.(this.#received <= this.length, "a message has more bytes than its length");
  }

  /** The whole message will come again. */
  restart(): void {
    this.#received = 0;
  }

  /** `data` is the whole message, and becomes the buffer. */
  adopt(data: Uint8Array): void {
    this.buffer = data;
    this.#received = this.length;
  }

  /** Goes on in the caller's buffer, which is long enough, unless the move would be a long copy. */
  moveTo(target: Uint8Array): void {
    if (this.settledDown || this.#received > COPY_STEP_BYTES) return;
    this.replaceBuffer(target);
    this.borrowed = true;
  }

  /** Moves out of the caller's buffer, to which more bytes may go until the copy has caught up. */
  moveOut(done: () => void): Steps {
    this.settledDown = true;
    return this.copyToOwn(done);
  }

  private *copyToOwn(done: () => void): Steps {
    const { borrowed, length, received } = this;
    const own = allocate(!borrowed ? 0 : received > COPY_STEP_BYTES ? length : received);
    for (let at = 0, source; this.borrowed && !this.complete && (source = this.reserve(0));) {
      const end = Math.min(this.#received, at + COPY_STEP_BYTES);
      copy(own, at, source, at, end);
      if ((at = end) < this.#received) yield COPY_STEP_BYTES;
      else [this.buffer, this.borrowed, this.owned] = [own, false, true];
    }
    done();
  }

  /**
   * Copies the message from the sender's shared buffer. If the sender recalls the loan, it sends the
   * message in pieces from the start, so nothing counts as received until the end.
   */
  *copyFrom(loan: Loan, done: (copied: boolean) => void): Steps {
    const { length } = this;
    let [copied, buffer] = [0, EMPTY.buffer];
    while (copied < length) {
      const target = this.#received === 0 ? this.space(length) : undefined;
      if (!target || !loan.enter()) break;
      // A receive that has taken the message over has a buffer of its own.
      const start = target.buffer === buffer ? copied : 0;
      [copied, buffer] = [Math.min(length, start + LOAN_STEP_BYTES), target.buffer];
      copy(target, start, loan.bytes, start, copied);
      loan.leave();
      if (copied < length) yield LOAN_STEP_BYTES;
    }
    if (copied === length) this.filled(length);
    done(copied === length);
  }

  /** From now on bytes are only counted. */
  discard(): void {
    this.buffer = undefined;
    this.owned = false;
  }

  add(offset: number, bytes: Uint8Array, start: number, end: number): void {
    const length = end - start;
    this.checkRange(offset, length);
    if (offset > this.#received) {
      if (length > 0) this.keepEarly(offset, this.buffer ? copyOf(bytes, start, end) : length);
      this.earlyBytes += length;
      return;
    }
    this.append(bytes, start, end);
    for (let next; (next = this.early?.get(this.#received));) {
      this.early?.delete(this.#received);
      const count = typeof next === "number" ? next : next.length;
      this.earlyBytes -= count;
      this.append(typeof next === "number" ? EMPTY : next, 0, count);
    }
  }

  checkRange(offset: number, length: number): void {
    if (
      offset < this.#received ||
      Math.max(offset, this.#received + this.earlyBytes) + length > this.length
    ) {
      throw malformed(
        `${length} bytes at offset ${offset} do not fit a message of ${this.length} that has ${this.#received}`,
      );
    }
  }

  /** Where the next `length` bytes belong. `filled` follows. */
  space(length: number): Uint8Array | undefined {
    const buffer = this.reserve(length);
    return buffer && viewOf(buffer, this.#received, this.#received + length);
  }

  private replaceBuffer(target: Uint8Array): void {
    if (this.buffer && this.#received > 0) copy(target, 0, this.buffer, 0, this.#received);
    if (this.buffer && this.owned) keepSpare(this.buffer);
    this.buffer = target;
    this.owned = false;
  }

  private append(bytes: Uint8Array, start: number, end: number): void {
    const buffer = this.reserve(end - start);
    if (buffer) copy(buffer, this.#received, bytes, start, end);
    this.#received += end - start;
  }

  private reserve(length: number): Uint8Array | undefined {
    const needed = this.#received + length;
    if (this.borrowed && this.buffer && this.buffer.length < this.length) {
      this.lost = true;
      this.discard();
    }
    if (this.buffer && needed > this.buffer.length) {
      // The system commits a page when it is first written, and a later step would be a long copy.
      const wantedStep = needed > FIRST_STEP_BYTES ? Infinity : FIRST_STEP_BYTES;
      const size = Math.min(this.length, this.wanted ? wantedStep : needed * GROWTH);
      this.replaceBuffer((this.wanted ? undefined : takeSpare(size)) ?? allocateUnfilled(size));
      this.owned = true;
    }
    return this.buffer;
  }

  private keepEarly(offset: number, fragment: Uint8Array | number): void {
    this.early ??= new Map();
    if (this.early.has(offset) || this.early.size >= MAX_EARLY_FRAGMENTS) {
      throw malformed("fragments of a message repeat, or are too far out of order");
    }
    this.early.set(offset, fragment);
  }
}
