import { once } from "node:events";
import { connect, type NetConnectOpts, type OnReadOpts, type Socket } from "node:net";
import { dataViewOf } from "../../base/bytes.js";
import { ignore, UcxError } from "../../base/errors.js";
import type { SocketAddress } from "../../base/ip.js";
import { afterwards } from "../../base/operation.js";
import type { Refs } from "../../base/refs.js";
import type { Scheduler } from "../../base/scheduler.js";
import { writeSeparately, type SyncIo, type Pipe, type PipeReceiver } from "../pipe.js";
import type { Pollable, Poller } from "../polling.js";
import { Doorbell } from "../ring/doorbell.js";
import type { SocketPipe } from "../transport.js";
import {
  descriptorOf,
  readNow,
  withOnRead,
  WOULD_BLOCK,
  writeBothNow,
  writeNow,
} from "./descriptor.js";
import { SocketSyncIo, StreamQueue } from "./sync-io.js";
import { ReadTiming } from "./read-timing.js";

export interface SocketEnvironment {
  readonly loop: Scheduler & Poller;
  readonly refs: Refs;
  readonly spinUs: number;
  /** False keeps to Node's documented socket API. */
  readonly useDescriptors: boolean;
}

/** Every socket of the thread reads into this, since a read is consumed before the next one. */
const scratch = new Uint8Array(256 * 1024);
const scratchView = dataViewOf(scratch);
/** After a body comes the next one's header: read little, so that its bytes can go in place too. */
const scratchForHeader = scratch.subarray(0, 4096);
/** How much is copied for the stream to write, when the kernel is full or there is no descriptor. */
const STREAM_WRITE_BYTES = 64 * 1024;
/** A full socket is polled for room only while it drains this fast, and never for longer without any. */
const KEEPING_UP_BYTES_PER_MS = 1024 * 1024;
const MAX_TRYING_MS = 1;

/** What differs between TCP and a local socket. */
export type SocketTraits = Pick<
  SocketPipe,
  "transport" | "tuning" | "pieceBytes" | "device" | "local" | "remote"
>;
/** Gives undefined if the socket has been reset already. */
export type Describe = (socket: Socket) => SocketTraits | undefined;

/** A pipe over one of Node's sockets. A frozen process keeps its sockets, so they cannot detect death. */
export class NodeSocketPipe implements SocketPipe, Pollable {
  readonly transport: Pipe["transport"];
  readonly tuning: Pipe["tuning"];
  readonly pieceBytes: number;
  readonly device: string;
  readonly local: SocketAddress;
  readonly remote: SocketAddress;
  readonly detectsDeath = false;
  readonly grantsMemory = true;
  readonly costly = true;
  readonly spinUs: number;
  private readonly loop: Scheduler & Poller;
  private readonly timing = new ReadTiming();
  /** Made for the first write that goes through the stream. */
  private queue: StreamQueue | undefined = undefined;
  private fd: number | undefined;
  private receiver: PipeReceiver | undefined = undefined;
  private paused = false;
  private afterBody = false;
  /** The last read left nothing in the kernel. */
  private drained = false;
  private streamBusy = false;
  private awaitsRoom = false;
  /** Room is found by trying again, which is sooner than the event loop would report it. */
  private pollsForRoom = false;
  private bytesWritten = 0;
  private bytesAtLastTry = 0;
  private triesUntil = 0;
  private goingToSleep = false;
  private failure: Error | undefined = undefined;
  private ended = false;

  /** Rejects with the system's error. */
  static async dial(
    target: NetConnectOpts,
    signal: AbortSignal,
    environment: SocketEnvironment,
    describe: Describe,
  ): Promise<NodeSocketPipe> {
    let pipe: NodeSocketPipe | undefined;
    const onread = environment.useDescriptors ? NodeSocketPipe.readInto(() => pipe) : undefined;
    const socket = connect({ ...target, onread, allowHalfOpen: true });
    socket.pause();
    try {
      await once(socket, "connect", { signal });
      pipe = NodeSocketPipe.wrap(socket, environment, describe);
    } catch (error) {
      socket.on("error", ignore).destroy();
      throw error;
    }
    if (!pipe)
      throw Object.assign(new Error("the peer reset the connection"), { code: "ECONNRESET" });
    return pipe;
  }

  /** `accepted` is paused. */
  static adopt(
    accepted: Socket,
    environment: SocketEnvironment,
    describe: Describe,
  ): NodeSocketPipe | undefined {
    let pipe: NodeSocketPipe | undefined = undefined;
    const onread = NodeSocketPipe.readInto(() => pipe);
    const socket = environment.useDescriptors ? withOnRead(accepted, onread) : accepted;
    pipe = NodeSocketPipe.wrap(socket, environment, describe);
    return pipe;
  }

