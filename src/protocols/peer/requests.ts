import { IdTable } from "../../base/id-table.js";
import type { U64 } from "../../base/u64.js";

export interface Request<P> {
  readonly peer: P;
}

/** Operations that a peer will answer by id. Ids are odd, like native's checked ones, and never reused. */
export class Requests<P extends { speaksFor(other: P): boolean }> {
  private readonly table = new IdTable<Request<P>>();
  private lastId = 1;

  get size(): number {
    return this.table.size;
  }

  add(request: Request<P>): number {
    this.table.add(indexOf((this.lastId += 2)), request);
    return this.lastId;
  }

  delete(id: number): void {
    this.table.delete(indexOf(id));
  }

  /**
   * The request of this kind that `source` may answer. There is none if it was aborted, so an
   * answer without a request is dropped and is no fault.
   */
  find<T extends Request<P>>(
    id: U64,
    source: P,
    kind: abstract new (...args: never[]) => T,
  ): T | undefined {
    const request = this.get(id, source);
    return request instanceof kind ? request : undefined;
  }

  get(id: U64, source: P): Request<P> | undefined {
    const request =
      typeof id === "number" && id % 2 === 1 ? this.table.get(indexOf(id)) : undefined;
    return request && source.speaksFor(request.peer) ? request : undefined;
  }
}

function indexOf(id: number): number {
  return (id - 1) / 2;
}
