import { copyOut, type Buffers } from "../../base/bytes.js";
import type { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Scheduler } from "../../base/scheduler.js";
import { toBigInt, type U64 } from "../../base/u64.js";
import type { Context } from "../context.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { Receive } from "../transfer/receive.js";
import type { Posted, TagQueues } from "./matcher.js";
import type { TagArrival } from "./tag-arrival.js";

/** Makes what the user gets for a message. */
export interface TagPresenter<R> {
  present(tag: U64, data: Uint8Array, from: Peer): R;
  /** The same, in a promise. */
  resolved(tag: U64, data: Uint8Array, from: Peer): Promise<R>;
}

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
    private readonly presenter: TagPresenter<R>,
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
    this.complete(copyOut(frame.bytes, frame.view, frame.position, frame.end, this.target), from);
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
    return this.presenter.present(this.matchedTag, data, from);
  }

  private withdraw(): void {
    this.queues?.withdraw(this);
    this.queues = undefined;
  }
}
