// The entry point of the second thread of --threads. A failure here reaches the client as an event.
import { workerData } from "node:worker_threads";
import { decodeRequest } from "./request.js";
import { serve } from "./server.js";
import { controlOver, type ServerThreadData } from "./threads.js";

const { port, batches } = workerData as ServerThreadData;
const control = controlOver(port, "the client thread");
const request = await control.read(decodeRequest);
// The client tells the user all there is.
const terminal = { print: () => undefined, warn: () => undefined };
await serve({ control, request }, batches, { threads: true, terminal });
