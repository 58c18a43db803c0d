import { copyIn, viewOf } from "../base/bytes.js";
import { malformed } from "../base/errors.js";
import { invariant } from "../base/invariant.js";
import type { Reader } from "../base/reader.js";
import { IDLE, Job, type Work } from "../base/ready-queue.js";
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

/** The part of a lane's owner that is told of each read and write. */
export interface LaneWatcher {
  /** Whole messages are about to go to the pipe. A frame that is added now goes with them. */
  beforeWrite(lane: Lane): void;
  /** A stretch of input is handled. If it is `unfinished`, more is known to follow. */
  onInput(lane: Lane, unfinished: boolean): void;
}

export interface LaneOwner {
  readonly receipts: LaneWatcher;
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
  onWritable(): void;
  /** The peer has closed the lane, or it broke. All that arrived has been delivered. */
  onLaneEnd(lane: Lane, error: Error | undefined): void;
  /** The peer sent something that cannot be accepted. The owner must close the lane. */
  onLaneFault(error: unknown): void;
}

/** Why a lane does not read. It reads again once no reason is left. */
export const Pause = {
  /** The peer is at a limit, and takes no credit. */
  Backlog: 1,
  /** The event loop is due its turn. */
  Budget: 2,
} as const;
export type Pause = (typeof Pause)[keyof typeof Pause];

/** After a read this long more is likely to wait, and Node would read on before serving a timer. */
const LONG_READ_BYTES = 256 * 1024;
/** A probe follows a turn's last message. It must be answered before a program leaves on seeing that message. */
const PROBE_BYTES = FRAME_HEADER_BYTES + 20;
/** More than any turn has. Infinity would make V8 keep the field as a float. */
const NEVER_FRAMES = 2 ** 20;
/**
 * A turn's first batches are short, so that the peer works on one while we write the next. With one
 * batch to a turn, two sides that answer each other would take turns and leave a core idle.
 */
const [EARLY_BATCHES, EARLY_BATCH_FRAMES] = [4, 16];

/**
 * Frames over a pipe. To send, `begin` each frame and write its fields, then `commit` the message.
 * The first message of a turn leaves at once; later ones share a write.
 */
export class Lane implements PipeReceiver, FrameHandler, TurnTask, Work {
  private readonly output = new ByteBuffer();
  private readonly parser: FrameParser;
  private readonly reading: Job;
  private readonly batchBytes: number;
  private readonly inPlaceBytes: number;
  private framesOut = 0;
  private framesIn = 0;
  private bytesOut = 0;
  private bytesIn = 0;
  private otherActivity = 0;
  private full = false;
  private shut = false;
  private pauses = 0;
  private turnEndDue = false;
  private flushAtFrame = 0;
  private earlyFlushes = 0;
  private batches = true;
  private receiving = false;
  private answersDue = false;
  /** The pipe's end, while input from before it still waits for time. */
  private ending: { readonly error: Error | undefined } | undefined = undefined;
  /** The frame being written, if it is to be traced once its fields are there. */
  private traced:
    { readonly id: number; readonly length: number; readonly start: number } | undefined =
    undefined;
  /** The last frame that was begun, and where it has to end. Kept only while invariants are watched. */
  private begun: { readonly frame: number; readonly end: number } | undefined = undefined;

  constructor(
    readonly pipe: Pipe,
    private owner: LaneOwner,
    private readonly scheduler: Scheduler,
    maxFrameBytes: number,
    /** With 1, a long payload's last byte waits, so that it reaches the peer with what `beforeWrite` adds. */
    private readonly keptBytes: number,
  ) {
    this.parser = new FrameParser(this, maxFrameBytes);
    this.reading = new Job(scheduler.ready, this);
    this.batchBytes = pipe.tuning.batchBytes;
    this.inPlaceBytes = pipe.tuning.inPlaceBytes;
  }

  /** Also the number of the last frame, counting from 1. */
  get framesSent(): number {
    return this.framesOut;
  }

  get framesReceived(): number {
    return this.framesIn;
  }

  /** The frames that have been handled, each with all of its body. */
  get framesHandled(): number {
    return this.framesIn - Number(this.parser.inBody);
  }

  get bytesSent(): number {
    return this.bytesOut;
  }

  get bytesReceived(): number {
    return this.bytesIn;
  }

  /** Grows by about a byte for each that arrives, or that had to wait and is now handled. */
  get activity(): number {
    return this.bytesIn + this.otherActivity;
  }

  /** Bytes that are written but not yet taken by the pipe. */
  get queuedBytes(): number {
    return this.output.length;
  }

  /** The pipe is full, or the lane is closed. Frames can still be written; they wait in memory. */
  get blocked(): boolean {
    return this.full;
  }

  /** The next `begin` writes to the pipe, which over ws can run the program's code. */
  private get batchIsFull(): boolean {
    return this.output.length >= this.batchBytes;
  }

  get closed(): boolean {
    return this.shut;
  }

