import type { U64 } from "../../base/u64.js";
import { limitsFrom, type ReceiveLimits } from "../flow/flows.js";
import type { ErrorMode } from "./settings.js";

export type PeerKind =
  /** It takes ucxjs's own frames too, and is held back by credit. */
  | "ucxjs"
  /** Native, through a listener: one lane serves one endpoint. */
  | "listener"
  /** Native, by address: its frames name their endpoint, and may come on any lane. */
  | "address"
  /** As "address", but it has not said who it is, and so has no endpoint. */
  | "anonymous";

/** All that is known of a peer. It is frozen; wireup replaces it whole as it learns more. */
export interface Profile {
  readonly kind: PeerKind;
  readonly name: string;
  readonly errorMode: ErrorMode;
  /** The peer's id for this endpoint, or 0 while it is unknown. */
  readonly remoteId: U64;
  /** The longest frame that the peer takes, if it has said. */
  readonly maxFrameBytes: number | undefined;
  readonly limits: ReceiveLimits;
  /** Native, and of a release that sends a rendezvous as one put when given a key. */
  readonly putsOnRequest: boolean;
  /** The endpoint is joined to itself, and has both ends of its lane. */
  readonly isSelf: boolean;
  /** A ucxjs peer that was joined by address, whichever side dialled. */
  readonly byAddress: boolean;
  /** Whether the program has had it from `connect`. */
  readonly dialled: boolean;
  /** That of the peer's worker, if it is a ucxjs peer or has met us at a listener on this thread. */
  readonly uuid: bigint | undefined;
  /** Whether it serves calls. Undefined until it has begun to. */
  readonly serves: boolean | undefined;
}

export type FirstProfile = Pick<Profile, "kind" | "name" | "errorMode"> & Partial<Profile>;

/** A native peer states none. */
const NO_LIMITS = limitsFrom(() => Infinity);

export function createProfile(known: FirstProfile): Profile {
  const { kind, name, errorMode, remoteId = 0, maxFrameBytes } = known;
  const { limits = NO_LIMITS, putsOnRequest = false, isSelf = false } = known;
  const { byAddress = false, dialled = false, uuid, serves } = known;
  return Object.freeze({
    kind,
    name,
    errorMode,
    remoteId,
    maxFrameBytes,
    limits,
    putsOnRequest,
    isSelf,
    byAddress,
    dialled,
    uuid,
    serves,
  });
}
