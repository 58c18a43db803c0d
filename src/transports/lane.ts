import { copyIn, viewOf } from "../base/bytes.js";
import { malformed } from "../base/errors.js";
import type { Reader } from "../base/reader.js";
import type { Scheduler, TurnTask } from "../base/scheduler.js";
import { setU64, type U64 } from "../base/u64.js";
import type { Writer } from "../base/writer.js";
import { ByteBuffer } from "./byte-buffer.js";
import {
  FRAME_HEADER_BYTES,
  FrameParser,
  KEY_BYTES,
  type BodySink,
  type FrameHandler,
} from "./frame-parser.js";
import type { Pipe, PipeReceiver } from "./pipe.js";

export interface LaneOwner {
  onFrame(id: number, frame: Reader, lane: Lane): void;
  readonly tracesFrames: boolean;
  /** `head` is on loan, and holds the payload's start if not all of it. */
  traceFrame(
    direction: "send" | "receive",
    id: number,
    length: number,
    head: Uint8Array,
    lane: Lane,
  ): void;
  /** A read ended inside a frame or a body: something long is on its way. */
  onPartialInput(lane: Lane): void;
  onWritable(): void;
  /** The peer has closed the lane, or it broke. All that arrived has been delivered. */
  onLaneEnd(lane: Lane, error: Error | undefined): void;
  /** The peer sent something that cannot be accepted. The owner must close the lane. */
  onLaneFault(lane: Lane, error: unknown): void;
}

/** Other frames wait behind the messages, so input rests no longer than this at a stretch. */
const MAX_REST_MS = 50;

/**
 * Frames over a pipe. To send, `begin` each frame and write its fields, then `commit` the message.
 * The first message of a turn leaves at once; later ones share a write.
 */
export class Lane implements PipeReceiver, FrameHandler, TurnTask {
  framesSent = 0;
  framesReceived = 0;
  bytesSent = 0;
  bytesReceived = 0;
  /** The pipe is full, or the lane is closed. Frames can still be written; they wait in memory. */
  blocked = false;
  closed = false;
  private readonly output = new ByteBuffer();
  private readonly parser: FrameParser;
  private readonly batchBytes: number;
  private readonly inPlaceBytes: number;
  private turnEndDue = false;
  private firstOfTurn = true;
  private receiving = false;
  private answersDue = false;
  private headWasHeld = false;
  private paused = false;
  private resting = false;
  private restingSince: number | undefined = undefined;
  /** The frame being written, if it is to be traced once its fields are there. */
  private traced:
    { readonly id: number; readonly length: number; readonly start: number } | undefined =
    undefined;

  constructor(
    readonly pipe: Pipe,
    public owner: LaneOwner,
    private readonly scheduler: Scheduler,
    maxFrameBytes: number,
  ) {
    this.parser = new FrameParser(this, maxFrameBytes);
    this.batchBytes = pipe.tuning.batchBytes;
    this.inPlaceBytes = pipe.tuning.inPlaceBytes;
  }

  /** Bytes that are written but not yet taken by the pipe. */
  get backlog(): number {
    return this.output.length;
  }

  /** Starts a frame. The caller then writes exactly `length` bytes. */
  begin(id: number, length: number): Writer {
    const { output } = this;
    if (this.traced) this.traceSent();
    if (output.length >= this.batchBytes) this.flush();
    output.reserve(FRAME_HEADER_BYTES + length);
    output.u8(id).u32(length);
    this.framesSent++;
    if (this.owner.tracesFrames) this.traced = { id, length, start: output.position };
    return output;
  }

  /** Adds a payload or a body. A large one is copied only as far as the pipe cannot take it now. */
  payload(bytes: Uint8Array, start: number, end: number): void {
    if (this.traced) this.traceSent();
    if (end - start >= this.inPlaceBytes && !this.blocked)
      start += this.writeThrough(bytes, start, end);
    this.output.append(bytes, start, end);
  }

  /** A whole frame of one 64-bit field and a payload: most small messages are just that. */
  keyedFrame(id: number, key: U64, payload: Uint8Array): void {
    const { output } = this;
    const { position, view } = output;
    const { length } = payload;
    const end = position + FRAME_HEADER_BYTES + KEY_BYTES + length;
    if (
      end > this.batchBytes ||
      length >= this.inPlaceBytes ||
      end > output.capacity ||
      this.owner.tracesFrames
    ) {
      this.begin(id, KEY_BYTES + length).u64(key);
      this.payload(payload, 0, length);
      return;
    }
    view.setUint8(position, id);
    view.setUint32(position + 1, KEY_BYTES + length, true);
    setU64(view, position + FRAME_HEADER_BYTES, key);
    copyIn(output.bytes, view, end - length, payload, 0, length);
    output.position = end;
    this.framesSent++;
  }

  commit(): void {
    if (this.firstOfTurn) this.commitFirst();
  }

  /** Commits an acknowledgement. All that one read calls for share a write. */
  commitAnswer(): void {
    if (this.receiving) this.answersDue = true;
    else this.commit();
  }

  /** Hands the batch to the pipe now. */
  flush(): void {
    const { output } = this;
    if (this.traced) this.traceSent();
    if (this.closed) output.consume(output.length);
    if (output.position === 0 || this.blocked) return;
    const taken = this.pipe.write(output.bytes, output.start, output.position);
    this.bytesSent += taken;
    this.blocked = taken < output.length;
    output.consume(taken);
  }

  /** Writes nothing more, not even on close. */
  abandonOutput(): void {
    this.blocked = true;
  }

  /** Called while handling a frame: the next `length` bytes are its body. */
  expectBody(length: number, sink: BodySink): void {
    this.parser.expectBody(length, sink);
  }

  get holding(): boolean {
    return this.parser.suspended;
  }

