import type { UcxError } from "../../base/errors.js";

/** An unfinished operation, as `worker.stats()` lists it. */
export interface PendingOperation {
  /** The call, such as `"tagSend"`, or `"incoming message"`. */
  readonly operation: string;
  /** What has to happen next, in words. */
  readonly waitingFor: string;
  /** The peer, unless any will do. */
  readonly peer?: string;
  /** Its tag, if it has one. */
  readonly tag?: bigint;
  /** How many bytes it concerns, if that is known. */
  readonly bytes?: number;
}

/** What a pending operation needs, which decides who waits for it. */
export const Need = {
  /** Something from the local user: nothing waits for it. */
  Nothing: 0,
  /** A matching receive at the peer: close waits for it. */
  Match: 1,
  /** The rest of an incoming message: close waits for it. */
  Input: 2,
  /** Only time: both flush and close wait for it. */
  Completion: 3,
} as const;
export type Need = (typeof Need)[keyof typeof Need];

/** Anything that a peer's end must settle, once it is past the outbox. */
export interface Pending {
  /** Its place among the peer's sends. */
  readonly sequence: number;
  fail(error: UcxError): void;
  /** The endpoint is closing: stop the peer from waiting for a match here. */
  refuse?(): void;
  describe(): PendingOperation;
}
