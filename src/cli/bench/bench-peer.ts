// The entry point of the thread or process that local-peer.ts starts.
import { connect, Socket } from "node:net";
import { parentPort } from "node:worker_threads";
import { ignore } from "../../base/errors.js";
import type { TransportName } from "../../index.js";
import { type Channel, endpointChannel, portChannel, socketChannel } from "./channels.js";
import { answerRuns } from "./runs.js";
import { localWorker } from "./workers.js";

const [transport, port, netPort] = process.argv.slice(2);

function channelOfProcess(): Channel {
  // Ctrl-C reaches both processes, and is the parent's to act on.
  process.on("SIGINT", ignore);
  // However the parent ends, its end of this socket closes.
  const parent = new Socket({ fd: 3 }).on("error", ignore).on("close", () => process.exit());
  if (netPort === undefined) return socketChannel(parent);
  parent.resume();
  return socketChannel(connect(Number(netPort), "127.0.0.1").on("error", ignore));
}

void answerRuns(parentPort ? portChannel(parentPort) : channelOfProcess());
const worker = await localWorker(transport as TransportName);
const endpoint = await worker.connect({ port: Number(port) });
// The parent tells the user of a failure.
await answerRuns(endpointChannel(endpoint)).catch(() => worker.close({ force: true }));
