// ws with binary messages, no compression and its bufferutil addon. Streams run from server to
// client, the direction that needs no masking, in corked bursts.
import { once } from "node:events";
import { WebSocket, WebSocketServer } from "ws";
import { eventedPlayer } from "./evented.js";

const HOST = "127.0.0.1";
const OPTIONS = { perMessageDeflate: false, skipUTF8Validation: true };

export async function lead(workload) {
  const server = new WebSocketServer({ host: HOST, port: 0, ...OPTIONS });
  await once(server, "listening");
  const player = once(server, "connection").then(([socket, request]) => {
    server.close();
    return eventedPlayer("leader", workload, channelOf(socket, request.socket));
  });
  return { contact: server.address().port, player };
}

export async function follow(workload, port) {
  const socket = new WebSocket(`ws://${HOST}:${port}`, OPTIONS);
  await once(socket, "open");
  return eventedPlayer("follower", workload, channelOf(socket));
}

function channelOf(socket, stream) {
  return {
    send: (payload) => socket.send(payload),
    sendBurst(payload, count) {
      stream.cork();
      for (let i = 1; i < count; i++) socket.send(payload);
      const sent = new Promise((resolve) => socket.send(payload, resolve));
      stream.uncork();
      return sent;
    },
    onMessages: (handler) => socket.on("message", () => handler(1)),
    close: () => socket.close(),
  };
}
