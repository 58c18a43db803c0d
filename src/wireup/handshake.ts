import { dataViewOf, EMPTY } from "../base/bytes.js";
import { malformed, UcxError } from "../base/errors.js";
import { abortable, Deferred } from "../base/operation.js";
import { Reader } from "../base/reader.js";
import { encode, type Writer } from "../base/writer.js";
import type { Peer } from "../protocols/peer/peer.js";
import { FRAME_HEADER_BYTES } from "../transports/frame-parser.js";
import type { Lane } from "../transports/lane.js";
import type { Pipe, PipeReceiver } from "../transports/pipe.js";

/** No handshake message is longer. A peer that sends ahead by more is paused. */
const MAX_MESSAGE_BYTES = 4096;

function concat(head: Uint8Array, tail: Uint8Array): Uint8Array {
  const bytes = new Uint8Array(head.length + tail.length);
  bytes.set(head);
  bytes.set(tail, head.length);
  return bytes;
}

export function encodeFrame(id: number, write?: (out: Writer) => unknown): Uint8Array {
  const payload = write ? encode(write) : EMPTY;
  return encode((out) => out.u8(id).u32(payload.length).raw(payload));
}

/** A pipe before it is a lane: a few short messages, read with `await`. */
export class Handshake<P extends Pipe = Pipe> implements PipeReceiver {
  ended = false;
  /** Called when the peer closes the pipe. */
  onGone: (() => void) | undefined = undefined;
  /** Why the pipe is what it is, for `explain()`. */
  readonly reasons: string[] = [];
  private input: Uint8Array = EMPTY;
  private unsent: Uint8Array = EMPTY;
  private blocked = false;
  private error: UcxError | undefined = undefined;
  private news: Deferred<undefined> | undefined = undefined;
  private handedOver = false;

  constructor(private current: P) {
    current.attach(this);
  }

  get pipe(): P {
    return this.current;
  }

  /** Goes on over a pipe that has taken the place of this one. What is unread of the old one is dropped. */
  moveTo(pipe: P): void {
    this.current = pipe;
    this.input = EMPTY;
    this.ended = false;
    pipe.attach(this);
  }

  write(bytes: Uint8Array): void {
    this.unsent = concat(this.unsent, bytes);
    if (!this.blocked) this.onWritable();
  }

  async peek(length: number, signal: AbortSignal): Promise<Reader> {
    if (length > MAX_MESSAGE_BYTES) throw malformed(`a handshake message of ${length} bytes`);
    signal.throwIfAborted();
    while (this.input.length < length) {
      if (this.ended) throw this.endError();
      this.pipe.setPaused(false);
      this.news = new Deferred();
      await abortable(this.news.promise, signal);
      signal.throwIfAborted();
    }
    return new Reader(this.input.subarray(0, length));
  }

  async read(length: number, signal: AbortSignal): Promise<Reader> {
    const reader = await this.peek(length, signal);
    this.input = this.input.subarray(length);
    return reader;
  }

  async readFrame(signal: AbortSignal): Promise<{ id: number; frame: Reader }> {
    const header = await this.read(FRAME_HEADER_BYTES, signal);
    return { id: header.u8(), frame: await this.read(header.u32(), signal) };
  }

  /** Makes the pipe a lane of `peer`. `prepare` runs before any frame that has come early is delivered. */
  handOver(peer: Peer, prepare: (lane: Lane) => void): void {
    const { pipe, input, unsent } = this;
    if (peer.ended) {
      this.close();
      return;
    }
    const lane = peer.addLane(pipe);
    this.handedOver = true;
    this.input = this.unsent = EMPTY;
    lane.open(unsent);
    prepare(lane);
    if (input.length > 0) lane.onData(input, dataViewOf(input), 0, input.length);
    if (this.ended) lane.onEnd(this.error);
  }

  /** Does nothing once the pipe is a lane. */
  close(): void {
    if (this.handedOver) return;
    this.pipe.close();
    this.ended = true;
    this.news?.resolve(undefined);
  }

  onData(bytes: Uint8Array, _view: DataView, start: number, end: number): void {
    this.input = concat(this.input, bytes.subarray(start, end));
    if (this.input.length > MAX_MESSAGE_BYTES) this.pipe.setPaused(true);
    this.news?.resolve(undefined);
  }

  destination(): undefined {
    return undefined;
  }

  onFilled(): void {
    // No destination is ever given.
  }

  onWritable(): void {
    const { unsent } = this;
    if (!this.ended && unsent.length > 0)
      this.unsent = unsent.subarray(this.pipe.write(unsent, 0, unsent.length));
    this.blocked = this.unsent.length > 0;
  }

  onEnd(error: UcxError | undefined): void {
    this.ended = true;
    this.error = error;
    this.news?.resolve(undefined);
    this.onGone?.();
  }

  private endError(): UcxError {
    const detail = this.error ? ` (${this.error.message})` : "";
    return new UcxError(
      "UCS_ERR_NOT_CONNECTED",
      `the peer closed the connection during the handshake${detail}`,
    );
  }
}

/** Runs `work`, and closes the pipe if that fails. */
export async function guarded<T>(handshake: Handshake, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    handshake.close();
    throw error;
  }
}
