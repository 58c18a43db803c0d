// birpc, without its timer for each call: between threads over a MessageChannel, and between
// processes over `fork`'s channel with advanced serialization.
import { fork } from "node:child_process";
import { fileURLToPath } from "node:url";
import { createBirpc } from "birpc";
import { echoLoop } from "../echo.js";

const PROGRAM = fileURLToPath(import.meta.url);
const API = { echo: (value) => value };

export function connect(channel, functions) {
  return createBirpc(functions, {
    post: channel.send ? (data) => channel.send(data) : (data) => channel.postMessage(data),
    on: (handler) => channel.on("message", handler),
    timeout: -1,
  });
}

export function lead(workload) {
  if (workload.link === "shm") {
    const { port1, port2 } = new MessageChannel();
    const run = echoLoop(workload, connect(port1, {}).echo);
    return { contact: port2, player: { run, close: () => port1.close() } };
  }
  const child = fork(PROGRAM, { serialization: "advanced" });
  const run = echoLoop(workload, connect(child, {}).echo);
  return { player: { run, close: () => child.disconnect() } };
}

export function follow(_, port) {
  if (port) connect(port, API);
  return { run: async () => {}, close: () => port?.close() };
}

if (process.argv[1] === PROGRAM) connect(process, API);