  /** Starts the flow of input. `unsent` is what the pipe had no room for before it was a lane. */
  open(unsent: Uint8Array): void {
    this.full = unsent.length > 0;
    this.output.append(unsent, 0, unsent.length);
    this.pipe.attach(this);
    this.pipe.setPaused(false);
  }

  moveTo(owner: LaneOwner): void {
    this.owner = owner;
  }

  /** Starts a frame. The caller then writes exactly `length` bytes, and those of the body. */
  begin(id: number, length: number, bodyLength = 0): Writer {
    const { output } = this;
    if (invariant) this.checkFraming(FRAME_HEADER_BYTES + length + bodyLength);
    if (this.traced) this.traceSent();
    if (this.batchIsFull) this.flush();
    output.reserve(FRAME_HEADER_BYTES + length);
    output.u8(id).u32(length);
    this.framesOut++;
    if (this.owner.tracesFrames) this.traced = { id, length, start: output.position };
    return output;
  }

  /** Adds a payload or a body. A large one is copied only as far as the pipe cannot take it now. */
  payload(bytes: Uint8Array, start: number, end: number): void {
    if (this.traced) this.traceSent();
    if (end - start >= this.inPlaceBytes && !this.full)
      start += this.writeThrough(bytes, start, end - this.keptBytes);
    this.output.append(bytes, start, end);
  }

  /** A whole frame of one 64-bit field and a payload: most small messages are just that. */
  keyedFrame(id: number, key: U64, payload: Uint8Array): void {
    const { output } = this;
    const { position, view } = output;
    const { length } = payload;
    const end = position + FRAME_HEADER_BYTES + KEY_BYTES + length;
    if (
      (end > this.batchBytes && !this.full) ||
      length >= this.inPlaceBytes ||
      end > output.capacity ||
      this.owner.tracesFrames
    ) {
      this.keyedFrameInSteps(id, key, payload);
      return;
    }
    view.setUint8(position, id);
    view.setUint32(position + 1, KEY_BYTES + length, true);
    setU64(view, position + FRAME_HEADER_BYTES, key);
    copyIn(output.bytes, view, end - length, payload, 0, length);
    output.position = end;
    this.framesOut++;
  }

  commit(): void {
    if (this.framesOut >= this.flushAtFrame) this.flushEarly();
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
    if (this.shut) output.consume(output.length);
    if (output.position === 0 || this.full) return;
    const taken = this.pipe.write(output.bytes, output.start, output.position);
    this.bytesOut += taken;
    this.full = taken < output.length;
    output.consume(taken);
  }

  /** Gives what the pipe has not taken, for the caller to write. It is on loan until the next frame. */
  takeOutput(): Uint8Array {
    const { output } = this;
    const bytes = viewOf(output.bytes, output.start, output.position);
    this.bytesOut += bytes.length;
    output.consume(bytes.length);
    return bytes;
  }

  /** This turn is not going to end, so from now on each message leaves at once. */
  stopBatching(): void {
    this.batches = false;
    this.flushAtFrame = 0;
  }

  /** Writes nothing more, not even on close. */
  abandonOutput(): void {
    this.full = true;
    this.begun = undefined;
  }

  /** Called while handling a frame: the next `length` bytes are its body. */
  expectBody(length: number, sink: BodySink): void {
    this.parser.expectBody(length, sink);
  }

  /** See `FrameParser.takeRepeats`. */
  takeRepeats(maxPayloadBytes: number, maxBytes: number): number {
    const count = this.owner.tracesFrames ? 0 : this.parser.takeRepeats(maxPayloadBytes, maxBytes);
    this.framesIn += count;
    return count;
  }

  setPaused(reason: Pause, paused: boolean): void {
    const before = this.pauses;
    this.pauses = paused ? before | reason : before & ~reason;
    if (!this.shut && (before === 0) !== (this.pauses === 0)) this.pipe.setPaused(paused);
    if (reason === Pause.Backlog && !paused && this.parser.suspended) this.reading.runNextTurn();
  }

  /** Throws away whatever else arrives. */
  ignoreInput(): void {
    this.parser.stop();
  }

  /** Sends what the pipe takes at once, and closes it. The owner hears nothing more. */
  close(): void {
    if (this.shut) return;
    this.flush();
    this.shut = this.full = true;
    this.parser.stop();
    this.output.release();
    this.pipe.close();
  }

  endTurn(): void {
    this.turnEndDue = false;
    this.flushAtFrame = this.earlyFlushes = 0;
    this.owner.receipts.beforeWrite(this);
    if (this.output.position > 0) this.flush();
    if (this.output.position === 0) this.output.idle();
  }

  onFrame(id: number, frame: Reader): boolean {
    const { owner } = this;
    this.framesIn++;
    if (owner.tracesFrames) this.traceReceived(id, frame);
    owner.onFrame(id, frame, this);
    // To stop inside a read means copying the rest of it.
    const { scheduler } = this;
    const stops =
      scheduler.overdue(0) && scheduler.exhausted && this.parser.bytesBehind > PROBE_BYTES;
    return !stops && (this.pauses === 0 || !this.heldBack);
  }

