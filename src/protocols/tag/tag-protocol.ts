import { EMPTY, isList, type Buffers } from "../../base/bytes.js";
import { invalid, workerClosed, type UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { runSteps, type Steps } from "../../base/ready-queue.js";
import type { Scheduler } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { Channel } from "../peer/channels.js";
import type { MeteredChannel } from "../flow/flows.js";
import { stranded, type Stranded } from "../flow/inflow.js";
import type { PeerTable } from "../peer/peer-table.js";
import type { Peer } from "../peer/peer.js";
import type { Protocol } from "../peer/protocol.js";
import type { PendingOperation } from "../peer/pending.js";
import { acknowledgeMatch } from "../transfer/answers.js";
import { Arrival, eagerEnvelope, type Envelope } from "../transfer/arrival.js";
import type { Queued } from "../transfer/message-queue.js";
import type { Receive } from "../transfer/receive.js";
import { Run } from "../transfer/rows.js";
import type { Announced, Announcement } from "../transfer/transfer-protocol.js";
import type { TransferTables } from "../transfer/transfer-tables.js";
import type { Pattern } from "../transfer/waiting.js";
import { FrameId } from "../wire/frame-ids.js";
import { Matcher } from "./matcher.js";
import type { TagPresenter } from "./posted.js";
import { TagHandler, TagIterator } from "./subscriptions.js";
import { TagReceive } from "./tag-receive.js";
import { TagSend } from "./tag-send.js";

/** A message that a probe has found. */
export interface Probed {
  readonly tag: U64;
  readonly length: number;
  readonly peer: Peer;
  /** Gives this very message to a receive. Throws if it was received or dropped already. */
  giveTo(receive: Receive<unknown>): void;
  /** Throws the message away, unless it was received or dropped already. */
  readonly drop: () => void;
}

/** Receives tag messages. In each call `from` is the one peer to take from, or undefined for any. */
export class TagProtocol implements Protocol, Announced {
  private readonly matcher: Matcher;
  private readonly scheduler: Scheduler;

  constructor(
    private readonly peers: PeerTable,
    private readonly tables: TransferTables,
  ) {
    this.matcher = new Matcher(peers, tables);
    this.scheduler = peers.scheduler;
  }

  readonly frames: Protocol["frames"] = {
    [FrameId.EagerOnly]: (source, frame, lane) => this.onWhole(source, frame.u64(), 0, frame, lane),

    [FrameId.EagerSyncOnly]: (source, frame) => {
      const tag = frame.u64();
      const peer = source.addressee(frame.u64());
      const request = frame.u64();
      this.onWhole(peer ?? source, tag, peer ? request : 0, frame, undefined);
    },

    [FrameId.EagerFirst]: (source, frame) => this.onFirst(source, frame, false),
    [FrameId.EagerSyncFirst]: (source, frame) => this.onFirst(source, frame, true),

    [FrameId.EagerMiddle]: (source, frame) => {
      const id = frame.keyAt(frame.skip(8));
      const offset = frame.size();
      this.tables.fragments.add(source, source.inflow.backlogs[Channel.Tag], id, offset, frame);
    },

    [FrameId.EagerSyncAck](source, frame) {
      const send = source.host.requests.find(frame.u64(), source, TagSend);
      const status = frame.i8();
      send?.onMatched(status);
    },
  };

  /** Takes the earliest message that waits, or else waits for one. */
  receive<R>(
    from: Peer | undefined,
    tag: U64,
    mask: bigint | undefined,
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
    presenter: TagPresenter<R>,
  ): Promise<R> {
    const { matcher, scheduler } = this;
    if (matcher.stopped) throw workerClosed();
    const message = matcher.findFree(tag, mask, from);
    if (!(message instanceof Run) || isList(into) || (into && into.length < message.length))
      return this.startReceive(from, tag, mask, into, signal, presenter, message);
    const data = matcher.queue.takeRow(message, into);
    const { key, peer } = message;
    if (!scheduler.overdue(data.length)) return presenter.resolved(key, data, peer);
    return resolveAfter(scheduler.nextTurn(), presenter.present(key, data, peer));
  }

  /** Gives a function that stops the handler. */
  handle<M>(
    from: Peer | undefined,
    pattern: Pattern,
    presenter: TagPresenter<M>,
    handler: (message: M) => unknown,
  ): () => void {
    const subscription = new TagHandler(this.matcher, from, pattern, presenter, handler);
    subscription.start();
    return () => subscription.stop();
  }

  iterate<M>(from: Peer | undefined, pattern: Pattern, presenter: TagPresenter<M>): TagIterator<M> {
    return new TagIterator(this.matcher, from, pattern, presenter, this.peers);
  }

  /** With `claim`, the message leaves the queue, so that no other receive can get it. */
  probe(from: Peer | undefined, { key, mask }: Pattern, claim: boolean): Probed | undefined {
    const { matcher } = this;
    const { queue } = matcher;
    if (matcher.stopped) throw workerClosed();
    const message = matcher.findFree(key, mask, from);
    if (!message) return undefined;
    const { order, length, peer } = message;
    const claimed = claim ? queue.extract(message) : undefined;
    claimed?.handOut();
    const isFree = (): boolean =>
      claimed?.isFree ??
      (queue.has(message) && message.order === order && (message instanceof Run || message.isFree));
    return {
      tag: message.key,
      length,
      peer,
      giveTo(receive) {
        if (!isFree()) {
          const error = message instanceof Arrival ? message.error : undefined;
          throw error ?? invalid("the probed message has been received or dropped already");
        }
        if (claimed) claimed.giveTo(receive);
        else matcher.give(message, receive);
      },
      drop() {
        if (isFree()) (claimed ?? queue.extract(message)).drop();
      },
    };
  }

  /** Every peer has ended with the worker: ends the calls that wait for any peer. */
  endAnyPeer(reason: UcxError): Promise<void> {
    this.matcher.endWorker(reason);
    return runSteps(this.scheduler.ready, this.matcher.anyPeer.endAll(reason));
  }

  stopHandlers(): void {
    this.matcher.stop();
  }

  /** The messages that no receive has taken, oldest first. Neighbours of one tag may come as one. */
  unexpected(): Iterable<{ readonly key: U64; readonly peer: Peer }> {
    return this.matcher.queue.matching({ key: 0, mask: 0n }, undefined, -1);
  }

  pendingOnAnyPeer(): Iterable<PendingOperation> {
    return this.matcher.anyPeer.describe();
  }

  onAnnounced(peer: Peer, frame: Reader, identity: number, announcement: Announcement): void {
    this.addArrival(peer, announcement(frame.u64At(identity), EMPTY)).watch();
  }

  onEnd(peer: Peer, reason: UcxError): Steps {
    return this.matcher.tableFor(peer).endAll(reason);
  }

  pending(peer: Peer): Iterable<PendingOperation> {
    return this.matcher.tableFor(peer).describe();
  }

  stranded(peer: Peer, channel: MeteredChannel | undefined): Stranded | undefined {
    const { posted, behind } = this.matcher.byPeer.of(peer);
    // A handler that is behind is the cause of the wait, and not its victim.
    const waiting = posted.size + this.matcher.anyPeer.size - behind.size;
    return (channel ?? Channel.Tag) === Channel.Tag && waiting > 0
      ? stranded("a posted receive")
      : undefined;
  }

  discard(peer: Peer): Steps {
    return this.matcher.queue.discard(peer);
  }

  isDelivering(peer: Peer): boolean {
    return [...this.matcher.byPeer.of(peer).behind].some((inbox) => inbox.isDelivering(peer));
  }

  private startReceive<R>(
    from: Peer | undefined,
    tag: U64,
    mask: bigint | undefined,
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
    presenter: TagPresenter<R>,
    message: Queued | undefined,
  ): Promise<R> {
    const { matcher } = this;
    const order = matcher.nextOrder();
    const receive = new TagReceive(matcher, from, order, tag, mask, into, !!signal, presenter);
    const end = message === undefined ? matcher.endOf(from) : undefined;
    if (message !== undefined) receive.offer(message);
    else if (end === undefined) receive.post(matcher.tableFor(from));
    else {
      if (from?.lifecycle.error) from.loss.noteReported();
      receive.reject(end);
    }
    return receive.promise(this.peers, signal);
  }

  /**
   * A whole message in the rest of `frame`. A `senderRequest` other than 0 awaits the match. A keyed
   * frame comes with its `lane`, where more frames with the same tag may follow.
   */
  private onWhole(
    peer: Peer,
    tag: U64,
    senderRequest: U64,
    frame: Reader,
    lane: Lane | undefined,
  ): void {
    const { queue } = this.matcher;
    const length = frame.remaining;
    const allowed = length <= peer.host.settings.limits.maxMessageBytes;
    const posted = allowed ? this.matcher.match(tag, peer, queue.nextOrder) : undefined;
    if (posted?.takeFrame(tag, frame, peer)) {
      if (senderRequest !== 0) acknowledgeMatch(peer, senderRequest, 0);
      queue.backlogOf(peer).pass(length, 1);
    } else if (senderRequest === 0 && queue.fitsRow(peer, EMPTY, frame)) {
      const run = queue.addRow(peer, tag, EMPTY, frame);
      if (lane) queue.addRepeats(run, frame, lane);
      posted?.offer(run, true);
    } else this.onEager(peer, tag, length, 0, senderRequest, frame);
  }

  private onFirst(source: Peer, frame: Reader, synchronous: boolean): void {
    const tag = frame.u64();
    const total = frame.size();
    const id = frame.keyAt(frame.skip(8));
    const peer = synchronous ? source.addressee(frame.u64()) : source;
    const request = synchronous ? frame.u64() : 0;
    // A message for an endpoint that has gone is still a message, but there is nobody to acknowledge it.
    const senderRequest = peer ? request : 0;
    this.tables.fragments.checkFirst(id, total, frame);
    if (frame.remaining === total)
      this.onWhole(peer ?? source, tag, senderRequest, frame, undefined);
    else this.onEager(peer ?? source, tag, total, id, senderRequest, frame);
  }

  private onEager(
    peer: Peer,
    key: U64,
    length: number,
    fragmentId: number,
    senderRequest: U64,
    frame: Reader,
  ): void {
    // The arrival is matched first, so that its data goes straight to the buffer of a waiting receive.
    const arrival = this.addArrival(peer, eagerEnvelope(key, EMPTY, length, senderRequest));
    arrival.begin(fragmentId, frame);
    arrival.watch();
  }

  private addArrival(peer: Peer, envelope: Envelope): Arrival {
    const { queue } = this.matcher;
    this.tables.answerable.check(peer, envelope.senderRequest);
    const posted = this.matcher.match(envelope.key, peer, queue.nextOrder);
    const allowed = envelope.length <= peer.host.settings.limits.maxMessageBytes;
    if (allowed && posted instanceof TagReceive && !posted.mayAbort && posted.takeTag(envelope.key))
      return queue.passArrival(peer, envelope, posted);
    const arrival = queue.addArrival(peer, envelope);
    posted?.offer(arrival, true);
    return arrival;
  }
}

function resolveAfter<T>(pace: Promise<void>, value: T): Promise<T> {
  return pace.then(() => value);
}
