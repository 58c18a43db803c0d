// --threads: the server runs on a second thread, and a message port stands in for the socket.
import { Duplex } from "node:stream";
import { MessageChannel, type MessagePort, Worker as Thread } from "node:worker_threads";
import type { Batch } from "./batch.js";
import { Control } from "./control.js";

export interface ServerThreadData {
  readonly port: MessagePort;
  readonly batches: readonly Batch[];
}

/** A thread cannot vanish unseen, and one-sided operations give its owner no sign of life. */
const NO_TIMEOUT = 0;

export function controlOver(port: MessagePort, peer: string): Control {
  const stream = new Duplex({
    read: () => undefined,
    write(chunk: Buffer, _encoding, done) {
      // A small Buffer is a view of a pool, all of which would be cloned.
      port.postMessage(new Uint8Array(chunk));
      done();
    },
  });
  port.on("message", (chunk: Uint8Array) => stream.push(chunk));
  stream.on("close", () => port.close());
  return new Control(stream, peer, NO_TIMEOUT);
}

export async function withServerThread(
  batches: readonly Batch[],
  runClient: (control: Control) => Promise<void>,
): Promise<void> {
  const { port1, port2 } = new MessageChannel();
  const workerData: ServerThreadData = { port: port2, batches };
  const entry = new URL("./server-thread.js", import.meta.url);
  const thread = new Thread(entry, { workerData, transferList: [port2] });
  const control = controlOver(port1, "the server thread");
  thread.on("error", control.fail);
  try {
    await runClient(control);
  } finally {
    control.close();
    await thread.terminate();
  }
}
