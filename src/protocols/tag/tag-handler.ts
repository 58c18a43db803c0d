import { copyOut } from "../../base/bytes.js";
import type { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import type { Context } from "../context.js";
import type { Peer } from "../peer/peer.js";
import type { Posted } from "./matcher.js";
import type { TagArrival } from "./tag-arrival.js";
import { matches } from "./tag-index.js";
import type { TagPresenter } from "./tag-receive.js";

/**
 * A standing receive. A peer's messages reach the handler in the order they were sent, so while
 * one is incomplete it is held in the unexpected queue with those behind it, where no later receive
 * finds them. Stopping passes them on, and so loses nothing.
 */
export class TagHandler<M> implements Posted {
  previous: Posted | undefined = undefined;
  next: Posted | undefined = undefined;
  order = 0;
  private active = true;
  private posted = false;
  /** Peers that have messages for us in the unexpected queue. */
  private readonly behind = new Set<Peer>();

  constructor(
    private readonly context: Context,
    private readonly peer: Peer | undefined,
    readonly tag: U64,
    readonly mask: bigint | undefined,
    private readonly presenter: TagPresenter<M>,
    private readonly handler: (message: M) => unknown,
  ) {}

  start(): void {
    const { tags } = this.context;
    const queues = tags.queuesOf(this.peer);
    this.posted = !this.peer?.ended;
    if (this.posted) tags.post(this, queues);
    if (!queues.unexpected.find(this.tag, this.mask, this)) return;
    for (const arrival of queues.unexpected.toArray()) {
      if (!arrival.heldBy && matches(this.tag, this.mask, arrival.tag)) this.hold(arrival);
    }
  }

  stop(): void {
    if (!this.active) return;
    this.active = false;
    this.cancel();
    for (const peer of this.behind) this.passOn(peer);
  }

  /** What a departed peer has left is still delivered. */
  cancel(): void {
    if (!this.posted) return;
    this.posted = false;
    this.context.tags.queuesOf(this.peer).withdraw(this);
  }

  takeFrame(tag: U64, { bytes, view, position, end }: Reader, from: Peer): boolean {
    if (this.behind.size > 0 && this.behind.has(from)) return false;
    const data = copyOut(bytes, view, position, end, undefined);
    void this.context.call(this.handler, this.presenter.present(tag, data, from));
    return true;
  }

  takeArrival(arrival: TagArrival): void {
    arrival.heldBy = this;
    arrival.enqueue();
    if (this.behind.has(arrival.peer)) return;
    this.behind.add(arrival.peer);
    this.awaitArrival(arrival);
  }

  describe(): undefined {
    return undefined;
  }

  /** What was kept in the queue for this handler goes to whatever was posted after it. */
  private passOn(peer: Peer): void {
    this.context.tags.revision++;
    for (const arrival of peer.tags.unexpected.toArray()) {
      if (arrival.heldBy !== this) continue;
      arrival.heldBy = undefined;
      const heir = this.context.tags.match(arrival.tag, peer);
      if (heir instanceof TagHandler) heir.hold(arrival);
      else if (heir && arrival.dequeue()) heir.takeArrival(arrival);
    }
  }

  private hold(arrival: TagArrival): void {
    const { peer } = arrival;
    arrival.heldBy = this;
    if (this.behind.has(peer)) return;
    this.behind.add(peer);
    this.resume(peer);
  }

  private resume(peer: Peer): void {
    void Promise.resolve().then(() => this.catchUp(peer));
  }

  private awaitArrival(arrival: TagArrival): void {
    const earlier = arrival.onChange;
    if (arrival.error || arrival.length === 0) {
      this.resume(arrival.peer);
      return;
    }
    arrival.onChange = () => {
      earlier?.();
      this.resume(arrival.peer);
    };
    arrival.fetch();
  }

  private catchUp(peer: Peer): void {
    const { context } = this;
    while (this.active) {
      const arrival = peer.tags.unexpected.find(this.tag, this.mask, this);
      if (!arrival) break;
      if (!arrival.ready) {
        this.awaitArrival(arrival);
        return;
      }
      arrival.dequeue();
      if (arrival.error) {
        arrival.drop();
        context.surroundings.onWarning(arrival.error);
      } else
        void context.call(this.handler, this.presenter.present(arrival.tag, arrival.take(), peer));
      if (context.scheduler.overdue(arrival.length)) {
        void context.scheduler.nextTurn().then(() => this.catchUp(peer));
        return;
      }
    }
    this.behind.delete(peer);
  }
}
