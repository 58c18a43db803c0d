import { connect, type OnReadOpts, type Socket } from "node:net";
import { ignore } from "../../base/errors.js";
import { descriptorOf, withOnRead, writeNow } from "../socket/descriptor.js";

const RING = Uint8Array.of(1);
/** Every doorbell of the thread reads into this, since a read is consumed before the next one. */
const scratch = new Uint8Array(256);

/** A local socket on which a byte wakes the other thread. Its stream would take a third of a wake-up. */
export class Doorbell {
  readonly socket: Socket;
  private listener: (bytes: Uint8Array, length: number) => void = ignore;

  /** `from` is a path to dial, or an accepted socket that is paused. */
  constructor(
    from: string | Socket,
    private readonly useDescriptors: boolean,
  ) {
    const onread: OnReadOpts = {
      buffer: scratch,
      callback: (length) => {
        this.listener(scratch, length);
        return true;
      },
    };
    if (typeof from === "string")
      this.socket = connect({ path: from, onread: useDescriptors ? onread : undefined });
    else this.socket = useDescriptors ? withOnRead(from, onread) : from;
    this.socket.on("error", ignore);
    this.socket.on("data", (chunk: Buffer) => this.listener(chunk, chunk.length)).resume();
  }

  /** Replaces the listener. The bytes are on loan. */
  listen(listener: (bytes: Uint8Array, length: number) => void): void {
    this.listener = listener;
  }

  ring(): void {
    const { socket } = this;
    const fd = this.useDescriptors ? descriptorOf(socket) : undefined;
    try {
      if (fd !== undefined && writeNow(fd, RING, 0, 1) === 1) return;
      if (socket.writable) socket.write(RING);
    } catch {
      socket.destroy(); // The peer has gone.
    }
  }
}
