import type { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Lane } from "../../transports/lane.js";

/** The part of a peer that depends on how it was connected. Wireup provides it. */
export interface Link {
  /** Says what wireup waits for, while the peer has no lane. */
  readonly attempt: { readonly stage: string };
  /** A frame that no protocol handles. */
  onFrame(id: number, frame: Reader, lane: Lane): void;
  onLaneEnd(lane: Lane, error: Error | undefined): void;
  /** A send is waiting for the peer's id for this endpoint. */
  requestRemoteId(): void;
  /** Everything is confirmed: tell the peer that we are leaving. */
  takeLeave(lane: Lane): void;
  /** The peer has ended: let go of what the link holds. */
  release(error: UcxError | undefined): void;
}