  private static wrap(
    socket: Socket,
    environment: SocketEnvironment,
    describe: Describe,
  ): NodeSocketPipe | undefined {
    const traits = describe(socket);
    if (!traits) socket.destroy();
    return traits && new NodeSocketPipe(socket, traits, environment);
  }

  /** The option that makes a socket read into the shared buffer. */
  private static readInto(pipeOf: () => NodeSocketPipe | undefined): OnReadOpts {
    return {
      // Amid bodies Node reads little, and `onRead` reads the rest straight into its place.
      buffer: () => (pipeOf()?.expectsBody ? scratchForHeader : scratch),
      callback(length) {
        pipeOf()?.onRead(scratch, scratchView, length);
        return true;
      },
    };
  }

  private constructor(
    private readonly socket: Socket,
    traits: SocketTraits,
    environment: SocketEnvironment,
  ) {
    this.transport = traits.transport;
    this.tuning = traits.tuning;
    this.pieceBytes = traits.pieceBytes;
    this.device = traits.device;
    this.local = traits.local;
    this.remote = traits.remote;
    this.loop = environment.loop;
    this.spinUs = environment.spinUs;
    this.fd = environment.useDescriptors ? descriptorOf(socket) : undefined;
    socket.on("data", (chunk: Buffer) => this.onRead(chunk, dataViewOf(chunk), chunk.length));
    socket.on("end", () => this.finish());
    socket.on("close", () => this.finish());
    socket.on("close", environment.refs.track(socket));
    socket.on("error", (error) => (this.failure ??= error));
    // Node destroys a socket whose write fails, and with it what had arrived but was not yet read.
    const destroy = socket._destroy.bind(socket);
    socket._destroy = (error, callback) => {
      this.failure ??= error ?? undefined;
      while (this.read());
      this.fd = undefined;
      destroy(error, callback);
    };
  }

  attach(receiver: PipeReceiver): void {
    this.receiver = receiver;
    this.updateFlow();
  }

  write(bytes: Uint8Array, start: number, end: number): number {
    let position = start;
    if (this.canWriteNow(this.fd)) {
      try {
        position += Math.max(0, writeNow(this.fd, bytes, start, end));
        this.bytesWritten += position - start;
      } catch (error) {
        this.breakOff(error);
      }
      if (this.watch()) this.timing.onWrite(this.loop.now());
      if (position < end && this.startPollingForRoom()) return position - start;
    }
    return this.writeThroughStream(bytes, position, end) - start;
  }

  writeBoth(head: Uint8Array, tail: Uint8Array): number {
    if (!this.canWriteNow(this.fd)) return writeSeparately(this, head, tail);
    let taken = 0;
    try {
      taken = Math.max(0, writeBothNow(this.fd, head, tail));
      this.bytesWritten += taken;
    } catch (error) {
      this.breakOff(error);
    }
    this.watch();
    if (taken < head.length + tail.length && this.startPollingForRoom()) return taken;
    if (taken < head.length) taken = this.writeThroughStream(head, taken, head.length);
    if (taken < head.length) return taken;
    return head.length + this.writeThroughStream(tail, taken - head.length, tail.length);
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.updateFlow();
  }

  shutdown(): void {
    this.socket.end();
  }

  close(): void {
    this.receiver = this.fd = undefined;
    this.loop.forget(this);
    this.socket.destroy();
  }

  /** Gives up the socket, which from now on only wakes a ring's two sides. */
  intoDoorbell(): Doorbell {
    const { socket } = this;
    const doorbell = new Doorbell(socket, this.fd !== undefined);
    this.fd = undefined;
    this.paused = false;
    this.loop.forget(this);
    this.attach({
      onData: (bytes, _view, _start, end) => doorbell.onBytes(bytes, end),
      destination: () => undefined,
      onFilled: ignore,
      onWritable: ignore,
      onEnd: () => socket.destroy(),
    });
    if (this.ended) socket.destroy();
    return doorbell;
  }

  openSyncIo(): SyncIo | undefined {
    if (this.failure || !this.socket.writable) return undefined;
    return new SocketSyncIo((this.queue ??= new StreamQueue(this.socket)), (bytes) => {
      this.receiver = undefined;
      this.giveToStream(bytes);
    });
  }

  poll(): boolean {
    return this.pollInput() || (this.pollsForRoom && this.writeAgain());
  }

  /** Only a write that waits in the stream brings word of room. */
  sleep(): boolean {
    this.goingToSleep = true;
    if (this.pollsForRoom) this.writeAgain();
    this.goingToSleep = false;
    return true;
  }

