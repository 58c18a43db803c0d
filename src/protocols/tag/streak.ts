import { isList, type Buffers } from "../../base/bytes.js";
import type { U64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { Context } from "../context.js";
import { FrameId } from "../frame-ids.js";
import { Channel, type Backlog } from "../peer/flow.js";
import { isPeer, type Peer } from "../peer/peer.js";
import { matches } from "./tag-index.js";
import type { TagPresenter } from "./tag-receive.js";

/**
 * The finding that one pattern of receive has first claim on a lane's held messages of one tag. It
 * stands until the matcher's queues change, so a loop of receives is matched once per batch.
 */
export class Streak<R> {
  private readonly revision: number;
  private readonly backlog: Backlog;

  /** For a pattern that no unexpected message matches. `only` is the one peer that it takes from. */
  static find<R>(
    context: Context,
    only: Peer | undefined,
    wanted: U64,
    mask: bigint | undefined,
    presenter: TagPresenter<R>,
  ): Streak<R> | undefined {
    const { tags } = context;
    const lane = only?.lane?.holding ? only.lane : tags.held.latest();
    if (lane === undefined) return undefined;
    const from = lane.owner;
    const tag = lane.heldKey();
    if (tag === undefined || !isPeer(from) || (only && from !== only)) return undefined;
    if (!matches(wanted, mask, tag) || tags.match(tag, from)) return undefined;
    return new Streak(context, wanted, mask, lane, from, tag, presenter);
  }

  private constructor(
    private readonly context: Context,
    private readonly wanted: U64,
    private readonly mask: bigint | undefined,
    private readonly lane: Lane,
    private readonly from: Peer,
    private readonly tag: U64,
    private readonly presenter: TagPresenter<R>,
  ) {
    this.revision = context.tags.revision;
    this.backlog = from.inflow.backlogs[Channel.Tag];
  }

  /** Takes the next held frame, if it is a whole message that this receive would get and fit. */
  take(wanted: U64, mask: bigint | undefined, into: Buffers | undefined): Promise<R> | undefined {
    const { context, lane, from, tag } = this;
    if (wanted !== this.wanted || mask !== this.mask) return undefined;
    if (context.tags.revision !== this.revision || lane.owner !== from) return undefined;
    if (isList(into)) return undefined;
    const data = lane.takeHeld(
      FrameId.EagerOnly,
      tag,
      context.settings.limits.maxMessageBytes,
      into,
    );
    if (data === undefined) return undefined;
    this.backlog.pass(data.length, 1);
    if (context.scheduler.overdue(data.length)) return this.afterRest(data);
    return this.presenter.resolved(tag, data, from);
  }

  private afterRest(data: Uint8Array): Promise<R> {
    const { tags, scheduler } = this.context;
    const message = this.presenter.present(this.tag, data, this.from);
    tags.held.rest();
    return scheduler.nextTurn().then(() => message);
  }
}
