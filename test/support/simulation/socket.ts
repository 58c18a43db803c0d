import { dataViewOf } from "../../../src/base/bytes.js";
import { UcxError } from "../../../src/base/errors.js";
import type { SocketAddress } from "../../../src/base/ip.js";
import {
  writeSeparately,
  type PipeReceiver,
  type PipeTuning,
  type SideChannel,
  type TransportName,
} from "../../../src/transports/pipe.js";
import type { SocketPipe } from "../../../src/transports/transport.js";
import type { Thread } from "./thread.js";
import type { Wire } from "./wire.js";

/** The sizes that a transport would choose for itself. */
export interface SocketTuning extends PipeTuning {
  readonly pieceBytes: number;
}

/** Every read goes into this, and it is overwritten afterwards to expose a view that was kept. */
const scratch = new Uint8Array(256 * 1024);
const scratchView = dataViewOf(scratch);
const POISON = 0xdb;

/** One end of a simulated connection, with the habits of a Linux TCP socket. */
export class SimulatedSocket implements SocketPipe {
  transport: TransportName = "tcp";
  device = "lo";
  detectsDeath = false;
  sideChannel: SideChannel | undefined = undefined;
  readonly grantsMemory = true;
  readonly pieceBytes: number;
  closed = false;
  paused = false;
  private receiver: PipeReceiver | undefined = undefined;
  private awaitsRoom = false;
  private writeFailed = false;
  private readDue = false;
  private endReported = false;

  constructor(
    private readonly thread: Thread,
    readonly local: SocketAddress,
    readonly remote: SocketAddress,
    readonly incoming: Wire,
    readonly outgoing: Wire,
    readonly tuning: SocketTuning,
  ) {
    this.pieceBytes = tuning.pieceBytes;
  }

  attach(receiver: PipeReceiver): void {
    this.receiver = receiver;
    this.requestRead();
  }

  write(bytes: Uint8Array, start: number, end: number): number {
    if (this.closed) return 0;
    if (this.incoming.end === "reset") {
      this.writeFailed = true;
      this.requestRead();
      return 0;
    }
    const taken = this.outgoing.write(bytes, start, end);
    this.awaitsRoom ||= taken < end - start;
    return taken;
  }

  writeBoth(head: Uint8Array, tail: Uint8Array): number {
    return writeSeparately(this, head, tail);
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.requestRead();
  }

  shutdown(): void {
    this.outgoing.finish();
  }

  close(): void {
    if (this.closed) return;
    this.closed = true;
    this.receiver = undefined;
    this.outgoing.finish();
    this.onArrival();
  }

  /** Bytes that a closed socket will never read are answered with a reset. */
  onArrival(): void {
    if (!this.closed) this.requestRead();
    else if (this.incoming.unread > 0 && !this.detectsDeath) this.outgoing.reset();
  }

  onRoom(): void {
    if (!this.awaitsRoom || this.outgoing.room === 0) return;
    this.awaitsRoom = false;
    this.thread.post(0, () => {
      if (!this.writeFailed && !this.endReported) this.receiver?.onWritable();
    });
  }

  /** A paused socket reports nothing, not even a reset, until a write to it fails. */
  private get hasNews(): boolean {
    const { incoming } = this;
    if (incoming.end === "reset" && this.awaitsRoom) this.writeFailed = true;
    if (!this.receiver || this.endReported || (this.paused && !this.writeFailed)) return false;
    return incoming.unread > 0 || incoming.end !== undefined;
  }

  private requestRead(): void {
    if (this.readDue || !this.hasNews) return;
    this.readDue = true;
    this.thread.post(0, () => {
      this.readDue = false;
      if (this.hasNews) this.read(this.receiver!);
      this.requestRead();
    });
  }

  private read(receiver: PipeReceiver): void {
    const { incoming } = this;
    if (incoming.unread === 0) {
      this.endReported = true;
      const reset = incoming.end === "reset";
      receiver.onEnd(reset ? new UcxError("UCS_ERR_CONNECTION_RESET", "ECONNRESET") : undefined);
      return;
    }
    const available = incoming.nextReadLength();
    // A real pipe reads in place only some of the time.
    const destination = available % 2 === 0 ? receiver.destination() : undefined;
    const target = (destination ?? scratch).subarray(0, available);
    incoming.read(target);
    if (destination) receiver.onFilled(target.length);
    else {
      receiver.onData(scratch, scratchView, 0, target.length);
      target.fill(POISON);
    }
  }
}
