import type { U64 } from "../../base/u64.js";
import type { Peer } from "./peer.js";

export interface Request {
  readonly peer: Peer;
}

/** Operations that the peer will answer by id. Ids are odd, like native's checked ones. */
export class Requests {
  private readonly byId = new Map<U64, Request>();
  private lastId = 1;

  get size(): number {
    return this.byId.size;
  }

  add(request: Request): number {
    this.lastId += 2;
    this.byId.set(this.lastId, request);
    return this.lastId;
  }

  delete(id: number): void {
    this.byId.delete(id);
  }

  /**
   * The request of this kind that `source` may answer. There is none if it was aborted, so an
   * answer without a request is dropped and is no fault.
   */
  find<T extends Request>(
    id: U64,
    source: Peer,
    kind: abstract new (...args: never[]) => T,
  ): T | undefined {
    const request = this.get(id, source);
    return request instanceof kind ? request : undefined;
  }

  get(id: U64, source: Peer): Request | undefined {
    const request = this.byId.get(id);
    return request && source.speaksFor(request.peer) ? request : undefined;
  }
}
