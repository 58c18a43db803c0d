import { dataViewOf } from "../../../src/base/bytes.js";
import type { PipeReceiver } from "../../../src/transports/pipe.js";
import type { SocketPipe } from "../../../src/transports/transport.js";

/** A connection whose input the test supplies, and whose output goes nowhere. */
export class ScriptedPipe implements SocketPipe {
  readonly transport = "tcp";
  readonly device = "lo";
  readonly tuning = { batchBytes: 1024, inPlaceBytes: 1024 };
  readonly pieceBytes = 1024;
  readonly detectsDeath = false;
  readonly grantsMemory = true;
  readonly local = { host: "127.0.0.1", port: 1 };
  readonly remote = { host: "127.0.0.1", port: 2 };
  receiver: PipeReceiver | undefined = undefined;

  /** Delivers the bytes in two reads, cut at a place that depends on them. */
  feed(bytes: Uint8Array): void {
    const cut = Math.min(bytes.length, bytes[bytes.length >> 1] ?? 0);
    if (cut > 0) this.receiver?.onData(bytes, dataViewOf(bytes), 0, cut);
    if (cut < bytes.length) this.receiver?.onData(bytes, dataViewOf(bytes), cut, bytes.length);
  }

  end(): void {
    this.receiver?.onEnd(undefined);
  }

  attach(receiver: PipeReceiver): void {
    this.receiver = receiver;
  }

  write(_bytes: Uint8Array, start: number, end: number): number {
    return end - start;
  }

  writeBoth(head: Uint8Array, tail: Uint8Array): number {
    return head.length + tail.length;
  }

  setPaused(): void {}

  shutdown(): void {}

  close(): void {
    this.receiver = undefined;
  }
}
