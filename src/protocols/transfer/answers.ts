import type { U64 } from "../../base/u64.js";
import type { Peer } from "../peer/peer.js";
import { FrameId } from "../wire/frame-ids.js";

// What a receiver tells a sender that waits for its match.

/** Where the receiver wants the data. */
export interface Target {
  readonly requestId: U64;
  /** The receiver's buffer: a native address, or the key of a loan. 0 asks for frames. */
  readonly address: U64;
}

export function acknowledgeMatch(peer: Peer, senderRequest: U64, status: number): void {
  const lane = peer.answerLane();
  lane?.begin(FrameId.EagerSyncAck, 9).u64(senderRequest).u8(status);
  lane?.commitAnswer();
}

/** With address 0 and no key, every version of UCX sends the data in frames. */
export function requestData(
  peer: Peer,
  senderRequest: U64,
  { requestId, address }: Target,
  length: number,
  key: Uint8Array,
): void {
  const lane = peer.answerLane();
  const out = lane?.begin(FrameId.RendezvousReady, 40 + key.length);
  out?.u64(senderRequest).u64(requestId).u64(address).u64(length).u64(0).raw(key);
  lane?.commitAnswer();
}

/** Releases the sender. Native adds up sizes, so this always names the whole length. */
export function finishRendezvous(
  peer: Peer,
  senderRequest: U64,
  status: number,
  length: number,
): void {
  const lane = peer.answerLane();
  lane?.begin(FrameId.RendezvousDone, 17).u64(senderRequest).u8(status).u64(length);
  lane?.commitAnswer();
}
