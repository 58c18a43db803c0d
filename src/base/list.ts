export interface Linked<T> {
  previous: T | undefined;
  next: T | undefined;
}

/** A first-in, first-out list whose items hold their own links: no allocation, and O(1) removal. */
export class List<T extends Linked<T>> {
  first: T | undefined = undefined;
  private last: T | undefined = undefined;

  push(item: T): void {
    item.previous = this.last;
    if (this.last) this.last.next = item;
    else this.first = item;
    this.last = item;
  }

  /** `item` must be in this list. */
  remove(item: T): void {
    const { previous, next } = item;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    item.previous = item.next = undefined;
  }

  toArray(): T[] {
    const items = [];
    for (let item = this.first; item; item = item.next) items.push(item);
    return items;
  }
}
