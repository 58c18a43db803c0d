import { connect, type OnReadOpts, type Socket } from "node:net";
import { ignore } from "../../base/errors.js";
import { descriptorOf, withOnRead, writeNow } from "../socket/descriptor.js";

const RING = Uint8Array.of(1);
/** Every doorbell of the thread reads into this, since a read is consumed before the next one. */
const scratch = new Uint8Array(256);

/** A local socket on which a byte wakes the other side. Its stream would take a third of a wake-up. */
export class Doorbell {
  /** Gets what arrives. The bytes are on loan. */
  onBytes: (bytes: Uint8Array, length: number) => void = ignore;

  /** `from` is a path to dial, or an accepted socket that is paused. */
  static open(from: string | Socket, useDescriptors: boolean): Doorbell {
    const onread: OnReadOpts = {
      buffer: scratch,
      callback(length) {
        doorbell.onBytes(scratch, length);
        return true;
      },
    };
    let socket: Socket;
    if (typeof from === "string")
      socket = connect({ path: from, onread: useDescriptors ? onread : undefined });
    else socket = useDescriptors ? withOnRead(from, onread) : from;
    const doorbell = new Doorbell(socket, useDescriptors);
    socket.on("error", ignore);
    socket.on("data", (chunk: Buffer) => doorbell.onBytes(chunk, chunk.length)).resume();
    return doorbell;
  }

  /** Whoever reads the socket calls `onBytes`. */
  constructor(
    readonly socket: Socket,
    private readonly useDescriptors: boolean,
  ) {}

  ring(): void {
    const { socket } = this;
    const fd = this.useDescriptors ? descriptorOf(socket) : undefined;
    try {
      if (fd !== undefined && writeNow(fd, RING, 0, 1) === 1) return;
      // A peer that has left so many unread needs no more.
      if (socket.writable && !socket.writableNeedDrain) socket.write(RING);
    } catch {
      socket.destroy(); // The peer has gone.
    }
  }
}
