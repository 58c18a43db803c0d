import type { UcxError } from "../../base/errors.js";
import type { ReadyQueue } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import { Channel } from "../peer/channels.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import { Arrival } from "../transfer/arrival.js";
import type { Inbox } from "../transfer/inbox.js";
import { MessageQueue, type Queued } from "../transfer/message-queue.js";
import type { Receive } from "../transfer/receive.js";
import { Run } from "../transfer/rows.js";
import type { TransferTables } from "../transfer/transfer-tables.js";
import type { Pattern } from "../transfer/waiting.js";
import { PostedTable, type Posted } from "./posted.js";
import { Reservations } from "./reservations.js";

interface PeerTags {
  readonly posted: PostedTable;
  /** The inboxes for which the queue has messages of this peer's sender. */
  readonly behind: Set<Inbox>;
  /** Undefined while none of this peer's messages is reserved. */
  reservations: Reservations | undefined;
}

interface Found extends Pattern {
  readonly from: Peer | undefined;
  readonly run: Run<Arrival>;
}

const EVERY_TAG: Pattern = { key: 0, mask: 0n };

/**
 * Matches the tag messages of all peers against a worker's receives.
 *
 * A message that a handler has matched but cannot take yet stays in the queue, unmarked: its owner is
 * always the earliest posted receive that matches it. The message of a receive that can be aborted
 * also stays in the queue until its data is complete, under a reservation.
 */
export class Matcher {
  readonly queue: MessageQueue;
  readonly anyPeer = new PostedTable();
  readonly byPeer: PerPeer<PeerTags>;
  readonly ready: ReadyQueue;
  private orders = 0;
  #releases = 0;
  private halted = false;
  private workerEnd: UcxError | undefined = undefined;
  /** The last run that `findFree` gave. A loop of receives gets that run again without a search. */
  private found: Found | undefined = undefined;

  constructor(peers: PeerTable, tables: TransferTables) {
    this.ready = peers.scheduler.ready;
    this.byPeer = peers.perPeer((peer): PeerTags => ({
      posted: new PostedTable(),
      behind: peer.sender === peer ? new Set() : this.byPeer.of(peer.sender).behind,
      reservations: undefined,
    }));
    this.queue = new MessageQueue(tables, {
      channel: Channel.Tag,
      onChange: (peer, now) => this.wakeHandlers(peer, now),
      onRunEnded: () => (this.found = undefined),
      onReleased: (arrival) => this.release(arrival),
    });
  }

  /** The order of the receive that was posted last. */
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

  endWorker(reason: UcxError): void {
    this.workerEnd = reason;
  }

  /** Why no further message can come from this peer, or from any, if none can. */
  endOf(from: Peer | undefined): UcxError | undefined {
    if (from === undefined) return this.workerEnd;
    // A reserved receive may hold back whole messages until the peer's teardown has failed it.
    const over = from.ended && !this.byPeer.of(from).reservations?.hasReceives;
    return over ? from.lifecycle.refusal : undefined;
  }

  nextOrder(): number {
    this.found = undefined;
    return ++this.orders;
  }

  tableFor(from: Peer | undefined): PostedTable {
    return from === undefined ? this.anyPeer : this.byPeer.of(from).posted;
  }

  /** The posted receive that is to get this message now, if any. */
  match(tag: U64, from: Peer, order: number): Posted | undefined {
    const { posted, reservations } = this.byPeer.of(from);
    const first = this.anyPeer.match(tag, posted.match(tag, undefined));
    return reservations?.holdsBack(tag, order, first) ? undefined : first;
  }

  ownerOf({ key, peer, order }: Queued): Posted | undefined {
    return this.match(key, peer, order);
  }

  /** Gives a message in the queue to a receive. */
  give(message: Queued, receive: Receive<unknown>): void {
    if (!receive.mayAbort || message.ready || !receive.fits(message.length)) {
      this.queue.extract(message).giveTo(receive);
      return;
    }
    this.reservationsOf(message.peer).add(message.key, message.order);
    message.giveTo(receive);
  }

  /** A loop has matched this message, but may yield another first, or be left without it. */
  reserveFor(loop: Posted, { peer, order }: Queued): void {
    this.reservationsOf(peer).addLoop(loop, order);
  }

  releaseLoop(loop: Posted, peer: Peer): void {
    const heldFrom = this.byPeer.of(peer).reservations?.deleteLoop(loop) ?? Infinity;
    this.offerHeld(peer, heldFrom < Infinity ? EVERY_TAG : undefined, heldFrom);
  }

  /** The earliest matching message in the queue that no handler owns and no reservation holds back. */
  findFree(tag: U64, mask: bigint | undefined, from: Peer | undefined): Queued | undefined {
    const { found } = this;
    const again = found?.key === tag && found.mask === mask && found.from === from;
    return again ? found.run : this.search(tag, mask, from);
  }

  wakeHandlers(peer: Peer, now: boolean): void {
    for (const inbox of this.byPeer.of(peer).behind) inbox.wake(now);
  }

  noteRelease(): void {
    this.found = undefined;
    this.#releases++;
  }

  /** Passes the messages of a handler that was withdrawn to the receives that match them now. */
  passOn(pattern: Pattern, from: Peer | undefined): void {
    for (const message of this.queue.matching(pattern, from, 0)) {
      const next = this.ownerOf(message);
      if (next) next.offer(message, false);
      else if (message instanceof Arrival) message.setExpected(false);
    }
  }

  private reservationsOf(peer: Peer): Reservations {
    this.found = undefined;
    return (this.byPeer.of(peer).reservations ??= new Reservations());
  }

  private release({ peer, key, order }: Arrival): void {
    const heldFrom = this.byPeer.of(peer).reservations?.delete(key) ?? Infinity;
    const pattern = heldFrom < Infinity ? EVERY_TAG : { key, mask: undefined };
    this.offerHeld(peer, pattern, Math.min(order, heldFrom));
  }

  /** Passes on the messages that a reservation has held back, unless another reservation still does. */
  private offerHeld(peer: Peer, held: Pattern | undefined, fromOrder: number): void {
    const state = this.byPeer.of(peer);
    if (state.reservations?.isEmpty) state.reservations = undefined;
    if (!held) return;
    this.noteRelease();
    for (const message of this.queue.matching(held, peer, fromOrder - 1)) {
      if (this.anyPeer.size + state.posted.size === 0) return;
      const next = this.ownerOf(message);
      if (next) next.offer(message, false);
      else if (held.mask === undefined || state.reservations?.holdsAllFrom(message.order)) return;
    }
  }

  private isFreeFor(taker: Pattern, message: Queued): boolean {
    const { reservations } = this.byPeer.of(message.peer);
    return !this.ownerOf(message) && !reservations?.holdsBack(message.key, message.order, taker);
  }

  private search(key: U64, mask: bigint | undefined, from: Peer | undefined): Queued | undefined {
    const { queue } = this;
    if (from !== undefined && queue.backlogOf(from).isEmpty) return undefined;
    let message = queue.find(key, mask, from, 0);
    while (message !== undefined && !this.isFreeFor({ key, mask }, message)) {
      // What an earlier receive of the same kind still waits behind is held back from this one too.
      if (this.tableFor(from).has({ key, mask })) return undefined;
      const held = from && this.byPeer.of(from).reservations;
      if (held?.holdsAllFrom(message.order) || (mask === undefined && held?.has(key)))
        return undefined;
      message = queue.find(key, mask, from, message.order);
    }
    if (message instanceof Run) this.found = { key, mask, from, run: message };
    return message;
  }
}
