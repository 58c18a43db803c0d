import { malformed } from "../../base/errors.js";
import { invariant } from "../../base/invariant.js";
import { FrameId } from "../wire/frame-ids.js";
import type { Account, Recallable } from "./budget.js";
import { sendAmount, type FlowEnd, type FlowHost } from "./credit.js";
import { FLOW_KINDS, weightOf, NO_AMOUNT, type Amount, type Flow, type FlowKind } from "./flows.js";

const GROWTH = 4;
/** Credit is given again once this part of it has come or gone. */
const REVIEW_PART = 1 / 4;
/** More than comes between two reviews. Infinity would make V8 keep the field as a float. */
const NEVER = 2 ** 29;
const RESERVATION_MS = 500;

/**
 * The receiver's end of a flow: what has come and is not yet consumed, and the credit that is out.
 *
 * Credit is a promise of memory. So the window starts small, grows when it is what holds the sender
 * back, and is recalled from an idle sender when others need it. A message that is longer than the
 * window gets credit of its own, which counts in the account from that moment.
 */
export class Window implements FlowEnd, Recallable {
  protected readonly kind: FlowKind;
  private heldBytes = 0;
  private heldMessages = 0;
  private size: Amount;
  /** Credit that has been given, and not yet been seen used. */
  private creditBytes: number;
  private creditMessages: number;
  /** The part of that which is for one long message. */
  private reserved = 0;
  private timeOfReserving = 0;
  /** What may still come or go before it is time to give credit. */
  private bytesToReview = NEVER;
  private messagesToReview = NEVER;
  /** The bytes of the message that the sender waits with: 0 if it lacks messages, and -1 if it does not wait. */
  private wanted = -1;
  /** What the sender has run out of, until the reader shows that it keeps up. */
  private lacking: keyof Amount | undefined = undefined;
  /** A sender may say twice that it waits, so the window has to be used between two growths. */
  private mayGrow = true;
  /** The program waits for the next message, and may free nothing until that comes. */
  private awaited = false;
  private use: "recent" | "none" | "recalled" = "none";

  constructor(
    /** Undefined if the sender takes no credit: it is native, or has ended. */
    private host: FlowHost | undefined,
    readonly flow: Flow,
    readonly id: number,
    readonly account: Account,
    /** The most that may wait. */
    readonly limit: Amount = { bytes: Infinity, messages: Infinity },
  ) {
    const { least, prepaid } = (this.kind = FLOW_KINDS[flow]);
    this.size = least;
    this.creditBytes = prepaid ? Math.min(limit.bytes, least.bytes) : 0;
    this.creditMessages = prepaid ? Math.min(limit.messages, least.messages) : 0;
    this.scheduleReview();
  }

  get bytes(): number {
    return this.heldBytes;
  }

  get messages(): number {
    return this.heldMessages;
  }

  /** What waits, with its bookkeeping. */
  get memory(): number {
    return this.heldBytes + this.heldMessages * this.kind.messageWeight;
  }

  /** The sender has said that it waits for credit. */
  get starved(): boolean {
    return this.wanted >= 0;
  }

  /** A whole message begins to arrive from a ucxjs peer, which has to keep to its credit. */
  expect(bytes: number): void {
    if (bytes > this.creditBytes || this.creditMessages < 1)
      throw malformed("a message was sent without credit");
    this.add(bytes, 1);
  }

  /** Something has arrived and must wait. */
  add(bytes: number, messages: number): void {
    this.heldBytes += bytes;
    this.heldMessages += messages;
    this.charge(bytes + messages * this.kind.messageWeight);
    this.awaited = false;
    this.pass(bytes, messages);
  }

  /** Something that waited has been consumed. */
  remove(bytes: number, messages: number): void {
    this.heldBytes -= bytes;
    this.heldMessages -= messages;
    invariant?.(this.heldBytes >= 0 && this.heldMessages >= 0, "a window holds less than nothing");
    this.charge(-bytes - messages * this.kind.messageWeight);
    if ((this.bytesToReview -= bytes) <= 0 || (this.messagesToReview -= messages) <= 0)
      this.onUse();
  }

  /** Something has arrived, and is consumed at once. */
  pass(bytes: number, messages: number): void {
    this.creditBytes -= bytes;
    this.creditMessages -= messages;
    if ((this.bytesToReview -= bytes) <= 0 || (this.messagesToReview -= messages) <= 0)
      this.onUse();
  }

  /** Gives the first credit beyond what the sender starts with. */
  welcome(): void {
    if (this.host && this.account.budget.plentiful) this.resize(this.kind.welcome);
    this.review();
  }

  /** The program waits for the next message. */
  demand(): void {
    this.awaited = true;
    if (this.starved || this.creditMessages === 0) this.review();
  }

  /** `wantedBytes` is 0 if it is messages that the sender lacks. */
  onStarved(wantedBytes: number): void {
    this.wanted = Math.max(this.kind.buffers ? this.wanted : 0, wantedBytes);
    if (this.mayGrow) this.lacking = wantedBytes > 0 ? "bytes" : "messages";
    this.use = "recent";
    this.review();
  }

