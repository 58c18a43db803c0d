// A MessageChannel between two threads. The payload is cloned and not transferred, because the
// other contestants leave the sender its buffer too.
import { eventedPlayer } from "./evented.js";

export function lead(workload) {
  const { port1, port2 } = new MessageChannel();
  return { contact: port2, player: eventedPlayer("leader", workload, channelOf(port1)) };
}

export function follow(workload, port) {
  return eventedPlayer("follower", workload, channelOf(port));
}

function channelOf(port) {
  return {
    send: (payload) => port.postMessage(payload),
    sendBurst(payload, count) {
      for (let i = 0; i < count; i++) port.postMessage(payload);
    },
    onMessages: (handler) => port.on("message", () => handler(1)),
    close: () => port.close(),
  };
}
