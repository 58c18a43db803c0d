import { UcxError } from "../../base/errors.js";
import type { Peer } from "../peer/peer.js";
import type { AmArrival } from "./inbox.js";

/** Each call gives the promise that the user's handler returned, if it did. */
export type AmHandler =
  | {
      readonly deferred: false;
      call(header: Uint8Array, data: Uint8Array, from: Peer): Promise<unknown> | undefined;
    }
  | { readonly deferred: true; call(arrival: AmArrival): Promise<unknown> | undefined };

/** A worker's handlers by id, and the messages that came before theirs. */
export class AmHandlers {
  private readonly handlers = new Map<number, AmHandler>();
  private readonly unclaimed = new Map<number, Set<AmArrival>>();

  get(id: number): AmHandler | undefined {
    return this.handlers.get(id);
  }

  add(id: number, handler: AmHandler): void {
    if (this.handlers.has(id)) {
      throw new UcxError(
        "UCS_ERR_BUSY",
        `active message id ${id} already has a handler; remove that one first`,
      );
    }
    this.handlers.set(id, handler);
    const waiting = [...(this.unclaimed.get(id) ?? [])];
    this.unclaimed.delete(id);
    for (const arrival of waiting.reverse()) arrival.peer.ams.putBack(arrival);
  }

  remove(id: number, handler: AmHandler): void {
    if (this.handlers.get(id) === handler) this.handlers.delete(id);
  }

  keep(arrival: AmArrival): void {
    const waiting = this.unclaimed.get(arrival.id) ?? new Set();
    this.unclaimed.set(arrival.id, waiting.add(arrival));
  }

  forget(arrival: AmArrival): void {
    this.unclaimed.get(arrival.id)?.delete(arrival);
  }

  clear(): void {
    this.handlers.clear();
    this.unclaimed.clear();
  }
}
