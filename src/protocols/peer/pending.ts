import type { UcxError } from "../../base/errors.js";
import { List, type Linked } from "../../base/list.js";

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
  /** Its entry in its peer's `PendingList`, while it has one. */
  tracking: Tracking | undefined;
  fail(error: UcxError): void;
  /** The endpoint is closing: stop the peer from waiting for a match here. */
  refuse?(): void;
  describe(): PendingOperation;
}

export interface Tracking extends Linked<Tracking> {
  readonly operation: Pending;
  need: Need;
}

/**
 * A peer's pending operations, in order. Not a Map: V8 links each outgrown table of one to the next,
 * so once an old one is promoted, every operation since survives until a full collection.
 */
export class PendingList {
  private readonly entries = new List<Tracking>();

  get empty(): boolean {
    return this.entries.first === undefined;
  }

  set(operation: Pending, need: Need): void {
    if (operation.tracking) operation.tracking.need = need;
    else {
      operation.tracking = { operation, need, previous: undefined, next: undefined };
      this.entries.push(operation.tracking);
    }
  }

  delete(operation: Pending): void {
    if (operation.tracking) this.entries.remove(operation.tracking);
    operation.tracking = undefined;
  }

  clear(): void {
    while (this.entries.first) this.delete(this.entries.first.operation);
  }

  /** Whether an operation from before this place among the sends has yet to complete. */
  awaitsCompletionBefore(sequence: number): boolean {
    for (let entry = this.entries.first; entry; entry = entry.next)
      if (entry.need === Need.Completion && entry.operation.sequence < sequence) return true;
    return false;
  }

  /** Those that are there now, less any that leave before their turn. */
  *operations(): Generator<Pending> {
    for (const { operation } of this.entries.toArray()) if (operation.tracking) yield operation;
  }
}