  onReturned(bytes: number, messages: number): void {
    this.creditBytes -= bytes;
    this.creditMessages -= messages;
    this.use = "none";
    this.resize(this.kind.least);
    this.reserve(0);
    this.scheduleReview();
  }

  recallIfIdle(): void {
    const { use, host } = this;
    this.use = use === "recent" ? "none" : "recalled";
    if (use === "none" && host) sendAmount(host, FrameId.Recall, this, 0, 0);
  }

  /** No more will come, so it gives no more credit. */
  close(): void {
    this.host = this.lacking = undefined;
    this.wanted = -1;
    this.resize(this.kind.least);
    this.reserve(0);
    this.account.stopWaiting(this.review);
    this.account.stopWaiting(this.recallReserved);
  }

  /** Counts memory in the account, or with a negative amount no longer. */
  protected charge(bytes: number): void {
    this.account.addInUse(bytes);
  }

  /** The most credit that there is room for, given that the window is `size` and a message of `wanted` bytes is let in. */
  protected room(size: Amount, wanted: number): Amount {
    const { heldBytes, heldMessages } = this;
    // Credit for a few messages at a time would cost a frame for each.
    if (heldBytes * 2 > size.bytes || heldMessages * 2 > size.messages) return NO_AMOUNT;
    return { bytes: wanted + size.bytes - heldBytes, messages: size.messages - heldMessages };
  }

  /** Brings the sender's credit up to what there is room for. */
  private readonly review = (): void => {
    const { host, account, kind, awaited } = this;
    if (host === undefined) return;
    const keepsUp = kind.buffers || this.heldMessages === 0;
    if (keepsUp) this.grow();
    const size = account.budget.crowded ? kind.least : this.size;
    if (this.creditBytes < this.reserved) this.reserve(0);
    const isLong = this.wanted > Math.max(size.bytes, this.creditBytes);
    const mayCome = isLong
      ? keepsUp && account.admits(this.wanted - this.reserved, awaited)
      : awaited || !account.isFull;
    // What is wanted comes on top, or short messages could keep a long one from ever being covered.
    if (mayCome) this.grant(host, this.room(size, Math.max(0, this.wanted)), isLong);
    else if (!account.isFull) this.grant(host, this.room(size, 0), false);
    if (this.starved && keepsUp) account.whenRoom(this.review);
    this.scheduleReview();
  };

  private grant(host: FlowHost, room: Amount, isLong: boolean): void {
    const bytes = Math.max(0, room.bytes - this.creditBytes);
    const messages = Math.max(0, room.messages - this.creditMessages);
    const counted = this.kind.countsMessages ? messages : 0;
    if (bytes > 0 || counted > 0) {
      this.creditBytes += bytes;
      this.creditMessages += messages;
      if (isLong) this.reserve(Math.min(this.wanted, this.creditBytes));
      // A sender that still lacks something asks again.
      this.wanted = -1;
      sendAmount(host, FrameId.Credit, this, bytes, counted);
    }
    if (!this.starved) this.account.stopWaiting(this.review);
  }

  private onUse(): void {
    this.mayGrow = true;
    this.use = "recent";
    // The account wakes a buffering flow at the end of the turn, for one frame of credit.
    if (this.host === undefined || (this.starved && this.kind.buffers)) this.scheduleReview();
    else this.review();
  }

  private scheduleReview(): void {
    const { host, kind } = this;
    const everyMessage = !kind.buffers && (this.starved || this.lacking !== undefined);
    const part = everyMessage ? 0 : REVIEW_PART;
    this.bytesToReview = host ? Math.ceil(this.creditBytes * part) : NEVER;
    this.messagesToReview = host ? Math.ceil(this.creditMessages * part) : NEVER;
  }

  private grow(): void {
    const { size, lacking } = this;
    if (lacking === undefined) return;
    this.lacking = undefined;
    this.mayGrow = false;
    this.resize({ ...size, [lacking]: Math.min(size[lacking] * GROWTH, this.kind.most[lacking]) });
  }

  private resize(size: Amount): void {
    if (this.account.budget.promise(this, weightOf(size) - weightOf(this.kind.least)))
      this.size = size;
  }

  private reserve(bytes: number): void {
    const { account, reserved } = this;
    if (bytes === reserved) return;
    this.reserved = bytes;
    account.addInUse(bytes - reserved);
    this.timeOfReserving = account.budget.scheduler.now();
    if (bytes > 0) account.whenRoom(this.recallReserved);
    else account.stopWaiting(this.recallReserved);
  }

  /** The message for which memory is reserved may have been aborted meanwhile. */
  private readonly recallReserved = (): void => {
    const { account, host } = this;
    if (!host || this.reserved === 0) return;
    if (account.budget.scheduler.now() - this.timeOfReserving < RESERVATION_MS)
      account.whenRoom(this.recallReserved);
    else sendAmount(host, FrameId.Recall, this, 0, 0);
  };
}
