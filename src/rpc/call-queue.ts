import { List } from "../base/list.js";
import { Deferred } from "../base/operation.js";
import type { OutgoingCall } from "./outgoing-call.js";

/** Calls that wait to be sent, and the flushes that wait for them. */
export class CallQueue extends List<OutgoingCall> {
  /** By the last call that each covers. */
  private flushes: Map<OutgoingCall, Deferred<undefined>> | undefined = undefined;

  /** Resolves once the calls that are here now have left. */
  whenCleared(): Promise<undefined> | undefined {
    return this.last && this.flushThrough(this.last);
  }

  override remove(call: OutgoingCall): void {
    const flush = this.flushes?.get(call);
    if (flush !== undefined) {
      this.flushes?.delete(call);
      if (!call.previous) flush.resolve(undefined);
      else void this.flushThrough(call.previous).then(flush.resolve);
    }
    super.remove(call);
  }

  private flushThrough(call: OutgoingCall): Promise<undefined> {
    const flush = this.flushes?.get(call) ?? new Deferred();
    (this.flushes ??= new Map()).set(call, flush);
    return flush.promise;
  }
}
