/** A double-ended queue on a ring that grows, and lets its memory go when it empties. */
export class Queue<T> {
  length = 0;
  private items: (T | undefined)[] = [];
  private head = 0;

  peek(): T | undefined {
    return this.length === 0 ? undefined : this.items[this.head];
  }

  at(index: number): T | undefined {
    return index < this.length ? this.items[this.slot(index)] : undefined;
  }

  peekLast(): T | undefined {
    return this.length === 0 ? undefined : this.items[this.slot(this.length - 1)];
  }

  push(item: T): void {
    if (this.length === this.items.length) this.grow();
    this.items[this.slot(this.length++)] = item;
  }

  unshift(item: T): void {
    if (this.length === this.items.length) this.grow();
    this.head = this.slot(-1);
    this.items[this.head] = item;
    this.length++;
  }

  shift(): T | undefined {
    if (this.length === 0) return undefined;
    const item = this.items[this.head];
    this.items[this.head] = undefined;
    this.head = this.slot(1);
    if (--this.length === 0 && this.items.length > 256) {
      this.items = [];
      this.head = 0;
    }
    return item;
  }

  private slot(index: number): number {
    return (this.head + index) & (this.items.length - 1);
  }

  private grow(): void {
    const items = new Array<T | undefined>(Math.max(4, this.length * 2)).fill(undefined);
    for (let index = 0; index < this.length; index++) items[index] = this.items[this.slot(index)];
    this.items = items;
    this.head = 0;
  }
}
