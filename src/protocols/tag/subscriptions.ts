import { copyOut, EMPTY } from "../../base/bytes.js";
import { ignore, workerClosed, type UcxError } from "../../base/errors.js";
import { Operation } from "../../base/operation.js";
import type { Reader } from "../../base/reader.js";
import { eachOf, runSteps } from "../../base/ready-queue.js";
import type { OperationHost } from "../../base/refs.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { Arrival } from "../transfer/arrival.js";
import { Inbox, type InboxOwner, type WholeRecipient } from "../transfer/inbox.js";
import type { Queued } from "../transfer/message-queue.js";
import type { Pattern } from "../transfer/waiting.js";
import type { Matcher } from "./matcher.js";
import type { Posted, TagPresenter } from "./posted.js";

/** A receive for many messages. Each sender has an inbox, so that no sender holds up another. */
abstract class Subscription implements Posted, InboxOwner, WholeRecipient {
  readonly previous: Posted | undefined = undefined;
  readonly next: Posted | undefined = undefined;
  readonly key: U64;
  readonly mask: bigint | undefined;
  readonly deferred = false;
  abstract readonly fetchesAhead: boolean;
  /** The inboxes for which the queue has messages. */
  protected readonly behind = new Set<Inbox>();
  private readonly inboxes = new WeakMap<Peer, Inbox>();
  private recent: { readonly peer: Peer; readonly inbox: Inbox } | undefined = undefined;
  /** Its order among the posted receives, or 0 while it is not posted. */
  private place = 0;
  /** The order of the last message that `adopt` has reached, or Infinity when no `adopt` is running. */
  private adoptedUpTo = Infinity;

  constructor(
    protected readonly matcher: Matcher,
    protected readonly from: Peer | undefined,
    readonly pattern: Pattern,
  ) {
    this.key = pattern.key;
    this.mask = pattern.mask;
  }

  get order(): number {
    return this.place;
  }

  get accepting(): boolean {
    return this.place !== 0 && !this.matcher.stopped;
  }

  takeFrame(tag: U64, { bytes, view, position, end }: Reader, from: Peer): boolean {
    const inbox = this.inboxOf(from);
    if (!inbox.isClear || this.adoptedUpTo !== Infinity) return false;
    inbox.deliver(this, tag, EMPTY, copyOut(bytes, view, position, end, undefined), from);
    return true;
  }

  offer(message: Queued, now: boolean): void {
    if (message.order > this.adoptedUpTo) return;
    const { peer } = message;
    const inbox = this.inboxOf(peer);
    if (!this.behind.has(inbox)) {
      this.behind.add(inbox);
      this.matcher.byPeer.of(peer).behind.add(inbox);
    }
    inbox.offer(message, now);
  }

  recipientOf(message: Queued): this | undefined {
    return this.matcher.ownerOf(message) === this ? this : undefined;
  }

  onCaughtUp(inbox: Inbox): void {
    if (this.behind.delete(inbox)) this.matcher.byPeer.of(inbox.sender).behind.delete(inbox);
  }

  /** Ends the subscription. The messages that it had matched go to the next receive. */
  stop(): void {
    const { behind, matcher, ownsQueued } = this;
    this.withdraw();
    if (!ownsQueued) return;
    for (const inbox of behind) this.onCaughtUp(inbox);
    matcher.passOn(this, this.from);
  }

  abstract call(
    key: U64,
    header: Uint8Array,
    data: Uint8Array,
    from: Peer,
  ): Promise<unknown> | undefined;
  abstract onEnd(): void;
  abstract describe(): PendingOperation | undefined;

  /** Whether messages in the queue may be waiting for this subscription. */
  protected get ownsQueued(): boolean {
    return this.behind.size > 0 || this.adoptedUpTo !== Infinity;
  }

  /** Takes on the queued messages that came after `after`. `onReached` is told of each. */
  protected adopt(after: number, onReached: (order: number) => void): void {
    const { matcher, place } = this;
    const messages = matcher.queue.seeking(this, this.from, after)[Symbol.iterator]();
    this.adoptedUpTo = after;
    const next = (): Queued | null | undefined => {
      if (this.place !== place) return undefined;
      const message = messages.next().value as Queued | null | undefined;
      if (message === null) return null;
      this.adoptedUpTo = message?.order ?? Infinity;
      if (message) onReached(message.order);
      else if (matcher.endOf(this.from) && this.behind.size === 0) this.onEnd();
      return message;
    };
    const offer = (message: Queued): void => {
      if (this.recipientOf(message)) this.offer(message, false);
    };
    void runSteps(matcher.ready, eachOf(next, offer));
  }

  protected post(): void {
    this.place = this.matcher.nextOrder();
    this.matcher.tableFor(this.from).add(this);
  }

  protected withdraw(): void {
    if (this.place === 0) return;
    this.place = 0;
    this.matcher.tableFor(this.from).remove(this);
    if (this.ownsQueued) this.matcher.noteRelease();
    this.adoptedUpTo = Infinity;
  }

  protected inboxOf(peer: Peer): Inbox {
    if (this.recent?.peer === peer) return this.recent.inbox;
    const { sender } = peer;
    const inbox = this.inboxes.get(sender) ?? new Inbox(this, this.matcher.queue, sender);
    this.inboxes.set(sender, inbox);
    this.recent = { peer, inbox };
    return inbox;
  }
}

/** `onTag`. The handler stays posted after its peer's end, to get the messages that the peer has left. */
export class TagHandler<M> extends Subscription {
  readonly fetchesAhead = true;

  constructor(
    matcher: Matcher,
    from: Peer | undefined,
    pattern: Pattern,
    private readonly presenter: TagPresenter<M>,
    private readonly handler: (message: M) => unknown,
  ) {
    super(matcher, from, pattern);
  }

