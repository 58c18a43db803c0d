import { copy } from "../base/bytes.js";
import { malformed } from "../base/errors.js";
import { Reader } from "../base/reader.js";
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
  /** `frame` is valid only during the call. False makes all behind it wait for `resume`. */
  onFrame(id: number, frame: Reader): boolean;
}

/** A body is given space in steps, so that its announced length alone commits no memory. */
const BODY_STEP_BYTES = 4 * 1024 * 1024;

/** Cuts a byte stream into frames, in place wherever a frame lies within one chunk. */
export class FrameParser {
  private halted = false;
  private running = false;
  private stopped = false;
  private readonly frame = new Reader();
  private readonly carry = new ByteBuffer();
  private body: BodySink | undefined = undefined;
  private bodyRemaining = 0;
  /** While a frame is handled: where it starts, where the next does, and where the input ends. */
  private frameStart = 0;
  private nextStart = 0;
  private inputEnd = 0;

  constructor(
    private readonly handler: FrameHandler,
    private readonly maxFrameBytes: number,
  ) {}

  /** Whether input waits for `resume`. */
  get suspended(): boolean {
    return this.halted && !this.stopped;
  }

  get inBody(): boolean {
    return this.bodyRemaining > 0;
  }

  /** Whether anything has arrived that is not yet delivered whole. */
  get unfinished(): boolean {
    return this.bodyRemaining > 0 || this.carry.length > 0;
  }

  /** Called from a handler: how much input is at hand behind its frame. */
  get bytesBehind(): number {
    return this.inputEnd - this.nextStart;
  }

  /** Called from a handler: the next `length` bytes are a body. */
  expectBody(length: number, sink: BodySink): void {
    this.body = sink;
    this.bodyRemaining = length;
  }

  /**
   * Called from the handler of a keyed frame: takes the whole frames behind it that have its id and
   * its key, up to `maxBytes` in all, and gives their number. The handler's reader then spans them,
   * headers included.
   */
  takeRepeats(maxPayloadBytes: number, maxBytes: number): number {
    const { frame } = this;
    let at = this.nextStart;
    const end = Math.min(this.inputEnd, at + maxBytes);
    let count = 0;
    for (let next; (next = this.endOfRepeat(at, end, maxPayloadBytes)) > 0; count++) at = next;
    frame.position = this.nextStart;
    frame.end = this.nextStart = at;
    return count;
  }

  feed(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    const { carry } = this;
    this.running = true;
    try {
      // Top up what is carried over, a frame at a time, until parsing can go on in place.
      while (carry.length > 0 && start < end && !this.halted) {
        const stop = Math.min(end, start + this.bytesMissing());
        carry.append(bytes, start, stop);
        start = stop;
        this.parseCarry();
      }
      if (carry.length === 0) start = this.parse(bytes, view, start, end);
      if (start < end && !this.stopped) carry.append(bytes, start, end);
    } finally {
      this.finishRun();
    }
  }

  /** Gives the bytes that it got through. */
  resume(): number {
    this.running = true;
    this.halted = this.stopped;
    try {
      return this.parseCarry();
    } finally {
      this.finishRun();
    }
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
    this.stopped = this.halted = true;
    this.body = undefined;
    if (!this.running) this.carry.release();
  }

  /** Gives 0 unless a frame like the one being handled lies whole between `at` and `end`. */
  private endOfRepeat(at: number, end: number, maxPayloadBytes: number): number {
    const { view } = this.frame;
    const key = at + FRAME_HEADER_BYTES;
    const firstKey = this.frameStart + FRAME_HEADER_BYTES;
    if (key + KEY_BYTES > end || view.getUint8(at) !== view.getUint8(this.frameStart)) return 0;
    const length = view.getUint32(at + 1, true);
    const fits = length >= KEY_BYTES && length <= this.maxFrameBytes && key + length <= end;
    const same =
      view.getInt32(key, true) === view.getInt32(firstKey, true) &&
      view.getInt32(key + 4, true) === view.getInt32(firstKey + 4, true);
    return fits && same && length - KEY_BYTES <= maxPayloadBytes ? key + length : 0;
  }

  private finishRun(): void {
    this.running = false;
    if (this.carry.position > 0 && !this.stopped) return;
    this.halted = this.stopped;
    this.carry.release();
  }

  private bytesMissing(): number {
    const { carry } = this;
    if (this.bodyRemaining > 0) return 0;
    if (carry.length < FRAME_HEADER_BYTES) return FRAME_HEADER_BYTES - carry.length;
    const length = carry.view.getUint32(carry.start + 1, true);
    return Math.max(0, FRAME_HEADER_BYTES + length - carry.length);
  }

  private parseCarry(): number {
    const { carry } = this;
    const length = this.parse(carry.bytes, carry.view, carry.start, carry.position) - carry.start;
    carry.consume(length);
    return length;
  }

  /** Delivers what is whole, and gives the position of the rest. */
  private parse(bytes: Uint8Array, view: DataView, position: number, end: number): number {
    const { frame } = this;
    frame.bytes = bytes;
    frame.view = view;
    this.inputEnd = end;
    while (position < end && !this.halted) {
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
      frame.end = this.nextStart = next;
      this.frameStart = position;
      if (!this.handler.onFrame(id, frame)) this.halted = true;
      position = this.nextStart;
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
