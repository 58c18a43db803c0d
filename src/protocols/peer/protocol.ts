import type { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Steps } from "../../base/ready-queue.js";
import type { Lane } from "../../transports/lane.js";
import type { Credit } from "../flow/credit.js";
import type { Flow, MeteredChannel } from "../flow/flows.js";
import type { Stranded } from "../flow/inflow.js";
import type { Window } from "../flow/window.js";
import type { Peer } from "./peer.js";
import type { PendingOperation } from "./pending.js";

/** `source` owns the lane that the frame came on. A thrown error ends that peer. */
export type FrameHandler = (source: Peer, frame: Reader, lane: Lane) => void;

/** All that a peer knows of a protocol. */
export interface Protocol {
  readonly frames: Readonly<Record<number, FrameHandler>>;
  onWired?(peer: Peer, lane: Lane): void;
  /** The peer has ended, and its sends and incoming messages are settled. */
  onEnd?(peer: Peer, reason: UcxError): Steps | undefined;
  /** The program's calls that wait for this peer to send something. */
  pending?(peer: Peer): Iterable<PendingOperation>;
  /** The peer's calls that the program has yet to answer. */
  serving?(peer: Peer): Iterable<PendingOperation>;
  /** Resolves once what it holds back now has reached the outbox, or has failed. Undefined if it holds nothing. */
  whenSent?(peer: Peer): Promise<unknown> | undefined;
  /** What of the program's waits for something that would come on this channel, or on any. */
  stranded?(peer: Peer, channel: MeteredChannel | undefined): Stranded | undefined;
  /** Each gives its end of a flow of its own, while that lasts. */
  creditOf?(peer: Peer, flow: Flow, id: number): Credit | undefined;
  windowOf?(peer: Peer, flow: Flow, id: number): Window | undefined;
  /** Lets go of what an ended peer has left unread, in steps. */
  discard?(peer: Peer): Steps;
  /** Whether calls of this peer lack only time to start. */
  isStarting?(peer: Peer): boolean;
  /** Whether messages of this peer lack only time to reach their handlers. */
  isDelivering?(peer: Peer): boolean;
}