  onData(bytes: Uint8Array, view: DataView, start: number, end: number): void {
    this.bytesIn += end - start;
    this.receiving = true;
    try {
      this.parser.feed(bytes, view, start, end);
    } catch (error) {
      this.fail(error);
    }
    this.afterRead(end - start);
  }

  destination(): Uint8Array | undefined {
    try {
      return this.parser.bodySpace();
    } catch {
      return undefined; // `onData` meets the same error, and reports it.
    }
  }

  onFilled(length: number): void {
    this.bytesIn += length;
    this.receiving = true;
    try {
      this.parser.bodyFilled(length);
    } catch (error) {
      this.fail(error);
    }
    this.scheduler.overdue(length);
    this.finishInput();
  }

  onTrickle(length: number): void {
    this.otherActivity += length;
    if (!this.shut) this.owner.receipts.onInput(this, false);
  }

  onWritable(): void {
    const before = this.bytesOut;
    this.full = false;
    this.flush();
    if (this.blocked && this.bytesOut === before) return;
    this.requestTurnEnd();
    this.owner.onWritable();
  }

  onEnd(error: Error | undefined): void {
    if (this.shut) return;
    this.full = true;
    if (this.parser.suspended) {
      this.ending ??= { error };
      this.reading.runNextTurn();
      return;
    }
    this.scheduler.ready.soon(() => this.reportEnd(error));
  }

  /** Goes on with the input that had to wait for time. */
  step(): number {
    const { parser } = this;
    if (parser.suspended && this.heldBack) return IDLE;
    if (parser.suspended) {
      this.receiving = true;
      try {
        this.otherActivity += parser.resume();
      } catch (error) {
        this.fail(error);
      }
      this.finishInput();
    }
    if (parser.suspended) return 0;
    if (this.ending) this.onEnd(this.ending.error);
    this.setPaused(Pause.Budget, false);
    return IDLE;
  }

  fail(error: unknown): void {
    this.parser.stop();
    if (!this.shut) this.owner.onLaneFault(error);
  }

  /** A limit stops the frames at once, as one read can hold thousands. At the end the rest is read. */
  private get heldBack(): boolean {
    return (this.pauses & Pause.Backlog) !== 0 && !this.ending;
  }

  private reportEnd(error: Error | undefined): void {
    if (this.shut) return;
    const cut = this.parser.unfinished;
    this.close();
    this.owner.onLaneEnd(
      this,
      error ?? (cut ? malformed("the last frame is cut short") : undefined),
    );
  }

  private keyedFrameInSteps(id: number, key: U64, payload: Uint8Array): void {
    this.begin(id, KEY_BYTES + payload.length).u64(key);
    this.payload(payload, 0, payload.length);
  }

  private flushEarly(): void {
    const more = this.earlyFlushes++ < EARLY_BATCHES;
    this.owner.receipts.beforeWrite(this);
    if (this.batches)
      this.flushAtFrame = this.framesOut + (more ? EARLY_BATCH_FRAMES : NEVER_FRAMES);
    this.flush();
    this.requestTurnEnd();
  }

  /** Writes the batch and then the payload, and gives how much of the payload went. */
  private writeThrough(bytes: Uint8Array, start: number, end: number): number {
    const { output } = this;
    const batch = output.length;
    const head = viewOf(output.bytes, output.start, output.position);
    const taken = this.pipe.writeBoth(head, viewOf(bytes, start, end));
    this.bytesOut += taken;
    this.full = taken < batch + end - start;
    output.consume(Math.min(taken, batch));
    return Math.max(0, taken - batch);
  }

  private afterRead(bytes: number): void {
    const late = this.scheduler.overdue(bytes);
    this.finishInput();
    if (!this.parser.suspended && !(late && bytes >= LONG_READ_BYTES)) return;
    this.setPaused(Pause.Budget, true);
    this.reading.runNextTurn();
  }

  private finishInput(): void {
    if (!this.shut) this.owner.receipts.onInput(this, this.parser.unfinished);
    this.receiving = false;
    if (!this.answersDue) return;
    this.answersDue = false;
    this.owner.receipts.beforeWrite(this);
    this.flush();
    this.requestTurnEnd();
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

  private checkFraming(nextFrameBytes: number): void {
    const written = this.bytesOut + this.output.length;
    const fits = this.shut || this.begun?.frame !== this.framesOut || written === this.begun.end;
    invariant?.(fits, "a frame's fields do not fill its length");
    this.begun = { frame: this.framesOut + 1, end: written + nextFrameBytes };
  }

  private requestTurnEnd(): void {
    if (this.turnEndDue || this.shut) return;
    this.turnEndDue = true;
    this.scheduler.atTurnEnd(this);
  }
}