  private get expectsBody(): boolean {
    return this.fd !== undefined && (this.afterBody || this.receiver?.destination() !== undefined);
  }

  /** Gives whether the loop is going to poll. */
  private watch(): boolean {
    if (this.spinUs === 0 || this.loop.skipsSockets) return false;
    this.loop.watch(this);
    return true;
  }

  private pollInput(): boolean {
    return !this.paused && !this.timing.isTooEarly(this.loop.now()) && this.read();
  }

  private startPollingForRoom(): boolean {
    const polls = this.spinUs > 0 && this.loop.pollsSockets;
    this.pollsForRoom = polls && !this.goingToSleep && !this.failure && this.peerKeepsUp();
    // The loop may have been resting a moment ago, and so not be watching yet.
    if (this.pollsForRoom) this.loop.watch(this);
    return this.pollsForRoom;
  }

  /** Each try for room keeps the loop spinning, so the time for them is earned by what the peer takes. */
  private peerKeepsUp(): boolean {
    const now = this.loop.now();
    const earnedMs = (this.bytesWritten - this.bytesAtLastTry) / KEEPING_UP_BYTES_PER_MS;
    this.bytesAtLastTry = this.bytesWritten;
    this.triesUntil = Math.min(Math.max(this.triesUntil, now) + earnedMs, now + MAX_TRYING_MS);
    return now < this.triesUntil;
  }

  /** Gives whether the kernel took anything. */
  private writeAgain(): boolean {
    const before = this.bytesWritten;
    this.pollsForRoom = false;
    this.receiver?.onWritable();
    return this.bytesWritten > before;
  }

  private canWriteNow(fd: number | undefined): fd is number {
    return fd !== undefined && !this.streamBusy && !this.failure;
  }

  /**
   * Gives the stream copies until it has to wait; its callback is then our sign of room.
   * Returns the position reached.
   */
  private writeThroughStream(bytes: Uint8Array, start: number, end: number): number {
    while (start < end && !this.streamBusy && !this.failure && this.socket.writable) {
      const stop = Math.min(end, start + STREAM_WRITE_BYTES);
      this.giveToStream(bytes.subarray(start, stop));
      start = stop;
    }
    if (start < end) this.awaitsRoom = true;
    return start;
  }

  private giveToStream(bytes: Uint8Array): void {
    this.queue ??= new StreamQueue(this.socket);
    this.socket.write(Buffer.from(bytes), this.onStreamWritten);
    this.streamBusy = this.socket.writableLength > 0;
  }

  private readonly onStreamWritten = (): void => {
    if (this.socket.writableLength > 0) return;
    this.streamBusy = false;
    if (!this.awaitsRoom || this.failure) return;
    this.awaitsRoom = false;
    this.receiver?.onWritable();
  };

  /** The error may be ours alone, so that no event would follow. What has arrived is read first. */
  private breakOff(error: unknown): void {
    this.failure ??= error as Error;
    afterwards(() => this.socket.destroy());
  }

  private onRead(bytes: Uint8Array, view: DataView, length: number): void {
    this.afterBody = false;
    this.drained = length !== scratchForHeader.length && length !== scratch.length;
    this.receiver?.onData(bytes, view, 0, length);
    // A read that finds nothing throws, so one that has come short is the last.
    while (!this.drained && this.receiver?.destination() && this.pollInput());
    if (this.fd !== undefined) this.watch();
  }

  /** One read on the descriptor. The end of the stream is left for the event loop to report. */
  private read(): boolean {
    const { fd, receiver } = this;
    if (fd === undefined || !receiver) return false;
    const destination = receiver.destination();
    const buffer = destination ?? (this.afterBody ? scratchForHeader : scratch);
    let length = WOULD_BLOCK;
    try {
      length = readNow(fd, buffer);
    } catch (error) {
      this.breakOff(error);
    }
    this.timing.onRead(length > 0);
    if (length <= 0) return false;
    this.drained = length < buffer.length;
    this.afterBody = destination !== undefined;
    if (destination) receiver.onFilled(length);
    else receiver.onData(scratch, scratchView, 0, length);
    return true;
  }

  private updateFlow(): void {
    if (!this.receiver) return;
    if (this.paused) this.socket.pause();
    else this.socket.resume();
  }

  private finish(): void {
    if (this.ended) return;
    this.ended = true;
    this.loop.forget(this);
    const cause = this.failure;
    this.receiver?.onEnd(
      cause && new UcxError("UCS_ERR_CONNECTION_RESET", cause.message, { cause }),
    );
  }
}
