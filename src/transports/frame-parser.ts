import { copy, copyOut } from "../base/bytes.js";
import { malformed } from "../base/errors.js";
import { Reader } from "../base/reader.js";
import { getU64, type U64 } from "../base/u64.js";
import { ByteBuffer } from "./byte-buffer.js";

/** A frame starts with a one-byte id and a four-byte length. */
export const FRAME_HEADER_BYTES = 5;
/** In a keyed frame, one 64-bit field such as a tag is all that comes before the payload. */
export const KEY_BYTES = 8;

/** Takes the bytes that follow a frame without being counted in its length. */
export interface BodySink {
  /** Where the next `length` bytes belong, or undefined to drop them. */
  space(length: number): Uint8Array | undefined;
  filled(length: number): void;
}

export interface FrameHandler {
  /** `frame` is valid only during the call. */
  onFrame(id: number, frame: Reader): void;
}

/** A body is given space in steps, so that its announced length alone commits no memory. */
const BODY_STEP_BYTES = 4 * 1024 * 1024;

/** Cuts a byte stream into frames, in place wherever a frame lies within one chunk. */
export class FrameParser {
  /** Set from a handler to put its frame back. That and all behind it wait for `resume`. */
  suspended = false;
  running = false;
  private stopped = false;
  private readonly frame = new Reader();
  private readonly carry = new ByteBuffer();
  private body: BodySink | undefined = undefined;
  private bodyRemaining = 0;

  constructor(
    private readonly handler: FrameHandler,
    private readonly maxFrameBytes: number,
  ) {}

  /** Whether anything has arrived that is not yet delivered whole. */
  get unfinished(): boolean {
    return this.bodyRemaining > 0 || this.carry.length > 0;
  }

  /** Called from a handler: the next `length` bytes are a body. */
  expectBody(length: number, sink: BodySink): void {
    this.body = sink;
    this.bodyRemaining = length;
  }

  feed(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    const { carry } = this;
    this.running = true;
    this.suspended = false;
    // Top up what is carried over, a frame at a time, until parsing can go on in place.
    while (carry.length > 0 && start < end && !this.halted()) {
      const stop = Math.min(end, start + this.bytesMissing());
      carry.append(bytes, start, stop);
      start = stop;
      this.parseCarry();
    }
    if (carry.length === 0) start = this.parse(bytes, view, start, end);
    if (start < end && !this.stopped) carry.append(bytes, start, end);
    this.finishRun();
  }

  resume(): void {
    this.running = true;
    this.suspended = false;
    this.parseCarry();
    this.finishRun();
  }

  /** The key of the first frame that waits, supposing that it has one. */
  peekKey(): U64 | undefined {
    const { view, start, position } = this.carry;
    return position - start < FRAME_HEADER_BYTES + KEY_BYTES
      ? undefined
      : getU64(view, start + FRAME_HEADER_BYTES);
  }

  /**
   * While suspended: removes the first frame and gives its payload, in `into` if there is one. Does
   * nothing unless the frame is whole, has this id and key, and its payload fits `most` and `into`.
   */
  takeKeyed(
    id: number,
    key: U64,
    most: number,
    into: Uint8Array | undefined,
  ): Uint8Array | undefined {
    const { carry } = this;
    const { bytes, view, start, position } = carry;
    const keyAt = start + FRAME_HEADER_BYTES;
    const payload = keyAt + KEY_BYTES;
    if (!this.suspended || this.running || payload > position) return undefined;
    if (view.getUint8(start) !== id || getU64(view, keyAt) !== key) return undefined;
    const end = keyAt + view.getUint32(start + 1, true);
    const length = end - payload;
    if (length < 0 || end > position || end - keyAt > this.maxFrameBytes) return undefined;
    if (length > most || (into !== undefined && length > into.length)) return undefined;
    carry.consume(end - start);
    return copyOut(bytes, view, payload, end, into);
  }

  bodySpace(): Uint8Array | undefined {
    if (this.bodyRemaining === 0 || this.carry.length > 0) return undefined;
    return this.body?.space(Math.min(this.bodyRemaining, BODY_STEP_BYTES));
  }

  bodyFilled(length: number): void {
    const { body } = this;
    this.bodyRemaining -= length;
    if (this.bodyRemaining === 0) this.body = undefined;
    body?.filled(length);
  }

  /** Delivers nothing more. Safe to call from a handler. */
  stop(): void {
    this.stopped = true;
    this.suspended = false;
    this.body = undefined;
    if (!this.running) this.carry.release();
  }

  private halted(): boolean {
    return this.suspended || this.stopped;
  }

  private finishRun(): void {
    this.running = false;
    if (this.carry.position === 0 || this.stopped) this.carry.release();
  }

  private bytesMissing(): number {
    const { carry } = this;
    if (this.bodyRemaining > 0) return 0;
    if (carry.length < FRAME_HEADER_BYTES) return FRAME_HEADER_BYTES - carry.length;
    const length = carry.view.getUint32(carry.start + 1, true);
    return Math.max(0, FRAME_HEADER_BYTES + length - carry.length);
  }

  private parseCarry(): void {
    const { carry } = this;
    carry.consume(this.parse(carry.bytes, carry.view, carry.start, carry.position) - carry.start);
  }

  /** Delivers what is whole, and gives the position of the rest. */
  private parse(bytes: Uint8Array, view: DataView, position: number, end: number): number {
    const { frame } = this;
    frame.bytes = bytes;
    frame.view = view;
    while (position < end && !this.halted()) {
      if (this.bodyRemaining > 0) {
        position += this.takeBody(bytes, position, end);
        continue;
      }
      if (end - position < FRAME_HEADER_BYTES) break;
      const id = view.getUint8(position);
      const length = view.getUint32(position + 1, true);
      if (length > this.maxFrameBytes) throw this.tooLong(length);
      const next = position + FRAME_HEADER_BYTES + length;
      if (next > end) break;
      frame.position = position + FRAME_HEADER_BYTES;
      frame.end = next;
      this.handler.onFrame(id, frame);
      if (!this.suspended) position = next;
    }
    return position;
  }

  private takeBody(bytes: Uint8Array, start: number, end: number): number {
    const length = Math.min(this.bodyRemaining, end - start);
    const space = this.body?.space(length);
    if (space) copy(space, 0, bytes, start, start + length);
    this.bodyFilled(length);
    return length;
  }

  private tooLong(length: number): Error {
    return malformed(
      `a frame of ${length} bytes is over the limit of ${this.maxFrameBytes} (tcp.maxReceiveFrameBytes)`,
    );
  }
}
