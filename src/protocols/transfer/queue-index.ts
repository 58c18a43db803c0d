import { Queue } from "../../base/queue.js";
import type { U64 } from "../../base/u64.js";
import { masked, type Waiting } from "./waiting.js";

/** Entries in the order of arrival. Most keys have a single entry, which needs no queue. */
type Bucket<T> = T | Queue<T>;

/** An index that holds more dead entries than this, and than live ones, is not worth keeping. */
const MIN_DEAD_TO_DROP = 1024;

/**
 * Finds a queue's entries by their key under one mask, and by their sender if it is `bySender`.
 *
 * It is lazy: a search indexes only the entries that it has to pass over, and each of those once.
 * So a program that takes its messages in the order they came never pays for it.
 */
export class QueueIndex<T extends Waiting<T>> {
  private readonly buckets = new Map<object | undefined, Map<U64, Bucket<T>>>();
  private size = 0;
  /** Entries that have left the queue, but not yet the middle of their bucket. */
  private dead = 0;

  constructor(
    readonly mask: bigint | undefined,
    readonly bySender: boolean,
    private readonly queue: { has(entry: T): boolean },
    /** The first entry that is not indexed. No later entry is indexed either. */
    private cursor: T | undefined,
  ) {}

  /** How many entries it holds. */
  get length(): number {
    return this.size;
  }

  get isStale(): boolean {
    return this.dead > MIN_DEAD_TO_DROP && this.dead * 2 > this.size;
  }

  get isComplete(): boolean {
    return this.cursor === undefined;
  }

  /**
   * The earliest entry that came after `after`. `key` is masked already. It gives up when it has
   * passed over `most` entries, and a later search goes on from there.
   */
  find(key: U64, sender: object | undefined, after: number, most: number): T | undefined {
    const bucket = this.buckets.get(sender)?.get(key);
    const indexed = bucket === undefined ? undefined : this.firstAfter(bucket, after);
    if (indexed !== undefined) return indexed;
    for (let entry; (entry = this.cursor) !== undefined; this.cursor = entry.next) {
      const own = masked(entry.key, this.mask);
      if (own === key && entry.order > after && this.groupOf(entry) === sender) return entry;
      if (most-- === 0) break;
      this.insert(own, entry);
    }
    return undefined;
  }

  onAdded(entry: T): void {
    this.cursor ??= entry;
  }

  /** `next` is the entry that followed `entry` in the queue. */
  onRemoved(entry: T, next: T | undefined): void {
    const { cursor } = this;
    if (entry === cursor) this.cursor = next;
    // `<=`, because an emptied run's order has risen to that of the entry after it.
    else if (cursor === undefined || entry.order <= cursor.order) this.prune(entry);
  }

  private groupOf(entry: T): object | undefined {
    return this.bySender ? entry.peer.sender : undefined;
  }

  private firstAfter(bucket: Bucket<T>, after: number): T | undefined {
    if (!(bucket instanceof Queue)) return bucket.order > after ? bucket : undefined;
    let [low, high] = [0, after === 0 ? 0 : bucket.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if ((bucket.at(middle)?.order ?? Infinity) > after) high = middle;
      else low = middle + 1;
    }
    for (let entry; (entry = bucket.at(low)); low++) if (this.queue.has(entry)) return entry;
    return undefined;
  }

  private insert(key: U64, entry: T): void {
    const group = this.groupOf(entry);
    let byKey = this.buckets.get(group);
    if (!byKey) this.buckets.set(group, (byKey = new Map<U64, Bucket<T>>()));
    const bucket = byKey.get(key);
    this.size++;
    if (bucket === undefined) byKey.set(key, entry);
    else if (bucket instanceof Queue) bucket.push(entry);
    else {
      const both = new Queue<T>();
      both.push(bucket);
      both.push(entry);
      byKey.set(key, both);
    }
  }

  /** Removes entries that have left the queue from the front of an entry's bucket. */
  private prune(entry: T): void {
    const [group, key] = [this.groupOf(entry), masked(entry.key, this.mask)];
    const byKey = this.buckets.get(group);
    const bucket = byKey?.get(key);
    if (bucket instanceof Queue) {
      this.dead++;
      for (let first; (first = bucket.peek()) && !this.queue.has(first); bucket.shift()) {
        this.dead--;
        this.size--;
      }
      if (bucket.length > 0) return;
    } else this.size--;
    byKey?.delete(key);
    if (byKey?.size === 0) this.buckets.delete(group);
  }
}
