import { copyOf, EMPTY } from "../../base/bytes.js";
import { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { eachIn, runSteps, type Steps } from "../../base/ready-queue.js";
import type { U64 } from "../../base/u64.js";
import { Channel } from "../peer/channels.js";
import type { MeteredChannel } from "../flow/flows.js";
import { stranded, type Stranded } from "../flow/inflow.js";
import type { PeerTable, PerPeer } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import type { Protocol } from "../peer/protocol.js";
import { Arrival, eagerEnvelope } from "../transfer/arrival.js";
import { Inbox, type InboxOwner, type Recipient } from "../transfer/inbox.js";
import { MessageQueue, type Queued } from "../transfer/message-queue.js";
import type { Announced, Announcement } from "../transfer/transfer-protocol.js";
import type { TransferTables } from "../transfer/transfer-tables.js";
import { FrameId } from "../wire/frame-ids.js";
import {
  FIRST_FOOTER_BYTES,
  MIDDLE_FOOTER_BYTES,
  PREFIX_BYTES,
  REPLY_FOOTER_BYTES,
} from "./am-send.js";

/** Cuts the user header off the end of `frame`. The prefix is at position `prefix`. */
function takeHeader(frame: Reader, prefix: number): Uint8Array {
  const length = frame.view.getUint32(prefix + 4, true);
  if (length === 0) return EMPTY;
  const start = frame.trim(length);
  return copyOf(frame.bytes, start, start + length);
}

function idAt(frame: Reader, prefix: number): number {
  return frame.view.getUint16(prefix, true);
}

/**
 * Receives active messages. One inbox for each sender keeps their order across ids. A message
 * whose id has no handler waits in the queue for a handler, and holds up no other message.
 */
export class AmProtocol implements Protocol, Announced, InboxOwner {
  readonly pattern = { key: 0, mask: 0n };
  readonly accepting = true;
  private readonly handlers = new Map<U64, Recipient>();
  private readonly queue: MessageQueue;
  private readonly inboxes: PerPeer<Inbox>;

  constructor(
    private readonly peers: PeerTable,
    private readonly tables: TransferTables,
  ) {
    this.queue = new MessageQueue(tables, {
      channel: Channel.Am,
      onChange: (peer, now) => this.inboxes.of(peer).wake(now),
    });
    this.inboxes = peers.perPeer((peer): Inbox =>
      peer.sender === peer ? new Inbox(this, this.queue, peer) : this.inboxes.of(peer.sender),
    );
  }

  readonly frames: Protocol["frames"] = {
    [FrameId.AmSingle]: (source, frame) => this.onSingle(source, frame),
    [FrameId.AmSingleReply]: (source, frame) =>
      this.onSingle(source.addressee(frame.u64At(frame.trim(REPLY_FOOTER_BYTES))) ?? source, frame),
    [FrameId.AmFirst]: (source, frame) => this.onFirst(source, frame),
    [FrameId.AmFirstFailover]: (source, frame) => this.onFirst(source, frame),
    [FrameId.AmMiddle]: (source, frame) => this.onMiddle(source, frame),
    [FrameId.AmMiddleFailover]: (source, frame) => this.onMiddle(source, frame),
  };

  /** Gives a function that removes the handler. */
  handle(id: number, handler: Recipient): () => void {
    if (this.handlers.has(id)) {
      throw new UcxError(
        "UCS_ERR_BUSY",
        `active message id ${id} already has a handler; remove that one first`,
      );
    }
    this.handlers.set(id, handler);
    const offered = this.forEachQueued(id, (message) => {
      if (this.handlers.has(id)) this.inboxes.of(message.peer).offer(message, false);
    });
    // New messages must not overtake the queued ones that are yet to be offered.
    if (!offered) for (const peer of this.peers.all()) this.inboxes.of(peer).rewind();
    return () => {
      if (this.handlers.get(id) !== handler) return;
      this.handlers.delete(id);
      this.forEachQueued(id, (message) => {
        if (message instanceof Arrival && !this.handlers.has(id)) message.setExpected(false);
        this.inboxes.of(message.peer).wake(false);
      });
    };
  }

  removeHandlers(): void {
    this.handlers.clear();
  }

  /**
   * Resolves when the messages for `id` that lack only time have reached their handler, and gives
   * whether the queue has others left.
   */
  async whenDelivered(id: number, from: Peer | undefined): Promise<boolean> {
    for (;;) {
      // A handler whose promise has just resolved wakes its inbox within this turn.
      await this.peers.scheduler.nextTurn();
      const left = this.queue.matching({ key: id, mask: undefined }, from, 0);
      if (!this.deliversAny(left)) return this.queue.find(id, undefined, from, 0) !== undefined;
    }
  }

  recipientOf({ key }: Queued): Recipient | undefined {
    return this.handlers.get(key);
  }

  onAnnounced(peer: Peer, frame: Reader, prefix: number, announcement: Announcement): void {
    const envelope = announcement(idAt(frame, prefix), takeHeader(frame, prefix));
    this.tables.answerable.check(peer, envelope.senderRequest);
    const arrival = this.queue.addArrival(peer, envelope);
    this.offer(arrival);
    arrival.watch();
  }

  stranded(peer: Peer, channel: MeteredChannel | undefined): Stranded | undefined {
    if ((channel ?? Channel.Am) !== Channel.Am || this.handlers.size === 0) return undefined;
    const inbox = this.inboxes.of(peer);
    if (inbox.isClear || (inbox.saturated && this.handlers.size > 1))
      return stranded("the handlers for other active message ids");
    // The handler may be slow, or may wait for a reply that comes to its own id.
    return inbox.saturated ? stranded("a handler that does not finish", 30_000) : undefined;
  }

  discard(peer: Peer): Steps {
    return this.queue.discard(peer);
  }

  isDelivering(peer: Peer): boolean {
    return this.inboxes.of(peer).isDelivering(peer);
  }

  private deliversAny(messages: Iterable<Queued>): boolean {
    for (const { peer } of messages) if (this.isDelivering(peer)) return true;
    return false;
  }

  /** Visits the queued messages for `id`. Gives false if some are left for later turns. */
  private forEachQueued(id: number, visit: (message: Queued) => void): boolean {
    const messages = this.queue.matching({ key: id, mask: undefined }, undefined, 0);
    let done = false;
    function* steps(): Steps {
      yield* eachIn(messages, visit);
      done = true;
    }
    void runSteps(this.peers.scheduler.ready, steps());
    return done;
  }

  private offer(message: Queued): void {
    if (this.handlers.has(message.key)) this.inboxes.of(message.peer).offer(message, true);
  }

  private onSingle(peer: Peer, frame: Reader): void {
    const prefix = frame.skip(PREFIX_BYTES);
    const header = takeHeader(frame, prefix);
    this.onEager(peer, idAt(frame, prefix), header, frame.remaining, 0, frame);
  }

  private onFirst(source: Peer, frame: Reader): void {
    const prefix = frame.skip(PREFIX_BYTES);
    const footer = frame.trim(FIRST_FOOTER_BYTES);
    const header = takeHeader(frame, prefix);
    const fragmentId = frame.keyAt(footer);
    const total = frame.sizeAt(footer + 16);
    this.tables.fragments.checkFirst(fragmentId, total, frame);
    const peer = source.addressee(frame.u64At(footer + 8)) ?? source;
    this.onEager(peer, idAt(frame, prefix), header, total, fragmentId, frame);
  }

  private onMiddle(source: Peer, frame: Reader): void {
    const offset = frame.size();
    const id = frame.keyAt(frame.trim(MIDDLE_FOOTER_BYTES));
    this.tables.fragments.add(source, this.queue.backlogOf(source), id, offset, frame);
  }

  /** The rest of `frame` is the start of the data, or all of it. */
  private onEager(
    peer: Peer,
    key: number,
    header: Uint8Array,
    length: number,
    fragmentId: number,
    frame: Reader,
  ): void {
    const { queue } = this;
    const handler = this.handlers.get(key);
    const inbox = this.inboxes.of(peer);
    const whole = frame.remaining === length && length <= peer.host.settings.limits.maxMessageBytes;
    if (whole && handler?.deferred === false && inbox.isClear) {
      queue.backlogOf(peer).pass(header.length + length, 1);
      inbox.deliver(handler, key, header, copyOf(frame.bytes, frame.position, frame.end), peer);
    } else if (whole && queue.fitsRow(peer, header, frame))
      this.offer(queue.addRow(peer, key, header, frame));
    else {
      const arrival = queue.addArrival(peer, eagerEnvelope(key, header, length));
      arrival.begin(fragmentId, frame);
      arrival.watch();
      if (queue.has(arrival)) this.offer(arrival);
    }
  }
}
