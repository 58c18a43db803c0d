// The worker tells of a loss only if the program has not heard of it. What these modules wait for
// must not count as the program's hearing.
import { withContext } from "../base/errors.js";
import { Watched } from "../base/operation.js";
import type { CloseNotice, Endpoint } from "../index.js";

const warned = new WeakSet<Endpoint>();

/** As `endpoint.closed`. */
export function endOf(endpoint: Endpoint): Promise<CloseNotice> {
  return endpoint.peer.lifecycle.closed;
}

export function hasUnreportedLoss({ peer: { loss } }: Endpoint): boolean {
  return loss.error !== undefined && !loss.reported;
}

/** The promise of a call that sends or closes. An endpoint's first failure that nothing awaits goes to `onWarning`. */
export function reported(
  endpoint: Endpoint,
  call: Promise<void>,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { peer } = endpoint;
  return Watched.follow(call, peer.host.scheduler, (heard, reason) => {
    if (heard || signal?.aborted || peer.lifecycle.forced || warned.has(endpoint)) return;
    warned.add(endpoint);
    peer.warn(withContext("a call that nothing awaits has failed", reason));
  });
}
