// The entry point of the second thread of --threads. A failure here reaches the client as an event.
import { workerData } from "node:worker_threads";
import { serve } from "./server.js";
import { controlOver, type ServerThreadData } from "./threads.js";

const { port, batches } = workerData as ServerThreadData;
await serve(controlOver(port, "the client thread"), batches, {
  threads: true,
  print: () => undefined,
});
