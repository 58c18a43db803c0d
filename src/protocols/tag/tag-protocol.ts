import { EMPTY, isList, type Buffers } from "../../base/bytes.js";
import { invalid, type UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { runSteps, type Steps } from "../../base/ready-queue.js";
import type { Scheduler } from "../../base/scheduler.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import { Channel, type MeteredChannel } from "../peer/channels.js";
import { stranded, type Stranded } from "../peer/inflow.js";
import type { PeerTable } from "../peer/peer-table.js";
import type { Peer, Protocol } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { acknowledgeMatch } from "../transfer/answers.js";
import { Arrival, type Envelope } from "../transfer/arrival.js";
import type { MessageQueue, Queued } from "../transfer/message-queue.js";
import { Run } from "../transfer/rows.js";
import type { Announced } from "../transfer/transfer-protocol.js";
import type { TransferTables } from "../transfer/transfer-tables.js";
import type { Pattern } from "../transfer/waiting.js";
import { FrameId } from "../wire/frame-ids.js";
import { Matcher } from "./matcher.js";
import type { TagPresenter } from "./posted.js";
import { TagHandler, TagIterator } from "./subscriptions.js";
import { TagReceive, type ReceiveBoard } from "./tag-receive.js";
import { TagSend } from "./tag-send.js";

/** A message that a probe has found. */
export interface Probed {
  readonly tag: U64;
  readonly length: number;
  readonly peer: Peer;
  /** Gives this very message, once. Throws if something else has had it. */
  take(): Arrival;
  /** Throws it away, unless something else has had it. */
  readonly drop: () => void;
}

/** Receives tag messages. In each call `from` is the one peer to take from, or undefined for any. */
export class TagProtocol implements Protocol, Announced, ReceiveBoard {
  readonly queue: MessageQueue;
  private workerEnd: UcxError | undefined = undefined;
  private readonly matcher: Matcher;
  private readonly scheduler: Scheduler;

  constructor(
    private readonly peers: PeerTable,
    private readonly tables: TransferTables,
  ) {
    this.matcher = new Matcher(peers, tables);
    this.queue = this.matcher.queue;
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
    const message = matcher.findFree(tag, mask, from);
    if (!(message instanceof Run) || isList(into) || (into && into.length < message.length))
      return this.startReceive(from, tag, mask, into, signal, presenter, message);
    const data = matcher.queue.takeRow(message, into);
    const { key, peer } = message;
    if (!scheduler.overdue(data.length)) return presenter.resolved(key, data, peer);
    return resolveAfter(scheduler.nextTurn(), presenter.present(key, data, peer));
  }

  place(receive: TagReceive<unknown>): void {
    const message = this.matcher.findFor(receive, receive.from);
    this.placeWith(receive, message);
    // A handler may have been waiting for the rest of that message.
    if (message) this.matcher.wakeHandlers(message.peer, false);
  }

  offerAgain(message: Queued): void {
    this.matcher.match(message.key, message.peer)?.offer(message, false);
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

  /** With `claim`, the message leaves the queue, so that nothing else can get it. */
  probe(from: Peer | undefined, { key, mask }: Pattern, claim: boolean): Probed | undefined {
    const { queue } = this.matcher;
    const message = this.matcher.findFree(key, mask, from);
    if (!message) return undefined;
    const { order, length, peer } = message;
    let claimed = claim ? queue.extract(message) : undefined;
    claimed?.setClaimed(true);
    claimed?.handOut();
    const remove = (): Arrival | undefined => {
      const waits = !claim && queue.has(message) && message.order === order;
      const arrival = waits ? queue.extract(message) : claimed;
      claimed = undefined;
      return arrival;
    };
    const take = (): Arrival => {
      const arrival = remove();
      if (arrival) return arrival;
      const error = message instanceof Arrival ? message.error : undefined;
      throw error ?? invalid("the probed message has been received or dropped already");
    };
    return { tag: message.key, length, peer, take, drop: () => remove()?.drop() };
  }

  /** The worker is closing: ends the calls that wait for any peer. */
  endAnyPeer(reason: UcxError): Promise<void> {
    this.workerEnd = reason;
    return runSteps(this.scheduler.ready, this.matcher.anyPeer.endAll(reason));
  }

  stopHandlers(): void {
    this.matcher.stop();
  }

  pendingOnAnyPeer(): Iterable<PendingOperation> {
    return this.matcher.anyPeer.describe();
  }

  onAnnounced(peer: Peer, frame: Reader, identity: number, length: number, request: U64): void {
    const key = frame.u64At(identity);
    this.addArrival(peer, {
      key,
      header: EMPTY,
      length,
      manner: "rendezvous",
      senderRequest: request,
    }).watch();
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
    return [...this.matcher.byPeer.of(peer).behind].some((inbox) => inbox.isDelivering);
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
    const receive = new TagReceive(this, from, matcher.nextOrder(), tag, mask, into, presenter);
    this.placeWith(receive, message);
    return receive.promise(this.peers, signal);
  }

  private placeWith(receive: TagReceive<unknown>, message: Queued | undefined): void {
    const { from } = receive;
    const end = from ? from.ended && from.lifecycle.refusal : this.workerEnd;
    if (message !== undefined) receive.offer(message);
    else if (end) receive.reject(end);
    else receive.post(this.matcher.tableFor(from));
  }

  /**
   * A whole message in the rest of `frame`. A `senderRequest` other than 0 awaits the match. A keyed
   * frame comes with its `lane`, where more of its kind may follow.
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
    const posted = allowed ? this.matcher.match(tag, peer) : undefined;
    if (posted?.takeFrame(tag, frame, peer)) {
      if (senderRequest !== 0) acknowledgeMatch(peer, senderRequest, 0);
      queue.backlogOf(peer).pass(length, 1);
      if (lane) posted.takeRepeats?.(tag, frame, peer, lane);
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
    const manner = senderRequest === 0 ? "eager" : "synchronous";
    // Placed first, so that the data goes straight to the buffer of a receive that waits.
    const arrival = this.addArrival(peer, { key, header: EMPTY, length, manner, senderRequest });
    arrival.begin(fragmentId, frame);
    arrival.watch();
  }

  private addArrival(peer: Peer, envelope: Envelope): Arrival {
    const arrival = this.matcher.queue.addArrival(peer, envelope);
    this.matcher.match(arrival.key, peer)?.offer(arrival, true);
    return arrival;
  }
}

function resolveAfter<T>(pace: Promise<void>, value: T): Promise<T> {
  return pace.then(() => value);
}
