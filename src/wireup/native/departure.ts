import type { Peer } from "../../protocols/peer/peer.js";
import type { Lane } from "../../transports/lane.js";

/**
 * A native peer that closes and one that dies both show as an end of file. One that closes is still
 * serving our lane, though, so it is asked: an answer means a clean close, and also that all it
 * had sent has been read.
 */
export function confirmDeparture({ lane, lifecycle, ledger }: Peer): void {
  lifecycle.raise("hangUp");
  if (lane && lifecycle.state === "departing")
    ledger.whenRead(lane, () => lifecycle.raise("parted"));
}

/** Native drops what it has not read when we leave, and that includes our acknowledgements. */
export function afterAnswersAreRead({ ledger }: Peer, lane: Lane, leave: () => void): void {
  if (ledger.answersAreRead) leave();
  else ledger.whenRead(lane, leave);
}
