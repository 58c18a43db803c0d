// What is measured: an endpoint of ucxjs, or one of Node's own ways to the same peer.
import type { Socket } from "node:net";
import { DONE } from "../../base/operation.js";
import { Queue } from "../../base/queue.js";
import type { Endpoint } from "../../index.js";

interface Message {
  readonly data: Uint8Array;
}

export interface Channel {
  send(bytes: Uint8Array): Promise<unknown>;
  /** The next message, which is as long as `into` and may be put there. Several calls may wait. */
  receive(into: Uint8Array): Promise<Message>;
}

interface Receive {
  readonly into: Uint8Array;
  readonly resolve: (message: Message) => void;
}

/** A thread, or its parent's port. */
interface Port {
  postMessage(bytes: Uint8Array): void;
  on(event: "message", listener: (bytes: Uint8Array) => void): unknown;
}

const TAG = 0xbe7c4;

export function endpointChannel(endpoint: Endpoint): Channel {
  return {
    send: (bytes) => endpoint.tagSend(TAG, bytes),
    receive: (into) => endpoint.tagRecv(TAG, { into }),
  };
}

export function portChannel(port: Port): Channel {
  const arrived = new Queue<Uint8Array>();
  const receives = new Queue<Receive["resolve"]>();
  port.on("message", (data: Uint8Array) => {
    const resolve = receives.shift();
    if (resolve) resolve({ data });
    else arrived.push(data);
  });
  return {
    send(bytes) {
      port.postMessage(bytes);
      return DONE;
    },
    receive() {
      const data = arrived.shift();
      return data ? Promise.resolve({ data }) : new Promise((resolve) => receives.push(resolve));
    },
  };
}

/** Both sides know each message's length, so the socket is spared any framing. */
export function socketChannel(socket: Socket): Channel {
  const chunks = new Queue<Buffer>();
  const receives = new Queue<Receive>();
  /** How far the first chunk is read, and the first receive filled. */
  let [read, filled] = [0, 0];

  function deliver(): void {
    for (let chunk, receive; (chunk = chunks.at(0)) && (receive = receives.at(0));) {
      const copied = chunk.copy(receive.into, filled, read);
      read = (read + copied) % chunk.length;
      filled = (filled + copied) % receive.into.length;
      if (read === 0) chunks.shift();
      if (filled === 0) receives.shift()?.resolve({ data: receive.into });
    }
  }

  socket.setNoDelay().on("data", (chunk: Buffer) => {
    chunks.push(chunk);
    deliver();
  });
  return {
    send: (bytes) => new Promise((resolve) => socket.write(bytes, resolve)),
    receive: (into) =>
      new Promise((resolve) => {
        receives.push({ into, resolve });
        deliver();
      }),
  };
}
