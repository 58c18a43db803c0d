import { toBigInt, type U64 } from "../../base/u64.js";
import { Channel } from "../peer/flow.js";
import type { Peer } from "../peer/peer.js";
import type { PendingOperation } from "../peer/pending.js";
import { Arrival, type Protocol } from "../transfer/arrival.js";
import type { Entry, TagPattern } from "./tag-index.js";

export class TagArrival extends Arrival {
  /** Called once when the message is ready, is lost, or is taken out of the queue. */
  onChange: (() => void) | undefined = undefined;
  /** The handler that has matched it, while it waits in the queue for its turn. */
  heldBy: TagPattern | undefined = undefined;
  private workerEntry: Entry<TagArrival> | undefined = undefined;
  private peerEntry: Entry<TagArrival> | undefined = undefined;

  constructor(
    peer: Peer,
    readonly tag: U64,
    length: number,
    protocol: Protocol,
    senderRequest: U64,
  ) {
    super(peer, peer.inflow.backlogs[Channel.Tag], length, protocol, senderRequest);
  }

  /** Joins the unexpected queue. */
  enqueue(): void {
    const { tags } = this.peer.context;
    tags.revision++;
    this.workerEntry = tags.anyPeer.unexpected.add(this);
    this.peerEntry = this.peer.tags.unexpected.add(this);
  }

  /** Gives false if it was not in the queue. */
  dequeue(): boolean {
    if (!this.workerEntry || !this.peerEntry) return false;
    this.peer.context.tags.anyPeer.unexpected.remove(this.workerEntry);
    this.peer.tags.unexpected.remove(this.peerEntry);
    this.workerEntry = this.peerEntry = undefined;
    this.announceChange();
    return true;
  }

  override describe(): PendingOperation {
    return { ...super.describe(), tag: toBigInt(this.tag) };
  }

  protected onReady(): void {
    this.announceChange();
  }

  protected onLost(): void {
    this.dequeue();
  }

  private announceChange(): void {
    const { onChange } = this;
    this.onChange = undefined;
    onChange?.();
  }
}
