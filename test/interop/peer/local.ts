// For tests that use the library directly, with a native peer process at the other end.
import { onTestFinished } from "vitest";
import { createWorker, type Endpoint, type Worker } from "../../../src/index.js";
import type { ErrorMode } from "./commands.js";
import { portOf } from "./link.js";
import type { Peer } from "./peer.js";

/** A worker that is closed when the test ends. */
export async function localWorker(options?: Parameters<typeof createWorker>[0]): Promise<Worker> {
  const worker = await createWorker(options);
  onTestFinished(() => worker.close());
  return worker;
}

/** Our endpoint, and the number of the peer's. */
export async function connectToPeer(
  worker: Worker,
  peer: Peer,
  errorMode: ErrorMode = "peer",
): Promise<{ endpoint: Endpoint; ep: number }> {
  const port = await portOf(peer);
  const [endpoint, { ep }] = await Promise.all([
    worker.connect({ host: peer.ip, port, errorMode }),
    peer.call("accept", { errorMode }),
  ]);
  await endpoint.ready;
  await peer.call("flush", { ep });
  return { endpoint, ep };
}
