import type { UcxError } from "../../base/errors.js";
import { List, type Linked } from "../../base/list.js";
import type { Reader } from "../../base/reader.js";
import { eachIn, type Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import type { Queued } from "../transfer/message-queue.js";
import { masked, type Pattern } from "../transfer/waiting.js";

/** Makes the object that the program gets for a message. */
export interface TagPresenter<R> {
  present(tag: U64, data: Uint8Array, from: Peer): R;
  /** The result of `present`, in a resolved promise. */
  resolved(tag: U64, data: Uint8Array, from: Peer): Promise<R>;
}

/** A receive, a handler or an iterator that waits for messages. */
export interface Posted extends Pattern, Linked<Posted> {
  /** Of the receives that match a message, the one with the lowest order gets it. */
  readonly order: number;
  /** Takes a whole message, the rest of `frame`. Gives false if the message has to be queued. */
  takeFrame(tag: U64, frame: Reader, from: Peer): boolean;
  /** A queued message matches this receive. With `now`, the program's code may be called at once. */
  offer(message: Queued, now: boolean): void;
  /** The receive's peer or worker has ended, so no more messages will come. */
  onEnd(reason: UcxError): void;
  describe(): PendingOperation | undefined;
}

/** The receives posted with one mask, in a list for each tag. The last list used is kept at hand. */
class MaskGroup {
  private count = 0;
  private lists: Map<U64, List<Posted>> | undefined = undefined;
  private recentTag: U64 = 0;
  private recent = new List<Posted>();

  constructor(readonly mask: bigint | undefined) {}

  get isEmpty(): boolean {
    return this.count === 0;
  }

  /** The earliest receive for this tag, or `rival` if that was posted earlier. */
  match(tag: U64, rival: Posted | undefined): Posted | undefined {
    if (this.count === 0) return rival;
    const key = masked(tag, this.mask);
    const first = key === this.recentTag ? this.recent.first : this.lists?.get(key)?.first;
    return first !== undefined && (rival === undefined || first.order < rival.order)
      ? first
      : rival;
  }

  add(posted: Posted): void {
    const list = this.select(masked(posted.key, this.mask));
    let previous = list.last;
    // A receive whose message was withdrawn gets its old place back.
    while (previous !== undefined && previous.order > posted.order) previous = previous.previous;
    list.insertAfter(previous, posted);
    this.count++;
  }

  remove(posted: Posted): void {
    this.select(masked(posted.key, this.mask)).remove(posted);
    this.count--;
  }

  /** Each list is copied only when the walk reaches it, so receives may leave meanwhile. */
  *all(): Iterable<Posted> {
    const { recent } = this;
    yield* recent.toArray();
    for (const list of this.lists?.values() ?? []) if (list !== recent) yield* list.toArray();
  }

  private select(tag: U64): List<Posted> {
    if (tag === this.recentTag) return this.recent;
    const { recent, recentTag } = this;
    if (recent.first) (this.lists ??= new Map()).set(recentTag, recent);
    else this.lists?.delete(recentTag);
    this.recentTag = tag;
    return (this.recent = this.lists?.get(tag) ?? (recent.first ? new List() : recent));
  }
}

/** The receives posted for one peer, or for any. A match takes one step for each distinct mask. */
export class PostedTable {
  private count = 0;
  private readonly exact = new MaskGroup(undefined);
  private groups: MaskGroup[] = [];

  get size(): number {
    return this.count;
  }

  add(posted: Posted): void {
    this.groupFor(posted.mask).add(posted);
    this.count++;
  }

  remove(posted: Posted): void {
    this.groupFor(posted.mask).remove(posted);
    this.count--;
  }

  /** The earliest receive for this tag, or `rival` if that was posted earlier. */
  match(tag: U64, rival: Posted | undefined): Posted | undefined {
    return this.count === 0 ? rival : this.search(tag, rival);
  }

  /** Whether something is posted for exactly these tags. */
  has({ key, mask }: Pattern): boolean {
    const group = mask === undefined ? this.exact : this.groups.find((each) => each.mask === mask);
    return group?.match(key, undefined) !== undefined;
  }

  *endAll(reason: UcxError): Steps {
    for (const group of [this.exact, ...this.groups])
      yield* eachIn(group.all(), (posted) => posted.onEnd(reason));
  }

  *describe(): Iterable<PendingOperation> {
    for (const group of [this.exact, ...this.groups])
      for (const posted of group.all()) {
        const operation = posted.describe();
        if (operation) yield operation;
      }
  }

  private search(tag: U64, rival: Posted | undefined): Posted | undefined {
    let best = this.exact.match(tag, rival);
    for (const group of this.groups) best = group.match(tag, best);
    return best;
  }

  private groupFor(mask: bigint | undefined): MaskGroup {
    if (mask === undefined) return this.exact;
    for (const group of this.groups) if (group.mask === mask) return group;
    const group = new MaskGroup(mask);
    this.groups = [...this.groups.filter(({ isEmpty }) => !isEmpty), group];
    return group;
  }
}