  /**
   * Called while handling a frame: puts it back, with all behind it, until the turn ends. Gives
   * false for a frame that has been put back before.
   */
  holdFrame(): boolean {
    return (this.parser.suspended = !this.headWasHeld);
  }

  /** While `holding`: the key of the first held frame, supposing that it has one. */
  heldKey(): U64 | undefined {
    return this.parser.peekKey();
  }

  /** Takes the first held frame's payload, on the terms of `takeKeyed`. */
  takeHeld(
    id: number,
    key: U64,
    most: number,
    into: Uint8Array | undefined,
  ): Uint8Array | undefined {
    const data = this.owner.tracesFrames ? undefined : this.parser.takeKeyed(id, key, most, into);
    if (data === undefined) return undefined;
    if (this.headWasHeld) this.headWasHeld = false;
    else this.framesReceived++;
    return data;
  }

  /**
   * The program is consuming this lane's messages as fast as it can, and has stopped only to let the
   * event loop turn. Reading ahead meanwhile would just move them into a costlier queue.
   */
  restInput(): void {
    if (this.resting || this.closed) return;
    const now = this.scheduler.now();
    if (now - (this.restingSince ??= now) > MAX_REST_MS) return;
    this.resting = true;
    this.pipe.setPaused(true);
    void this.scheduler.nextTurn().then(() => {
      this.resting = false;
      this.setPaused(this.paused);
      this.requestTurnEnd();
    });
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    if (!this.closed) this.pipe.setPaused(paused || this.resting);
  }

  /** Throws away whatever else arrives. */
  ignoreInput(): void {
    this.parser.stop();
  }

  /** Sends what the pipe takes at once, and closes it. The owner hears nothing more. */
  close(): void {
    if (this.closed) return;
    this.flush();
    this.closed = this.blocked = true;
    this.parser.stop();
    this.output.release();
    this.pipe.close();
  }

  endTurn(): void {
    this.turnEndDue = false;
    this.firstOfTurn = true;
    this.flush();
    if (this.output.position === 0) this.output.idle();
    if (!this.holding) return;
    if (this.parser.unfinished && this.scheduler.overdue(0)) this.restInput();
    if (this.resting) return;
    this.receiving = true;
    this.resumeInput();
    this.finishInput();
  }

  onFrame(id: number, frame: Reader): void {
    const { owner } = this;
    if (!this.headWasHeld) {
      this.framesReceived++;
      if (owner.tracesFrames) this.traceReceived(id, frame);
    }
    owner.onFrame(id, frame, this);
    this.headWasHeld = this.parser.suspended;
  }

  onData(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    this.countInput(end - start);
    this.restingSince = undefined;
    this.receiving = true;
    try {
      this.parser.feed(bytes, view, start, end);
    } catch (error) {
      this.fault(error);
    }
    this.finishInput();
  }

  destination(): Uint8Array | undefined {
    try {
      return this.parser.bodySpace();
    } catch {
      return undefined; // `onData` meets the same error, and reports it.
    }
  }

  onFilled(length: number): void {
    this.countInput(length);
    try {
      this.parser.bodyFilled(length);
    } catch (error) {
      this.fault(error);
    }
    this.finishInput();
  }

  onWritable(): void {
    this.blocked = false;
    this.flush();
    this.requestTurnEnd();
    this.owner.onWritable();
  }

  onEnd(error: Error | undefined): void {
    while (this.parser.suspended && !this.closed) this.resumeInput();
    if (this.closed) return;
    const cut = this.parser.unfinished;
    this.blocked = true;
    this.close();
    this.owner.onLaneEnd(
      this,
      error ?? (cut ? malformed("the last frame is cut short") : undefined),
    );
  }

  private commitFirst(): void {
    this.firstOfTurn = false;
    this.flush();
    this.requestTurnEnd();
  }

  /** Writes the batch and then the payload, and gives how much of the payload went. */
  private writeThrough(bytes: Uint8Array, start: number, end: number): number {
    const { output } = this;
    const batch = output.length;
    const head = viewOf(output.bytes, output.start, output.position);
    const taken = this.pipe.writeBoth(head, viewOf(bytes, start, end));
    this.bytesSent += taken;
    this.blocked = taken < batch + end - start;
    output.consume(Math.min(taken, batch));
    return Math.max(0, taken - batch);
  }

  /** Reading is work too: whoever polls next must see that the slice is used up. */
  private countInput(bytes: number): void {
    this.bytesReceived += bytes;
    this.scheduler.overdue(bytes);
  }

  private traceReceived(id: number, { bytes, position, end }: Reader): void {
    this.owner.traceFrame("receive", id, end - position, viewOf(bytes, position, end), this);
  }

  private traceSent(): void {
    const { traced, output } = this;
    this.traced = undefined;
    if (!traced) return;
    const head = viewOf(output.bytes, traced.start, output.position);
    this.owner.traceFrame("send", traced.id, traced.length, head, this);
  }

  private resumeInput(): void {
    try {
      this.parser.resume();
    } catch (error) {
      this.fault(error);
    }
  }

  private finishInput(): void {
    const { parser } = this;
    if (parser.suspended) this.requestTurnEnd();
    else if (parser.unfinished && !this.closed) this.owner.onPartialInput(this);
    this.receiving = false;
    if (!this.answersDue) return;
    this.answersDue = false;
    this.flush();
    this.requestTurnEnd();
  }

  private fault(error: unknown): void {
    this.parser.running = false;
    this.parser.stop();
    if (!this.closed) this.owner.onLaneFault(this, error);
  }

  private requestTurnEnd(): void {
    if (this.turnEndDue || this.closed) return;
    this.turnEndDue = true;
    this.scheduler.atTurnEnd(this);
  }
}
