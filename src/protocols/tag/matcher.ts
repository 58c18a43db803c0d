import type { ReadyQueue } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import { Channel } from "../peer/channels.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import { Arrival } from "../transfer/arrival.js";
import type { Inbox } from "../transfer/inbox.js";
import { MessageQueue, type Queued } from "../transfer/message-queue.js";
import { Run } from "../transfer/rows.js";
import type { TransferTables } from "../transfer/transfer-tables.js";
import type { Pattern } from "../transfer/waiting.js";
import { PostedTable, type Posted } from "./posted.js";

interface PeerTags {
  readonly posted: PostedTable;
  /** The inboxes for which the queue has messages of this peer. */
  readonly behind: Set<Inbox>;
}

interface Found extends Pattern {
  readonly from: Peer | undefined;
  readonly run: Run<Arrival>;
}

/**
 * Matches the tag messages of all peers against a worker's receives.
 *
 * A message that a handler has matched but cannot take yet stays in the queue. Nothing marks it:
 * it is the handler's for as long as that is the earliest posted to match it.
 */
export class Matcher {
  readonly queue: MessageQueue;
  readonly anyPeer = new PostedTable();
  readonly byPeer: PerPeer<PeerTags>;
  readonly ready: ReadyQueue;
  private orders = 0;
  #releases = 0;
  private halted = false;
  /** The last run that `findFree` gave. A loop asks the same again, and gets it while it lasts. */
  private found: Found | undefined = undefined;

  constructor(peers: PeerTable, tables: TransferTables) {
    this.ready = peers.scheduler.ready;
    this.byPeer = peers.perPeer(() => ({ posted: new PostedTable(), behind: new Set() }));
    this.queue = new MessageQueue(tables, {
      channel: Channel.Tag,
      senderOf: (peer) => peer,
      onChange: (peer, now) => this.wakeHandlers(peer, now),
      onRunEnded: () => (this.found = undefined),
    });
  }

  /** The order of what was posted last. */
  get lastOrder(): number {
    return this.orders;
  }

  /** Goes up whenever queued messages may have lost their owner. */
  get releases(): number {
    return this.#releases;
  }

  /** The worker was closed by force, so no handler is called any more. */
  get stopped(): boolean {
    return this.halted;
  }

  stop(): void {
    this.halted = true;
  }

  nextOrder(): number {
    this.found = undefined;
    return ++this.orders;
  }

  tableFor(from: Peer | undefined): PostedTable {
    return from === undefined ? this.anyPeer : this.byPeer.of(from).posted;
  }

  match(tag: U64, from: Peer): Posted | undefined {
    return this.anyPeer.match(tag, this.byPeer.of(from).posted.match(tag, undefined));
  }

  /** The earliest message in the queue that matches, and that no handler has. */
  findFree(tag: U64, mask: bigint | undefined, from: Peer | undefined): Queued | undefined {
    const { found } = this;
    const again = found?.key === tag && found.mask === mask && found.from === from;
    return again ? found.run : this.search(tag, mask, from);
  }

  /** For a receive that goes back to its old place, and so comes before later handlers again. */
  findFor(receive: Posted, from: Peer | undefined): Queued | undefined {
    this.found = undefined;
    for (const message of this.queue.matching(receive, from, 0))
      if ((this.match(message.key, message.peer)?.order ?? Infinity) > receive.order)
        return message;
    return undefined;
  }

  wakeHandlers(peer: Peer, now: boolean): void {
    for (const inbox of this.byPeer.of(peer).behind) inbox.wake(now);
  }

  noteRelease(): void {
    this.found = undefined;
    this.#releases++;
  }

  /** Passes the messages of a handler that was withdrawn to whatever matches them now. */
  passOn(pattern: Pattern, from: Peer | undefined, unclaim: boolean): void {
    for (const message of this.queue.matching(pattern, from, 0)) {
      const next = this.match(message.key, message.peer);
      if (next) next.offer(message, false);
      else if (unclaim && message instanceof Arrival) message.setClaimed(false);
    }
  }

  private search(key: U64, mask: bigint | undefined, from: Peer | undefined): Queued | undefined {
    const { queue } = this;
    if (from !== undefined && queue.backlogOf(from).isEmpty) return undefined;
    let message = queue.find(key, mask, from, 0);
    while (message !== undefined && this.match(message.key, message.peer) !== undefined)
      message = queue.find(key, mask, from, message.order);
    if (message instanceof Run) this.found = { key, mask, from, run: message };
    return message;
  }
}
