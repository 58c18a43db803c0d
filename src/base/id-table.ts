const RECENT_IDS = 256;

/**
 * A map for ids that count up, and whose items mostly leave soon. In V8 each table that a `Map` has
 * outgrown points to the next, so under steady use its items all survive into the old generation.
 * Here the latest ids have slots, and only an item that outstays them moves to a `Map`.
 */
export class IdTable<T extends object> {
  private readonly slots: (T | undefined)[] = [];
  private readonly older = new Map<number, T>();
  /** The slots are for the ids from here on. */
  private firstRecent = 0;
  private count = 0;

  get size(): number {
    return this.count;
  }

  get(id: number): T | undefined {
    if (id < this.firstRecent) return this.older.get(id);
    return id - this.firstRecent < RECENT_IDS ? this.slots[id % RECENT_IDS] : undefined;
  }

  /** `id` is a safe integer from 0, and is not in the table. */
  add(id: number, item: T): void {
    this.count++;
    if (id - this.firstRecent >= RECENT_IDS) this.advanceTo(id - RECENT_IDS + 1);
    if (id < this.firstRecent) this.older.set(id, item);
    else this.slots[id % RECENT_IDS] = item;
  }

  delete(id: number): void {
    if (this.get(id) === undefined) return;
    this.count--;
    if (id < this.firstRecent) this.older.delete(id);
    else this.slots[id % RECENT_IDS] = undefined;
  }

  /** In the order of their ids, if they were added so. Items may be deleted meanwhile. */
  *values(): Iterable<T> {
    const { firstRecent } = this;
    for (const [id, item] of this.older) if (id < firstRecent) yield item;
    for (let step = 0; step < RECENT_IDS && this.count > 0; step++) {
      const item = this.get(firstRecent + step);
      if (item) yield item;
    }
  }

  private advanceTo(first: number): void {
    const { slots, firstRecent } = this;
    for (let step = 0; step < Math.min(first - firstRecent, RECENT_IDS); step++) {
      const id = firstRecent + step;
      const item = slots[id % RECENT_IDS];
      if (!item) continue;
      this.older.set(id, item);
      slots[id % RECENT_IDS] = undefined;
    }
    this.firstRecent = first;
  }
}