  start(): void {
    this.post();
    this.adopt(0, ignore);
  }

  call(tag: U64, _header: Uint8Array, data: Uint8Array, from: Peer): Promise<unknown> | undefined {
    return from.host.reporter.call(this.handler, this.presenter.present(tag, data, from));
  }

  onEnd(): void {
    // A handler has no promise to settle.
  }

  describe(): undefined {
    return undefined;
  }
}

class Demand<M> extends Operation<M | undefined> {
  constructor(private readonly onGiveUp: () => void) {
    super();
  }

  protected override onAbort(): void {
    this.onGiveUp();
  }
}

/**
 * `tagMessages`, which the comments call a loop. It is posted only while a `next()` waits, so other
 * receives can get the messages that it has not yielded, and a loop that is never resumed takes none.
 */
export class TagIterator<M> extends Subscription {
  readonly fetchesAhead = false;
  private demand: Demand<M> | undefined = undefined;
  #left = false;
  /** The peers at which the loop has reserved a message since it was last posted, by sender. */
  private readonly reserving = new Map<Peer, Set<Peer>>();
  /** The loop has been offered the queued messages up to `order`, unless `Matcher.releases` has moved. */
  private readonly adopted = { order: 0, releases: 0 };

  constructor(
    matcher: Matcher,
    from: Peer | undefined,
    pattern: Pattern,
    private readonly presenter: TagPresenter<M>,
    private readonly host: OperationHost,
  ) {
    super(matcher, from, pattern);
  }

  /** Whether the program has left the loop, after which `take` is not to be called. */
  get left(): boolean {
    return this.#left;
  }

  override stop(): void {
    this.#left = true;
    this.satisfy(undefined);
    super.stop();
  }

  /** The next message. Undefined if the loop is stopped, or its peer or worker has closed and left none. */
  take(signal: AbortSignal | undefined): Promise<M | undefined> {
    const { matcher, from } = this;
    const demand = (this.demand = new Demand<M>(this.rest));
    const first = matcher.findFree(this.key, this.mask, from);
    if (matcher.stopped) this.finish(first && workerClosed());
    else if (first === undefined && matcher.endOf(from)) this.finish();
    else if (first === undefined || first instanceof Arrival) this.search();
    else this.call(first.key, EMPTY, matcher.queue.takeRow(first, undefined), first.peer);
    return demand.promise(this.host, signal);
  }

  call(tag: U64, _header: Uint8Array, data: Uint8Array, from: Peer): undefined {
    this.satisfy(this.presenter.present(tag, data, from));
  }

  /** A loop over one peer ends at the gap, as a loop of receives does. A loop over all serves the others. */
  onGap(): boolean {
    if (this.from) this.finish();
    return this.from !== undefined;
  }

  override onCaughtUp(inbox: Inbox): void {
    super.onCaughtUp(inbox);
    this.release(inbox.sender);
    if (this.matcher.endOf(this.from) && !this.ownsQueued) this.finish();
  }

  /** Messages offered during an earlier `next()` are not offered again, so they are reserved here. */
  override recipientOf(message: Queued): this | undefined {
    const recipient = super.recipientOf(message);
    if (recipient) this.reserve(message);
    return recipient;
  }

  override offer(message: Queued, now: boolean): void {
    this.reserve(message);
    super.offer(message, now);
  }

  onEnd(): void {
    if (!this.ownsQueued) this.finish();
    else if (this.matcher.stopped) this.finish(workerClosed());
    else for (const inbox of this.behind) inbox.wake(false);
  }

  describe(): PendingOperation {
    return { operation: "tagRecv", waitingFor: "a matching message", tag: toBigInt(this.key) };
  }

  private search(): void {
    const { matcher, behind, adopted } = this;
    this.post();
    if (adopted.releases !== matcher.releases) adopted.order = 0;
    adopted.releases = matcher.releases;
    this.adopt(adopted.order, (order) => (adopted.order = order));
    for (const inbox of behind) {
      inbox.wake(true);
      if (this.accepting) continue;
      // Round robin: the sender that was served goes last.
      if (behind.delete(inbox)) behind.add(inbox);
      return;
    }
  }

  private reserve(message: Queued): void {
    const { peer } = message;
    this.reserving.set(peer.sender, (this.reserving.get(peer.sender) ?? new Set<Peer>()).add(peer));
    this.matcher.reserveFor(this, message);
  }

  private release(sender: Peer): void {
    const peers = this.reserving.get(sender);
    this.reserving.delete(sender);
    for (const peer of peers ?? []) this.matcher.releaseLoop(this, peer);
  }

  /** No more messages will come. A close by force is no failure, unless it cuts off queued messages. */
  private finish(cut?: UcxError): void {
    const { from } = this;
    const failure = from?.lifecycle.forced ? undefined : from?.lifecycle.error;
    if (this.demand && failure) from?.loss.noteReported();
    if (cut ?? failure) this.demand?.reject(cut ?? failure);
    this.satisfy(undefined);
  }

  private satisfy(message: M | undefined): void {
    this.demand?.resolve(message);
    this.rest();
  }

  private readonly rest = (): void => {
    const { matcher, adopted } = this;
    this.demand = undefined;
    if (this.order === 0) return;
    // Only a receive posted after the loop can have missed a message that the loop had matched.
    const contested = matcher.lastOrder !== this.order && this.ownsQueued;
    const current = adopted.releases === matcher.releases;
    this.withdraw();
    if (current) adopted.releases = matcher.releases;
    // The reservations still stand, so the messages passed on keep their place among those held back.
    if (contested) matcher.passOn(this, this.from);
    for (const sender of this.reserving.keys()) this.release(sender);
  };
}
