import { isMainThread } from "node:worker_threads";
import { EMPTY } from "../../base/bytes.js";
import { afterwards } from "../../base/operation.js";
import type { Refs } from "../../base/refs.js";
import type { Scheduler } from "../../base/scheduler.js";
import { writeSeparately, type SyncIo, type Pipe, type PipeReceiver } from "../pipe.js";
import type { Pollable, Poller } from "../polling.js";
import { descriptorAtExit, readAtExit } from "../socket/sync-io.js";
import type { Doorbell } from "./doorbell.js";
import { RingReader, RingWriter } from "./ring.js";
import { ShmSideChannel } from "./side-channel.js";

export interface ShmEnvironment {
  readonly loop: Scheduler & Poller;
  readonly refs: Refs;
  readonly spinUs: number;
}

const TUNING = { batchBytes: 8000, inPlaceBytes: 512 };
/** Both sides move in strides, so that one copies out while the other copies in. */
const MAX_STRIDE_BYTES = 256 * 1024;
/** Frames may be tiny and each call a handler, so fewer of their bytes are read at a time. */
const FRAMES_READ_BYTES = 32 * 1024;

/**
 * Two rings, and a local socket beside them. The socket carries no data: a byte on it wakes a
 * sleeping peer, and its closing shows that the peer's thread has ended, which shared memory cannot.
 */
export class ShmPipe implements Pipe, Pollable {
  readonly transport = "shm";
  readonly device = "memory";
  readonly tuning = TUNING;
  readonly detectsDeath = true;
  readonly grantsMemory = true;
  readonly costly = false;
  readonly spinUs: number;
  readonly sideChannel: ShmSideChannel;
  private readonly loop: Scheduler & Poller;
  private readonly input: RingReader;
  private readonly output: RingWriter;
  /** A blocked writer resumes when there is room for a stride, not at the first free byte. */
  private readonly strideBytes: number;
  private receiver: PipeReceiver | undefined = undefined;
  private paused = false;
  private awaitsRoom = false;
  private peerGone = false;
  private closed = false;

  constructor(
    private readonly doorbell: Doorbell,
    name: string,
    rings: { readonly input: SharedArrayBuffer; readonly output: SharedArrayBuffer },
    { loop, spinUs, refs }: ShmEnvironment,
  ) {
    this.loop = loop;
    this.spinUs = spinUs;
    this.input = new RingReader(rings.input);
    this.output = new RingWriter(rings.output);
    this.strideBytes = Math.min(MAX_STRIDE_BYTES, this.output.capacity / 4);
    const { socket } = doorbell;
    this.sideChannel = new ShmSideChannel(name, socket, loop);
    doorbell.listen(() => {
      this.wake();
      this.poll();
    });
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
    // The read that has led here, if one has, still uses the ring.
    afterwards(() => {
      this.input.release();
      this.output.release();
    });
    this.receiver = undefined;
    this.loop.forget(this);
    this.sideChannel.close();
  }

  openSyncIo(): SyncIo | undefined {
    // The main thread takes all the others with it.
    if (isMainThread || this.peerGone) return undefined;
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
    const length = this.reading ? this.nextReadBytes(receiver) : 0;
    if (length > 0) {
      const { position } = input;
      receiver.onData(input.bytes, input.view, position, position + length);
      if (input.consume(length)) this.doorbell.ring();
    } else if (this.peerGone && this.receiver) {
      this.close();
      receiver.onEnd(undefined);
    }
    return writable || length > 0;
  }

  sleep(): boolean {
    if (this.closed) return true;
    return (
      !this.peerGone &&
      (!this.reading || this.input.sleep()) &&
      (!this.awaitsRoom || this.output.sleep(this.strideBytes))
    );
  }

  private get reading(): boolean {
    return !this.paused || this.peerGone;
  }

  private readAtExit(): Uint8Array | undefined {
    const { input, doorbell } = this;
    const fd = descriptorAtExit(doorbell.socket);
    if (fd !== undefined && !readAtExit(fd)) return undefined;
    const bytes = input.bytes.slice(input.position, input.position + input.available());
    if (input.consume(bytes.length)) doorbell.ring();
    return bytes;
  }

  private nextReadBytes(receiver: PipeReceiver): number {
    const available = this.input.available();
    if (available <= FRAMES_READ_BYTES) return available;
    const body = Math.min(receiver.destination()?.length ?? 0, this.strideBytes);
    return Math.min(available, Math.max(body, FRAMES_READ_BYTES));
  }

  private wake(): void {
    if (!this.receiver) return;
    this.input.wake();
    this.loop.watch(this);
  }
}
