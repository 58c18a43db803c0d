// A whole program: it starts a thread, and calls it.
import { isMainThread, parentPort, Worker as Thread } from "node:worker_threads";
import { connect } from "../contestants/birpc.js";
import { reportFirstSecond } from "./first-second.js";

if (isMainThread) {
  const thread = new Thread(new URL(import.meta.url));
  await reportFirstSecond(connect(thread, {}).echo);
  await thread.terminate();
} else connect(parentPort, { echo: (value) => value });
