import type { U64 } from "../../base/u64.js";

export interface Request<P> {
  readonly peer: P;
}

interface Entry<P> {
  readonly id: number;
  readonly request: Request<P>;
}

const MIN_SLOTS = 256;

function emptySlots<P>(count: number): (Entry<P> | undefined)[] {
  return new Array<Entry<P> | undefined>(count).fill(undefined);
}

/**
 * Operations that the peer will answer by id. Ids are odd, like native's checked ones, and never
 * reused. Each is chosen so that it has a slot to itself.
 *
 * This is no Map, because V8 links each outgrown table of one to the next: once an old table is
 * promoted, every operation since survives until a full collection.
 */
export class Requests<P extends { speaksFor(other: P): boolean }> {
  private count = 0;
  private slots = emptySlots<P>(MIN_SLOTS);
  private lastId = 1;

  get size(): number {
    return this.count;
  }

  add(request: Request<P>): number {
    if (++this.count * 2 > this.slots.length) this.grow();
    do this.lastId += 2;
    while (this.slots[this.slotOf(this.lastId)]);
    this.slots[this.slotOf(this.lastId)] = { id: this.lastId, request };
    return this.lastId;
  }

  delete(id: number): void {
    const slot = this.slotOf(id);
    if (this.slots[slot]?.id !== id) return;
    this.slots[slot] = undefined;
    if (--this.count === 0 && this.slots.length > MIN_SLOTS) this.slots = emptySlots(MIN_SLOTS);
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
    const entry = typeof id === "number" ? this.slots[this.slotOf(id)] : undefined;
    return entry?.id === id && source.speaksFor(entry.request.peer) ? entry.request : undefined;
  }

  private slotOf(id: number): number {
    return (id >>> 1) & (this.slots.length - 1);
  }

  /** Ids that had different slots still have, in a table twice as long. */
  private grow(): void {
    const entries = this.slots;
    this.slots = emptySlots(entries.length * 2);
    for (const entry of entries) if (entry) this.slots[this.slotOf(entry.id)] = entry;
  }
}
