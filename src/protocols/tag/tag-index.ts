import { List, type Linked } from "../../base/list.js";
import { toBigInt, type U64 } from "../../base/u64.js";

/** Which tags a receive takes. */
export interface TagPattern {
  readonly tag: U64;
  /** The bits that must agree. Undefined is all of them. */
  readonly mask: bigint | undefined;
}

export function matches(tag: U64, mask: bigint | undefined, candidate: U64): boolean {
  return mask === undefined ? tag === candidate : agreeUnder(mask, tag, candidate);
}

function agreeUnder(mask: bigint, tag: U64, candidate: U64): boolean {
  return mask === 0n || ((BigInt(tag) ^ toBigInt(candidate)) & mask) === 0n;
}

/** A list for each tag. The last one used is kept at hand, and is not dropped while it is. */
export class ListsByTag<T extends Linked<T>> {
  private lists: Map<U64, List<T>> | undefined = undefined;
  private recentTag: U64 = 0;
  private recent = new List<T>();

  first(tag: U64): T | undefined {
    return tag === this.recentTag ? this.recent.first : this.lists?.get(tag)?.first;
  }

  push(tag: U64, item: T): void {
    this.select(tag).push(item);
  }

  remove(tag: U64, item: T): void {
    this.select(tag).remove(item);
  }

  toArray(): T[] {
    const others = [...(this.lists ?? [])].filter(([tag]) => tag !== this.recentTag);
    return [this.recent, ...others.map(([, list]) => list)].flatMap((list) => list.toArray());
  }

  private select(tag: U64): List<T> {
    if (tag === this.recentTag) return this.recent;
    const { recent, recentTag } = this;
    if (recent.first) (this.lists ??= new Map()).set(recentTag, recent);
    else this.lists?.delete(recentTag);
    this.recentTag = tag;
    return (this.recent = this.lists?.get(tag) ?? (recent.first ? new List() : recent));
  }
}

class Node<T> implements Linked<Node<T>> {
  previous: Node<T> | undefined = undefined;
  next: Node<T> | undefined = undefined;

  constructor(readonly item: T) {}
}

/** An item's two places in a `TagIndex`: it is itself the node in the order of arrival. */
export class Entry<T> extends Node<T> {
  readonly byTag: Node<T>;

  constructor(item: T) {
    super(item);
    this.byTag = new Node(item);
  }
}

interface Indexed {
  readonly tag: U64;
  /** If set, only this very seeker finds the message. */
  readonly heldBy?: object | undefined;
}

function isOpenTo(seeker: object | undefined, { heldBy }: Indexed): boolean {
  return heldBy === undefined || heldBy === seeker;
}

/** Messages in order of arrival. An exact tag is found in constant time; a mask takes a scan. */
export class TagIndex<T extends Indexed> {
  size = 0;
  private readonly all = new List<Node<T>>();
  private readonly byTag = new ListsByTag<Node<T>>();

  add(item: T): Entry<T> {
    const entry = new Entry(item);
    this.all.push(entry);
    this.byTag.push(item.tag, entry.byTag);
    this.size++;
    return entry;
  }

  remove(entry: Entry<T>): void {
    this.all.remove(entry);
    this.byTag.remove(entry.item.tag, entry.byTag);
    this.size--;
  }

  find(tag: U64, mask: bigint | undefined, seeker?: object): T | undefined {
    return this.size === 0 ? undefined : this.search(tag, mask, seeker);
  }

  toArray(): T[] {
    return this.all.toArray().map((node) => node.item);
  }

  private search(tag: U64, mask: bigint | undefined, seeker: object | undefined): T | undefined {
    let node = mask === undefined ? this.byTag.first(tag) : this.all.first;
    while (node && !(matches(tag, mask, node.item.tag) && isOpenTo(seeker, node.item)))
      node = node.next;
    return node?.item;
  }
}
