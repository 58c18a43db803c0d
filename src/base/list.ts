import { invariant } from "./invariant.js";

/** An item's links, which only its `List` writes. */
export interface Linked<T> {
  readonly previous: T | undefined;
  readonly next: T | undefined;
}

interface Links<T> {
  previous: T | undefined;
  next: T | undefined;
}

const LONG = 4096;
const ITEMS_PER_LANDMARK = 16;

/** A first-in, first-out list whose items hold their own links: no allocation, and O(1) removal. */
export class List<T extends Linked<T>> {
  private head: T | undefined = undefined;
  private tail: T | undefined = undefined;
  private length = 0;
  private untilLandmark = 0;
  /**
   * Some items of a long list, as ways into it for the garbage collector. V8 cannot share out the
   * marking of one chain, and would finish it with the program stopped.
   */
  private landmarks: Set<T> | undefined = undefined;

  get first(): T | undefined {
    return this.head;
  }

  get last(): T | undefined {
    return this.tail;
  }

  /** `item` must be in this list or in none. */
  has(item: T): boolean {
    return item.previous !== undefined || this.head === item;
  }

  push(item: T): void {
    this.insertAfter(this.tail, item);
  }

  /** With no `previous`, the item comes first. */
  insertAfter(previous: T | undefined, item: T): void {
    invariant?.(!this.has(item) && item.next === undefined, "an item joins a second list");
    const next = previous === undefined ? this.head : previous.next;
    (item as Links<T>).previous = previous;
    (item as Links<T>).next = next;
    if (previous === undefined) this.head = item;
    else (previous as Links<T>).next = item;
    if (next === undefined) this.tail = item;
    else (next as Links<T>).previous = item;
    if (++this.length > LONG && this.untilLandmark-- === 0) this.addLandmark(item);
  }

  remove(item: T): void {
    invariant?.(this.has(item), "an item leaves a list that it is not in");
    const { previous, next } = item;
    if (previous === undefined) this.head = next;
    else (previous as Links<T>).next = next;
    if (next === undefined) this.tail = previous;
    else (next as Links<T>).previous = previous;
    (item as Links<T>).previous = (item as Links<T>).next = undefined;
    this.length--;
    if (this.landmarks?.delete(item) && this.landmarks.size === 0) this.landmarks = undefined;
  }

  /** The list must not change meanwhile. */
  *[Symbol.iterator](): Iterator<T> {
    for (let item = this.head; item; item = item.next) yield item;
  }

  toArray(): T[] {
    const items = [];
    for (let item = this.head; item; item = item.next) items.push(item);
    return items;
  }

  private addLandmark(item: T): void {
    (this.landmarks ??= new Set()).add(item);
    this.untilLandmark = ITEMS_PER_LANDMARK - 1;
  }
}
