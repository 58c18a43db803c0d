// The channel of `child_process.fork`, with the "advanced" serialization that carries bytes. The
// harness's own channel is busy, so the leader forks the process that answers, and the follower
// only stands by. So the CPU time that is reported is the leader's alone.
import { fork } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { eventedPlayer } from "./evented.js";

const THIS_FILE = fileURLToPath(import.meta.url);

/** Numbers are for control, and all else is payload. */
function channelOf(peer) {
  return {
    send: (payload) => peer.send(payload),
    sendBurst(payload, count) {
      for (let i = 1; i < count; i++) peer.send(payload);
      return new Promise((resolve) => peer.send(payload, resolve));
    },
    onMessages: (handler) =>
      peer.on("message", (message) => typeof message !== "number" && handler(1)),
    close: () => peer.disconnect(),
  };
}

async function start(workload) {
  const child = fork(THIS_FILE, [JSON.stringify(workload)], { serialization: "advanced" });
  await once(child, "message");
  const { run, close } = eventedPlayer("leader", workload, channelOf(child));
  return {
    async run(count, laps) {
      if (workload.pattern === "ping-pong") return run(count, laps);
      child.send(count);
      await Promise.all([once(child, "message"), run(count)]);
    },
    close,
  };
}

export const lead = (workload) => ({ contact: null, player: start(workload) });
export const follow = () => ({ run: async () => {}, close() {} });

if (process.argv[1] === THIS_FILE) {
  const { run } = eventedPlayer("follower", JSON.parse(process.argv[2]), channelOf(process));
  process.on(
    "message",
    (count) => typeof count === "number" && run(count).then(() => process.send(0)),
  );
  process.send(0);
}
