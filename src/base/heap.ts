/** An item's key, and its index, which only its `Heap` writes. */
export interface Ranked {
  readonly rank: number;
  readonly heapIndex: number;
}

/** Keeps the item of the lowest rank at hand, in whatever order items come and go. */
export class Heap<T extends Ranked> {
  private readonly items: T[] = [];

  get lowest(): T | undefined {
    return this.items[0];
  }

  add(item: T): void {
    this.settle(item, this.items.push(item) - 1);
  }

  /** `item` must be in this heap. */
  remove(item: T): void {
    const last = this.items.pop() as T;
    if (last !== item) this.settle(last, item.heapIndex);
  }

  /** Puts `item` in the gap at `index`, after moving the gap up or down to where the item belongs. */
  private settle(item: T, index: number): void {
    const { items } = this;
    while (index > 0) {
      const parent = (index - 1) >> 1;
      if (this.rankAt(parent) <= item.rank) break;
      this.put(items[parent] as T, index);
      index = parent;
    }
    for (let child; (child = 2 * index + 1) < items.length; index = child) {
      if (child + 1 < items.length && this.rankAt(child + 1) < this.rankAt(child)) child++;
      if (this.rankAt(child) >= item.rank) break;
      this.put(items[child] as T, index);
    }
    this.put(item, index);
  }

  private rankAt(index: number): number {
    return (this.items[index] as T).rank;
  }

  private put(item: T, index: number): void {
    this.items[index] = item;
    (item as { heapIndex: number }).heapIndex = index;
  }
}
