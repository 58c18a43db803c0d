import { copy, copyOf, prefixOf, type Buffers } from "../../base/bytes.js";
import type { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Scheduler } from "../../base/scheduler.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import type { Context } from "../context.js";
import { FrameId } from "../frame-ids.js";
import { Channel } from "../peer/flow.js";
import { isPeer, type Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { Receive } from "../transfer/receive.js";
import type { Posted, TagQueues } from "./matcher.js";
import type { TagArrival } from "./tag-arrival.js";
import { matches, type TagPattern } from "./tag-index.js";

/** Makes what the user gets for a message. */
export type PresentTag<R> = (tag: U64, data: Uint8Array, from: Peer) => R;

export class TagReceive<R> extends Receive<R> implements Posted {
  previous: Posted | undefined = undefined;
  next: Posted | undefined = undefined;
  order = 0;
  private queues: TagQueues | undefined = undefined;
  private matchedTag: U64;
  private sender: Peer | undefined = undefined;

  constructor(
    readonly tag: U64,
    readonly mask: bigint | undefined,
    into: Buffers | undefined,
    private readonly presentTag: PresentTag<R>,
  ) {
    super(into);
    this.matchedTag = tag;
  }

  post(context: Context, queues: TagQueues): void {
    context.tags.post(this, queues);
    this.queues = queues;
  }

  takeFrame(tag: U64, frame: Reader, from: Peer): true {
    this.withdraw();
    this.matchedTag = tag;
    if (!this.accepts(frame.remaining, from)) return true;
    this.complete(copyRest(frame, this.target), from);
    return true;
  }

  takeArrival(arrival: TagArrival): void {
    this.withdraw();
    this.matchedTag = arrival.tag;
    arrival.receive(this);
  }

  cancel(reason: UcxError): void {
    this.abort(reason);
  }

  override abort(reason: unknown): void {
    this.withdraw();
    super.abort(reason);
  }

  describe(): PendingOperation {
    return { operation: "tagRecv", waitingFor: "a matching message", tag: toBigInt(this.tag) };
  }

  protected override yieldFirst(scheduler: Scheduler): Promise<R> {
    for (const lane of this.sender?.lanes ?? []) lane.restInput();
    return super.yieldFirst(scheduler);
  }

  protected present(data: Uint8Array, from: Peer): R {
    this.sender = from;
    from.context.tags.held.consumerDue = true;
    return this.presentTag(this.matchedTag, data, from);
  }

  private withdraw(): void {
    this.queues?.withdraw(this);
    this.queues = undefined;
  }
}

/** The rest of `frame`, in `target` if there is one. */
function copyRest({ bytes, position, end }: Reader, target: Uint8Array | undefined): Uint8Array {
  if (!target) return copyOf(bytes, position, end);
  copy(target, 0, bytes, position, end);
  return prefixOf(target, end - position);
}

/** Starts the receives of one worker, or of one endpoint. */
export class TagReceives<R> {
  private readonly queues: TagQueues;

  constructor(
    private readonly context: Context,
    private readonly peer: Peer | undefined,
    private readonly present: PresentTag<R>,
  ) {
    this.queues = context.tags.queuesOf(peer);
  }

  /** Takes the earliest message that waits, or else waits for one. */
  start(
    pattern: TagPattern,
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
  ): Promise<R> {
    const { context, peer, queues } = this;
    const waiting = queues.unexpected.find(pattern);
    const held = waiting ? undefined : this.takeHeld(pattern, into);
    if (held) return held;
    const receive = new TagReceive(pattern.tag, pattern.mask, into, this.present);
    if (waiting?.dequeue()) receive.takeArrival(waiting);
    else if (peer?.ended) receive.reject(peer.refusal);
    else receive.post(context, queues);
    return receive.promise(context.scheduler, signal);
  }

  /** Takes the next held frame, if it is a whole message that this receive would get and fit. */
  private takeHeld(pattern: TagPattern, into: Buffers | undefined): Promise<R> | undefined {
    const { peer } = this;
    const { tags, scheduler, settings } = this.context;
    const lane = peer?.lane?.holding ? peer.lane : tags.held.latest();
    const frame = lane?.peekHeld(FrameId.EagerOnly);
    if (!lane || !frame || frame.remaining < 8) return undefined;
    if (into && !(into instanceof Uint8Array)) return undefined;
    const from = lane.owner;
    if (!isPeer(from) || (peer && from !== peer)) return undefined;
    const tag = frame.u64();
    const length = frame.remaining;
    if (length > settings.limits.maxMessageBytes || (into && length > into.length))
      return undefined;
    if (!matches(pattern, tag) || tags.match(tag, from)) return undefined;
    const message = this.present(tag, copyRest(frame, into), from);
    lane.skipHeld();
    from.inflow.backlogs[Channel.Tag].pass(length, 1);
    if (!scheduler.overdue(length)) return Promise.resolve(message);
    tags.held.rest();
    return scheduler.nextTurn().then(() => message);
  }
}
