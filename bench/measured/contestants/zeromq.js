// zeromq (libzmq, a native addon) with a DEALER socket on each side, awaited as its API requires.
import { Dealer } from "zeromq";
import { createPayload } from "../payload.js";

/** High-water marks count messages, so they are scaled to queue about this much at any size. */
const QUEUE_BYTES = 16 * 1024 * 1024;

export async function lead(workload) {
  const socket = createSocket(workload);
  await socket.bind("tcp://127.0.0.1:*");
  return { contact: socket.lastEndpoint, player: createPlayer("leader", socket, workload) };
}

export function follow(workload, address) {
  const socket = createSocket(workload);
  socket.connect(address);
  return createPlayer("follower", socket, workload);
}

function createSocket({ size }) {
  const mark = Math.ceil(QUEUE_BYTES / size);
  return new Dealer({ sendHighWaterMark: mark, receiveHighWaterMark: mark, linger: 0 });
}

function createPlayer(role, socket, { pattern, size }) {
  const payload = createPayload(size);
  const loop = LOOPS[pattern][role];
  return { run: (count, laps) => loop(socket, payload, count, laps), close: () => socket.close() };
}

const LOOPS = {
  "ping-pong": {
    async leader(socket, payload, count, laps) {
      for (let i = 0; i < count; i++) {
        await socket.send(payload);
        await socket.receive();
        laps?.mark();
      }
    },
    async follower(socket, payload, count) {
      for (let i = 0; i < count; i++) {
        await socket.receive();
        await socket.send(payload);
      }
    },
  },

  stream: {
    async leader(socket, payload, count) {
      for (let i = 0; i < count; i++) await socket.send(payload);
    },
    async follower(socket, payload, count) {
      for (let i = 0; i < count; i++) await socket.receive();
    },
  },
};
