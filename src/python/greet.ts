import type { Endpoint, WorkerSettings } from "../index.js";
import type { AmRouter } from "./am-router.js";
import { shakeHands, type PythonLibrary } from "./handshake.js";
import { PythonPeer } from "./peer.js";

/** Makes a peer of a new endpoint, or closes it. Only a listener gives a `library`. */
export async function greet(
  endpoint: Endpoint,
  router: AmRouter,
  settings: WorkerSettings,
  { library, signal }: { library?: PythonLibrary; signal: AbortSignal | undefined },
): Promise<PythonPeer> {
  // The peer may finish its handshake, and send, before we have finished ours.
  const activeMessages = router.open(endpoint);
  try {
    const tags = await shakeHands(endpoint, library, settings.timeouts.handshakeMs, signal);
    return new PythonPeer(endpoint, tags, activeMessages, settings);
  } catch (error) {
    activeMessages.discard();
    await endpoint.close({ force: true, discard: true });
    throw error;
  }
}
