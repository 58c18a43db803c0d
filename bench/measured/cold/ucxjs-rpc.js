// A whole program: it starts a thread, and calls it.
import { isMainThread, Worker as Thread, workerData } from "node:worker_threads";
import { createWorker, importRpc } from "../library.js";
import { reportFirstSecond } from "./first-second.js";

const { createClient, serve } = await importRpc();
const worker = await createWorker();

if (isMainThread) {
  const listener = await worker.listen();
  const thread = new Thread(new URL(import.meta.url), { workerData: listener.port });
  const client = createClient(await listener.accept());
  await reportFirstSecond((value) => client.call("echo", value));
  await worker.close();
  await thread.terminate();
} else serve(await worker.connect({ port: workerData }), { echo: (value) => value });
