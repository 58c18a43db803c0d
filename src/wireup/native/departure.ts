import { linger } from "../../protocols/peer/closing.js";
import type { Peer } from "../../protocols/peer/peer.js";

/**
 * A native peer that closes and one that dies both show as an end of file. One that closes is still
 * serving our lane, though, so it is asked: an answer means a clean close, and also that all it
 * had sent has been read.
 */
export function confirmDeparture(peer: Peer): void {
  const { lane } = peer;
  peer.stopSending(peer.closedThere());
  if (lane) peer.flusher.ping(lane, () => peer.end());
  linger(peer);
}

/** Native drops what it has not read when we leave, and that includes our acknowledgements. */
export function afterAnswersAreRead(peer: Peer, leave: () => void): void {
  if (peer.lane && peer.flusher.answered) peer.flusher.ping(peer.lane, leave);
  else leave();
}
