import { EMPTY } from "../../base/bytes.js";
import { malformed } from "../../base/errors.js";
import type { Refs } from "../../base/refs.js";
import type { Scheduler } from "../../base/scheduler.js";
import { writeSeparately, type SyncIo, type Pipe, type PipeReceiver } from "../pipe.js";
import type { Pollable, Poller } from "../polling.js";
import { descriptorAtExit, readAtExit } from "../socket/sync-io.js";
import type { Doorbell } from "./doorbell.js";
import { RingReader, RingWriter } from "./ring.js";

export interface RingEnvironment {
  readonly loop: Scheduler & Poller;
  readonly refs: Refs;
  readonly spinUs: number;
}

export interface Rings {
  readonly input: Uint8Array;
  readonly output: Uint8Array;
}

const TUNING = { batchBytes: 8000, inPlaceBytes: 512 };
/** Both sides move in strides, so that one copies out while the other copies in. */
const MAX_STRIDE_BYTES = 256 * 1024;
/** Frames may be tiny and each call a handler, so fewer of their bytes are read at a time. */
export const FRAMES_READ_BYTES = 32 * 1024;

/**
 * Two rings, and a local socket beside them. The socket carries no data: a byte on it wakes a
 * sleeping peer, and its closing shows that the peer has ended, which shared memory cannot.
 */
export abstract class RingPipe implements Pipe, Pollable {
  abstract readonly transport: Pipe["transport"];
  abstract readonly detectsDeath: boolean;
  readonly device = "memory";
  readonly tuning = TUNING;
  readonly grantsMemory = true;
  readonly costly = false;
  readonly spinUs: number;
  protected readonly loop: Scheduler & Poller;
  protected readonly input: RingReader;
  protected readonly output: RingWriter;
  /** A blocked writer resumes when there is room for a stride, not at the first free byte. */
  protected readonly strideBytes: number;
  private receiver: PipeReceiver | undefined = undefined;
  private paused = false;
  private awaitsRoom = false;
  private peerGone: boolean;
  /** A pause cannot hold back what a departed peer has left, which is one ring at most. */
  private bytesAfterEnd = 0;
  private closed = false;

  constructor(
    protected readonly doorbell: Doorbell,
    rings: Rings,
    { loop, spinUs, refs }: RingEnvironment,
  ) {
    this.loop = loop;
    this.spinUs = spinUs;
    this.input = new RingReader(rings.input);
    this.output = new RingWriter(rings.output);
    this.strideBytes = Math.min(MAX_STRIDE_BYTES, this.output.capacity / 4);
    const { socket } = doorbell;
    doorbell.onBytes = () => {
      this.wake();
      this.poll();
    };
    this.peerGone = socket.destroyed;
    if (this.peerGone) return;
    socket.on("close", refs.track(socket));
    socket.on("close", () => {
      this.peerGone = true;
      this.wake();
    });
  }

  /** What fits now, so that little is left over to be copied aside. */
  get pieceBytes(): number {
    return Math.max(this.output.room(this.output.capacity) - 64, this.strideBytes / 2);
  }

  attach(receiver: PipeReceiver): void {
    if (this.closed) return;
    this.receiver = receiver;
    this.wake();
  }

  write(bytes: Uint8Array, start: number, end: number): number {
    const { output } = this;
    let position = start;
    while (position < end && !this.closed) {
      const length = output.put(bytes, position, Math.min(end, position + this.strideBytes));
      if (length === 0) break;
      position += length;
      if (output.publish()) this.doorbell.ring();
    }
    this.awaitsRoom = position < end;
    if (this.receiver) this.loop.watch(this);
    return position - start;
  }

  writeBoth(head: Uint8Array, tail: Uint8Array): number {
    return writeSeparately(this, head, tail);
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.wake();
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.receiver = undefined;
    this.loop.forget(this);
    this.release();
  }

  openSyncIo(): SyncIo | undefined {
    if (this.peerGone) return undefined;
    let rest: Uint8Array = EMPTY;
    return {
      reach: "peer",
      masked: false,
      get unwritten() {
        return rest.length;
      },
      add: (bytes) => void (rest = bytes),
      write: () => void (rest = rest.subarray(this.write(rest, 0, rest.length))),
      read: () => this.readAtExit(),
    };
  }

  poll(): boolean {
    const { input, receiver } = this;
    if (!receiver) return false;
    const writable = this.awaitsRoom && this.output.room(this.strideBytes) >= this.strideBytes;
    if (writable) {
      this.awaitsRoom = false;
      receiver.onWritable();
    }
    const available = this.reading ? input.available() : 0;
    const length = available > 0 ? this.deliver(receiver, available) : 0;
    if (length > 0 && input.consume(length)) this.doorbell.ring();
    if (this.ending) this.endAfter(length);
    return writable || length > 0;
  }

  sleep(): boolean {
    if (this.closed) return true;
    return (
      (!this.reading || this.input.sleep()) &&
      (!this.awaitsRoom || this.output.sleep(this.strideBytes)) &&
      !this.ending
    );
  }

  /** Hands over some of the bytes at the input's position, and gives how many. */
  protected abstract deliver(receiver: PipeReceiver, available: number): number;

  /** Lets go of the socket and the rings. A read that has led to the close still uses its ring. */
  protected abstract release(): void;

  private get reading(): boolean {
    return !this.paused || this.peerGone;
  }

  private get corrupt(): boolean {
    return this.input.corrupt || this.output.corrupt;
  }

  private get ending(): boolean {
    return this.peerGone || this.corrupt;
  }

  /** Reports the end, unless the last read, of `length` bytes, may have left some more. */
  private endAfter(length: number): void {
    const { receiver } = this;
    const corrupt = this.corrupt || (this.bytesAfterEnd += length) > this.input.capacity;
    if (length > 0 && !corrupt) return;
    this.close();
    receiver?.onEnd(
      corrupt ? malformed("a counter of the shared ring is out of range") : undefined,
    );
  }

  private readAtExit(): Uint8Array | undefined {
    const { input, doorbell } = this;
    const fd = descriptorAtExit(doorbell.socket);
    if (this.corrupt || (fd !== undefined && !readAtExit(fd))) return undefined;
    const bytes = input.bytes.slice(input.position, input.position + input.available());
    if (input.consume(bytes.length)) doorbell.ring();
    return bytes;
  }

  private wake(): void {
    if (!this.receiver) return;
    this.input.wake();
    this.loop.watch(this);
  }
}
