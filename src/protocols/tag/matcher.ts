import type { UcxError } from "../../base/errors.js";
import { List, type Linked } from "../../base/list.js";
import type { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { HeldFrames } from "./held-frames.js";
import type { TagArrival } from "./tag-arrival.js";
import { ListsByTag, matches, TagIndex, type TagPattern } from "./tag-index.js";

/** A posted receive, or a handler. */
export interface Posted extends TagPattern, Linked<Posted> {
  /** Of all that match a message, the one posted first gets it. */
  order: number;
  /** Takes a whole message, the rest of `frame`. Gives false if it must wait its turn instead. */
  takeFrame(tag: U64, frame: Reader, from: Peer): boolean;
  /** Takes a message that may be incomplete. */
  takeArrival(arrival: TagArrival): void;
  /** Its peer or worker has ended. */
  cancel(reason: UcxError): void;
  describe(): PendingOperation | undefined;
}

/** What waits on either side of a match, for one peer or for all. */
export class TagQueues {
  readonly unexpected = new TagIndex<TagArrival>();
  postedCount = 0;
  private readonly exact = new ListsByTag<Posted>();
  private readonly masked = new List<Posted>();

  post(posted: Posted): void {
    if (posted.mask === undefined) this.exact.push(posted.tag, posted);
    else this.masked.push(posted);
    this.postedCount++;
  }

  withdraw(posted: Posted): void {
    if (posted.mask === undefined) this.exact.remove(posted.tag, posted);
    else this.masked.remove(posted);
    this.postedCount--;
  }

  /** The earliest that takes this tag, if it was posted before `rival`. */
  match(tag: U64, rival: Posted | undefined): Posted | undefined {
    return this.postedCount === 0 ? rival : this.search(tag, rival);
  }

  private search(tag: U64, rival: Posted | undefined): Posted | undefined {
    const exact = this.exact.first(tag);
    const best = exact && (!rival || exact.order < rival.order) ? exact : rival;
    for (let masked = this.masked.first; masked; masked = masked.next) {
      if (best && best.order < masked.order) break;
      if (matches(masked.tag, masked.mask, tag)) return masked;
    }
    return best;
  }

  cancelAll(reason: UcxError): void {
    for (const posted of this.posted()) posted.cancel(reason);
  }

  describe(): PendingOperation[] {
    return this.posted().flatMap((posted) => posted.describe() ?? []);
  }

  private posted(): Posted[] {
    return [...this.exact.toArray(), ...this.masked.toArray()];
  }
}

/** Matches the tag messages of all peers against a worker's receives. */
export class TagMatcher {
  /** Receives from any peer, and every unexpected message. */
  readonly anyPeer = new TagQueues();
  readonly held = new HeldFrames();
  /** Goes up whenever a receive is posted, or a message becomes one that a receive could find. */
  revision = 0;

  queuesOf(peer: Peer | undefined): TagQueues {
    return peer ? peer.tags : this.anyPeer;
  }

  post(posted: Posted, queues: TagQueues): void {
    posted.order = ++this.revision;
    queues.post(posted);
  }

  match(tag: U64, from: Peer): Posted | undefined {
    return this.anyPeer.match(tag, from.tags.match(tag, undefined));
  }

  awaits(peer: Peer): boolean {
    return this.anyPeer.postedCount > 0 || peer.tags.postedCount > 0;
  }
}
