import type { Refs } from "../../base/refs.js";
import type { Scheduler } from "../../base/scheduler.js";
import type { Lane, LaneWatcher } from "../../transports/lane.js";
import { FrameId } from "../wire/frame-ids.js";
import type { Ledger } from "./ledger.js";

/** While we read, a ucxjs peer hears from us this often. */
const RECEIPT_MS = 25;
/** So much input is more than receipts, even if no frame of it can be seen yet. */
const RECEIPT_BYTES = 4096;

/** The peer, as its receipts need it. */
export interface ReceiptsOwner {
  readonly host: { readonly scheduler: Scheduler; readonly refs: Refs };
  readonly ledger: Ledger;
  readonly lane: Lane | undefined;
  readonly isUcxjs: boolean;
  readonly ended: boolean;
  advance(): void;
}

/**
 * Tells a ucxjs peer how far we have read, and asks any peer whether our sends have arrived. A peer
 * may end at any moment after it has read or answered a message, and that must not look like a loss.
 */
export class Receipts implements LaneWatcher {
  /** The lane's `framesSent` at its last write. */
  private framesAtWrite = 0;
  /** The lane's `framesHandled` at the last receipt, and one more for each frame since that needs none. */
  private framesCovered = 0;
  /** The lane's `framesReceived` after the last input, and one more for each receipt since. */
  private framesAtInput = 0;
  /** The lane's `activity`, and the time, when input last called for a receipt. */
  private activityAtInput = 0;
  private timeOfReceipt = -Infinity;
  private confirmationDue = false;

  constructor(
    private readonly peer: ReceiptsOwner,
    /** Has `confirm` called in a moment. */
    private readonly confirmSoon: () => void,
  ) {}

  /**
   * The peer's probe may be stuck behind the input that we are reading, or may come when the program
   * is busy with that input. So a receipt shows it our progress.
   */
  onInput(lane: Lane, unfinished: boolean): void {
    const { peer } = this;
    const { framesReceived, activity } = lane;
    const onlyReceipts = framesReceived === this.framesAtInput;
    this.framesAtInput = framesReceived;
    if (onlyReceipts && !unfinished && activity - this.activityAtInput < RECEIPT_BYTES) return;
    this.activityAtInput = activity;
    if (!peer.isUcxjs || peer.ended) return;
    const now = peer.host.scheduler.now();
    if (now - this.timeOfReceipt < RECEIPT_MS) return;
    this.timeOfReceipt = now;
    this.send(lane);
  }

  /** A receipt calls for none in return. */
  noteHeard(lane: Lane): void {
    this.framesAtInput++;
    this.waive(lane);
  }

  /** The frame being handled is a request or its answer. The peer's promise speaks for it, so no write has to. */
  waive({ framesHandled }: Lane): void {
    if (this.framesCovered === framesHandled - 1) this.framesCovered = framesHandled;
  }

  /** A write to a ucxjs peer carries a receipt, and a write to a native peer carries a probe. */
  beforeWrite(lane: Lane): void {
    const { peer } = this;
    if (lane !== peer.lane || lane.framesSent === this.framesAtWrite) return;
    if (!peer.isUcxjs) peer.ledger.probeSends(lane);
    else if (lane.framesHandled > this.framesCovered) this.write(lane);
    this.framesAtWrite = lane.framesSent;
    if (this.confirmationDue || peer.ledger.isConfirmed || peer.ended) return;
    this.confirmationDue = true;
    this.confirmSoon();
  }

  /** Adds a receipt to the lane's batch, for a ucxjs peer that has sent anything. */
  add(lane: Lane): void {
    if (this.peer.isUcxjs && lane.framesHandled > 0) this.write(lane);
  }

  /** Sends a receipt on its own, unless the lane is full. */
  send(lane: Lane): void {
    if (lane.blocked) return;
    this.write(lane);
    lane.commitAnswer();
  }

  /** Asks whether the sends so far have arrived. The thread of an unref'd worker stays for the answer. */
  confirm(): void {
    const { peer } = this;
    const { ledger, lane, host } = peer;
    this.confirmationDue = false;
    if (peer.ended || ledger.isConfirmed) return;
    if (!host.refs.isReferenced && ledger.hasUnconfirmedSends)
      void ledger.addFlush(0).promise(host);
    else if (lane) ledger.probeMessages(lane);
    peer.advance();
  }

  private write(lane: Lane): void {
    lane.begin(FrameId.Receipt, 8).u64((this.framesCovered = lane.framesHandled));
    this.peer.ledger.noteReceipt(lane.framesSent);
  }
}
