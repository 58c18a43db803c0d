import { dataViewOf, viewOf } from "../../base/bytes.js";
import { malformed, UcxError } from "../../base/errors.js";
import { writeSeparately, type Pipe, type PipeReceiver } from "../pipe.js";

/** No WebSocket message is longer, which bounds what a stranger can make the other side collect. */
export const MAX_MESSAGE_BYTES = 128 * 1024;
export const NORMAL_CLOSURE = 1000;

const TUNING = { batchBytes: 64 * 1024, inPlaceBytes: MAX_MESSAGE_BYTES };

/** A byte stream over a WebSocket's binary messages, whose boundaries mean nothing. */
export abstract class MessagePipe implements Pipe {
  readonly transport = "ws";
  readonly device = "websocket";
  readonly tuning = TUNING;
  readonly pieceBytes = 512 * 1024;
  readonly detectsDeath = false;
  private receiver: PipeReceiver | undefined = undefined;
  private awaitsRoom = false;
  private closed = false;

  constructor(readonly grantsMemory: boolean) {}

  attach(receiver: PipeReceiver): void {
    this.receiver = receiver;
  }

  write(bytes: Uint8Array, start: number, end: number): number {
    let position = start;
    while (position < end && !this.closed && this.hasRoom()) {
      const stop = Math.min(end, position + MAX_MESSAGE_BYTES);
      this.sendCopy(viewOf(bytes, position, stop));
      position = stop;
    }
    if (position < end && !this.closed) {
      this.awaitsRoom = true;
      this.watchForRoom();
    }
    return position - start;
  }

  writeBoth(head: Uint8Array, tail: Uint8Array): number {
    return writeSeparately(this, head, tail);
  }

  close(): void {
    this.receiver = undefined;
    if (this.closed) return;
    this.closed = true;
    this.closeSocket();
  }

  abstract setPaused(paused: boolean): void;

  /** False as well once the socket is closing; its end is then on the way. */
  protected abstract hasRoom(): boolean;
  /** Sends one message. The bytes are on loan for the length of the call. */
  protected abstract sendCopy(bytes: Uint8Array): void;
  /** Arranges for `checkRoom` to be called when there may be some. */
  protected abstract watchForRoom(): void;
  /** Lets what was sent go out first. */
  protected abstract closeSocket(): void;

  protected checkRoom(): void {
    if (!this.awaitsRoom || this.closed) return;
    if (!this.hasRoom()) {
      this.watchForRoom();
      return;
    }
    this.awaitsRoom = false;
    this.receiver?.onWritable();
  }

  protected onBinary(bytes: Uint8Array): void {
    this.receiver?.onData(bytes, dataViewOf(bytes), 0, bytes.length);
  }

  protected onTrickle(length: number): void {
    this.receiver?.onTrickle?.(length);
  }

  protected onText(): void {
    this.finish(malformed("a WebSocket text message, where ucxjs takes only binary ones"));
  }

  protected onClosed(code: number): void {
    this.finish(
      code === NORMAL_CLOSURE
        ? undefined
        : new UcxError("UCS_ERR_CONNECTION_RESET", `the WebSocket closed with code ${code}`),
    );
  }

  protected finish(error: UcxError | undefined): void {
    const { receiver } = this;
    this.close();
    receiver?.onEnd(error);
  }
}
