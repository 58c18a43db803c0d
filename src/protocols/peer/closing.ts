import { ignore, UcxError } from "../../base/errors.js";
import type { Cancel } from "../../base/scheduler.js";
import type { Peer } from "./peer.js";
import { Need } from "./pending.js";

const CHECKS_PER_DEADLINE = 4;
/** How long to wait for the peer's word when nothing of ours is at stake. */
export const LINGER_MS = 400;

export interface CloseManner {
  /** Why later sends are refused. */
  readonly refusal: UcxError;
  /** Whether to wait for the peer to match rendezvous and synchronous sends. */
  readonly awaitMatches: boolean;
}

/**
 * The default close: finish what is under way, flush, and take leave. Rejects if something that
 * was sent may not have arrived; the peer has ended either way.
 */
export function closeGracefully(peer: Peer, manner: CloseManner): Promise<void> {
  if (peer.ended) return Promise.resolve();
  peer.refusal ??= manner.refusal;
  if (!peer.closing) {
    peer.closing = drainAndLeave(peer);
    peer.closing.catch(ignore);
  }
  if (!manner.awaitMatches)
    peer.flusher.flush(undefined).then(() => giveUpMatches(peer, manner.refusal), ignore);
  return peer.closing;
}

export function closeForcibly(peer: Peer): void {
  const cut = peer.closing && !peer.flusher.clean;
  peer.end(
    cut ? new UcxError("UCS_ERR_CANCELED", `${peer.name}: the close was cut short`) : undefined,
  );
}

/** Ends the peer once it falls silent, unless something else ends it first. */
export function linger(peer: Peer, error?: UcxError): void {
  const { scheduler, settings } = peer.context;
  const deadline = scheduler.now() + settings.timeouts.closeMs;
  let heard = peer.bytesHeard;
  const check = (): void => {
    if (peer.bytesHeard === heard || scheduler.now() > deadline) peer.end(error);
    else cancel = scheduler.after(LINGER_MS, check);
    heard = peer.bytesHeard;
  };
  let cancel = scheduler.after(LINGER_MS, check);
  void peer.closed.promise.then(() => cancel());
}

function giveUpMatches(peer: Peer, reason: UcxError): void {
  for (const operation of peer.pending.operations())
    if (operation.tracking?.need === Need.Match) operation.fail(reason);
}

async function drainAndLeave(peer: Peer): Promise<void> {
  const cancelDeadline = watchProgress(peer);
  peer.liveness.stop();
  for (const operation of peer.pending.operations()) operation.refuse?.();
  try {
    while (!peer.flusher.clean || peer.owed > 0) {
      await peer.flusher.flush(undefined);
      if (peer.owed > 0) await new Promise<void>((resolve) => (peer.onSettled = resolve));
      if (peer.error) throw peer.error;
    }
  } finally {
    cancelDeadline();
  }
  linger(peer);
  await peer.ready.promise.catch(ignore);
  if (peer.lane) peer.link.disconnect();
  await peer.closed.promise;
}

/** A slow peer may take as long as it needs; only one that stands still runs out of time. */
function watchProgress(peer: Peer): Cancel {
  const { scheduler, settings } = peer.context;
  const { closeMs } = settings.timeouts;
  let seen = peer.progress;
  let idleChecks = 0;
  const check = (): void => {
    idleChecks = peer.progress === seen ? idleChecks + 1 : 0;
    seen = peer.progress;
    if (idleChecks < CHECKS_PER_DEADLINE) {
      cancel = scheduler.after(closeMs / CHECKS_PER_DEADLINE, check);
      return;
    }
    const [first] = peer.describePending();
    const detail = first ? `: ${first.operation} was waiting for ${first.waitingFor}` : "";
    peer.fail(
      new UcxError(
        "UCS_ERR_TIMED_OUT",
        `close made no progress for ${closeMs} ms (timeouts.closeMs)${detail}`,
      ),
    );
  };
  let cancel = scheduler.after(closeMs / CHECKS_PER_DEADLINE, check);
  return () => cancel();
}
