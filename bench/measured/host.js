// The entry point of every measured process and thread: it answers the calls of a Remote.
import { parentPort } from "node:worker_threads";

const { default: Hosted } = await import(process.argv[2]);
const hosted = new Hosted();
const reply = (message) => (parentPort ? parentPort.postMessage(message) : process.send(message));

(parentPort ?? process).on("message", async ({ stop, id, method, args }) => {
  if (stop) process.exit();
  try {
    reply({ id, value: await hosted[method](...args) });
  } catch (error) {
    reply({ id, error: String(error?.stack ?? error) });
  }
});
if (!parentPort) process.on("disconnect", () => process.exit(1));
