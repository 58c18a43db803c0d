import type { UcxError } from "../../base/errors.js";
import type { Lane } from "../../transports/lane.js";

/** An unfinished operation, as `worker.stats()` lists it. */
export interface PendingOperation {
  /** The call, such as `"tagSend"`, or `"incoming message"`. */
  readonly operation: string;
  /** What has to happen next, in words. */
  readonly waitingFor: string;
  /** The method, if it is a call of `ucxjs/rpc`. */
  readonly method?: string;
  /** The peer, unless any will do. */
  readonly peer?: string;
  /** Its tag, if it has one. */
  readonly tag?: bigint;
  /** That tag as text, such as `"0x1337"`. */
  readonly tagHex?: string;
  /** How many bytes it concerns, if that is known. */
  readonly bytes?: number;
}

/** Anything that a peer's end must settle. */
export interface Pending {
  /** Its place among the peer's sends. */
  readonly sequence: number;
  /** Whether failing it now would lose something that the program has sent and still wants sent. */
  readonly unsent: boolean;
  /** Whether the program waits for its promise. */
  readonly heard?: boolean;
  /** Has the peer take its data without a match. Gives false while that lacks credit. */
  push?(lane: Lane): boolean;
  /** Settles it, and takes it out of the outbox and the ledger. */
  fail(error: UcxError): void;
  /** A close waits for it no longer: stop the peer from waiting for a match here. */
  refuse?(): void;
  /** The endpoint begins to close. */
  onClosing?(): void;
  describe(): PendingOperation;
}
