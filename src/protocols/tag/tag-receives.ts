import type { Buffers } from "../../base/bytes.js";
import type { U64 } from "../../base/u64.js";
import type { Context } from "../context.js";
import type { Peer } from "../peer/peer.js";
import type { TagQueues } from "./matcher.js";
import { Streak } from "./streak.js";
import { TagReceive, type TagPresenter } from "./tag-receive.js";

/** Starts the receives of one worker, or of one endpoint. */
export class TagReceives<R> {
  private readonly queues: TagQueues;
  private streak: Streak<R> | undefined = undefined;

  constructor(
    private readonly context: Context,
    private readonly peer: Peer | undefined,
    private readonly presenter: TagPresenter<R>,
  ) {
    this.queues = context.tags.queuesOf(peer);
  }

  /** Takes the earliest message that waits, or else waits for one. */
  start(
    tag: U64,
    mask: bigint | undefined,
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
  ): Promise<R> {
    return this.streak?.take(tag, mask, into) ?? this.search(tag, mask, into, signal);
  }

  private search(
    tag: U64,
    mask: bigint | undefined,
    into: Buffers | undefined,
    signal: AbortSignal | undefined,
  ): Promise<R> {
    const { context, peer, queues, presenter } = this;
    const waiting = queues.unexpected.find(tag, mask);
    this.streak = waiting ? undefined : Streak.find(context, peer, tag, mask, presenter);
    const held = this.streak?.take(tag, mask, into);
    if (held) return held;
    this.streak = undefined;
    const receive = new TagReceive(tag, mask, into, presenter);
    if (waiting?.dequeue()) receive.takeArrival(waiting);
    else if (peer?.ended) receive.reject(peer.refusal);
    else receive.post(context, queues);
    return receive.promise(context.scheduler, signal);
  }
}
