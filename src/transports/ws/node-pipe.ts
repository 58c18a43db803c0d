import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { WebSocket } from "ws";
import { copy } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import type { Refs } from "../../base/refs.js";
import type { SyncIo, PipeReceiver } from "../pipe.js";
import { SocketSyncIo, StreamQueue } from "../socket/sync-io.js";
import { MAX_MESSAGE_BYTES, MessagePipe, NORMAL_CLOSURE } from "./message-pipe.js";

/** What `ws` is told on both sides. */
export const SOCKET_OPTIONS = {
  maxPayload: MAX_MESSAGE_BYTES,
  // Compression would cost every message its latency, and let a small one stand for a large one.
  perMessageDeflate: false,
  // A peer that never answers the close must not keep the process alive.
  closeTimeout: 400,
};

/** By this header a server that is shared knows a ucxjs client at once. A browser cannot set it. */
export const CLIENT_HEADER = "x-ucxjs";

/** How much may wait in the socket, beyond what the kernel has taken. */
const HIGH_WATER_BYTES = 256 * 1024;

/** Loading `ws` takes longer than all of ucxjs does, so only its users pay for it. */
export function loadWs(): Promise<typeof import("ws")> {
  return import("ws");
}

export class NodePipe extends MessagePipe {
  private readonly queue: StreamQueue;
  private paused = false;

  /** `socket` has just opened, on `stream`. */
  constructor(
    private readonly socket: WebSocket,
    stream: Duplex,
    grantsMemory: boolean,
    refs: Refs,
  ) {
    super(grantsMemory);
    this.queue = new StreamQueue(stream);
    // An HTTP server can be given any stream for a connection.
    if ("unref" in stream) stream.on("close", refs.track(stream as Socket));
    socket.pause();
    // On a slow link one message can take longer than a deadline that waits for signs of progress.
    stream.on("data", (chunk: Buffer) => this.onTrickle(chunk.length));
    socket.on("message", (data: Buffer, binary) => (binary ? this.onBinary(data) : this.onText()));
    socket.on("close", (code) => this.onClosed(code));
    socket.on("error", (cause) =>
      this.finish(new UcxError("UCS_ERR_CONNECTION_RESET", cause.message, { cause })),
    );
  }

  override attach(receiver: PipeReceiver): void {
    super.attach(receiver);
    this.setPaused(this.paused);
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    if (paused) this.socket.pause();
    else this.socket.resume();
  }

  openSyncIo(): SyncIo | undefined {
    const { socket, queue } = this;
    if (socket.readyState !== socket.OPEN) return undefined;
    const add = (bytes: Uint8Array): void => {
      for (let at = 0; at < bytes.length; at += MAX_MESSAGE_BYTES)
        this.sendCopy(bytes.subarray(at, at + MAX_MESSAGE_BYTES));
    };
    // Only a client has a URL, and only a client masks what it sends.
    return new SocketSyncIo(queue, add, !socket.url);
  }

  protected hasRoom(): boolean {
    const { socket } = this;
    return socket.readyState === socket.OPEN && socket.bufferedAmount < HIGH_WATER_BYTES;
  }

  protected sendCopy(bytes: Uint8Array): void {
    const message = Buffer.allocUnsafe(bytes.length);
    copy(message, 0, bytes, 0, bytes.length);
    this.socket.send(message, this.onSent);
  }

  protected watchForRoom(): void {
    // Each message that is written reports back.
  }

  protected closeSocket(): void {
    this.socket.resume(); // Or the peer's answer would never be read.
    this.socket.close(NORMAL_CLOSURE);
  }

  private readonly onSent = (): void => this.checkRoom();
}
