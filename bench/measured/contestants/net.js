// Bare node:net. It has no framing and only counts bytes, so it does less than any protocol.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { eventedPlayer } from "./evented.js";

const HOST = "127.0.0.1";
const MIN_READ_BYTES = 256 * 1024;

export async function lead(workload) {
  const server = createServer({ noDelay: true }).listen(0, HOST);
  await once(server, "listening");
  const player = once(server, "connection").then(([socket]) => {
    server.close();
    const channel = new SocketChannel(workload.size);
    channel.socket = socket.on("data", (chunk) => channel.countBytes(chunk.length));
    return eventedPlayer("leader", workload, channel);
  });
  return { contact: server.address().port, player };
}

/** The receiver of a stream connects, because only a connecting socket can have `onread`. */
export async function follow(workload, port) {
  const channel = new SocketChannel(workload.size);
  const onread = {
    buffer: Buffer.alloc(Math.max(workload.size, MIN_READ_BYTES)),
    callback: (length) => channel.countBytes(length),
  };
  channel.socket = connect({ host: HOST, port, noDelay: true, onread });
  await once(channel.socket, "connect");
  return eventedPlayer("follower", workload, channel);
}

class SocketChannel {
  socket;
  #size;
  #partialBytes = 0;
  #handler;

  constructor(size) {
    this.#size = size;
  }

  send(payload) {
    this.socket.write(payload);
  }

  sendBurst(payload, count) {
    const { socket } = this;
    return new Promise((resolve) => {
      socket.cork();
      for (let i = 1; i < count; i++) socket.write(payload);
      socket.write(payload, resolve);
      socket.uncork();
    });
  }

  onMessages(handler) {
    this.#handler = handler;
  }

  countBytes(length) {
    const bytes = this.#partialBytes + length;
    this.#partialBytes = bytes % this.#size;
    if (bytes >= this.#size) this.#handler(Math.floor(bytes / this.#size));
  }

  close() {
    this.socket.end();
  }
}
