import { UcxError } from "../../base/errors.js";
import { invariant } from "../../base/invariant.js";
import type { Cancel, Scheduler, TurnTask } from "../../base/scheduler.js";
import type { Lane } from "../../transports/lane.js";
import { FrameId } from "../wire/frame-ids.js";
import { Channel, CHANNELS, type MeteredChannel } from "./channels.js";
import type { Limits } from "./settings.js";

/** Credit is returned in lumps of this share of the window, or of these amounts if they are less. */
const CREDIT_SHARE = 1 / 4;
const CREDIT_BYTES = 64 * 1024 * 1024;
const CREDIT_MESSAGES = 1024 * 1024;
/** A native peer that must be read on may go this far past a limit, beyond what one read brings. */
const HARD_LIMIT_FACTOR = 2;
const READ_SLACK_BYTES = 2 * 1024 * 1024;
const READ_SLACK_MESSAGES = 64 * 1024;
/** Roughly the memory that a waiting message takes beside its bytes. */
const MESSAGE_WEIGHT = 512;
const STALL_CHECK_MS = 250;
const STALL_CHECKS_BEFORE_WARNING = 4;

/** What the departed peers of one worker have left for the program. */
export class Leftovers {
  private readonly bytes: [number, number, number] = [0, 0, 0];
  private readonly messages: [number, number, number] = [0, 0, 0];
  #memory = 0;

  /** Roughly the bytes that it all takes. */
  get memory(): number {
    return this.#memory;
  }

  of(channel: MeteredChannel): { readonly bytes: number; readonly messages: number } {
    return { bytes: this.bytes[channel], messages: this.messages[channel] };
  }

  add(channel: MeteredChannel, bytes: number, messages: number): void {
    this.bytes[channel] += bytes;
    this.messages[channel] += messages;
    this.#memory += bytes + messages * MESSAGE_WEIGHT;
  }
}

/** The peer, as its inflow needs it. */
export interface InflowHost {
  readonly name: string;
  /** The lane for an answer, unless the peer can take none. */
  answerLane(): Lane | undefined;
  /** Has the peer call `pauseUnless` again. */
  advance(): void;
  pauseLanes(paused: boolean): void;
  /** Writes to each lane. A paused socket reports no reset, but a write to it does. */
  testLanes(): void;
  /** Whether the program waits for something that would come on this channel, or on any. */
  isAwaited(channel: MeteredChannel | undefined): boolean;
  warn(warning: UcxError): void;
}

/** What one peer has sent on one channel that the program has not yet consumed. */
export class Backlog {
  readonly maxBytes: number;
  readonly maxMessages: number;
  private readonly lumpBytes: number;
  private readonly lumpMessages: number;
  private heldBytes = 0;
  private heldMessages = 0;
  private freedBytes = 0;
  private freedMessages = 0;
  private fetched = 0;
  private senderWaits = false;

  constructor(
    private readonly inflow: Inflow,
    readonly channel: MeteredChannel,
    limits: Limits,
    private readonly usesCredit: boolean,
  ) {
    this.maxBytes = limits[CHANNELS[channel].limit];
    this.maxMessages = limits.maxUnexpectedMessages;
    this.lumpBytes = Math.ceil(Math.min(this.maxBytes * CREDIT_SHARE, CREDIT_BYTES));
    this.lumpMessages = Math.ceil(Math.min(this.maxMessages * CREDIT_SHARE, CREDIT_MESSAGES));
  }

  get bytes(): number {
    return this.heldBytes;
  }

  get messages(): number {
    return this.heldMessages;
  }

  /** The memory of messages that we have asked for, and so cost no credit, and that still wait. */
  get fetchedBytes(): number {
    return this.fetched;
  }

  /** The sender has said that it waits for credit. */
  get starved(): boolean {
    return this.senderWaits;
  }

  get full(): boolean {
    return this.heldBytes >= this.maxBytes || this.heldMessages >= this.maxMessages;
  }

  get overrun(): boolean {
    return (
      this.heldBytes > this.maxBytes * HARD_LIMIT_FACTOR + READ_SLACK_BYTES ||
      this.heldMessages > this.maxMessages * HARD_LIMIT_FACTOR + READ_SLACK_MESSAGES
    );
  }

  get limitName(): string {
    const byCount = this.heldMessages >= this.maxMessages;
    return `limits.${byCount ? "maxUnexpectedMessages" : CHANNELS[this.channel].limit}`;
  }

  /** Something has arrived and must wait. Throws if the peer has gone far past the limit. */
  add(bytes: number, messages: number): void {
    invariant?.(this.heldBytes >= 0 && this.heldMessages >= 0, "a backlog is below zero");
    this.heldBytes += bytes;
    this.heldMessages += messages;
    this.inflow.onAdded(this, bytes, messages);
  }

  /** Something that waited has been consumed. */
  remove(bytes: number, messages: number): void {
    this.heldBytes -= bytes;
    this.heldMessages -= messages;
    if (this.inflow.watchesRemovals) this.inflow.onRemoved(this, bytes, messages);
    this.pass(bytes, messages);
  }

  /** Something was consumed as it arrived. */
  pass(bytes: number, messages: number): void {
    if (!this.usesCredit) return;
    this.freedBytes += bytes;
    this.freedMessages += messages;
    if (this.freedBytes >= this.lumpBytes || this.freedMessages >= this.lumpMessages)
      this.returnCredit();
    else if (this.senderWaits) this.inflow.returnCreditSoon();
  }

  /** Counts so many messages of this length as fetched, or with a negative count as taken. */
  countFetched(length: number, count: 1 | -1): void {
    this.fetched += count * (length + MESSAGE_WEIGHT);
    invariant?.(this.fetched >= 0, "less than nothing is fetched");
  }

  onStarved(): void {
    this.senderWaits = true;
    this.returnCredit();
    this.inflow.watchForStall();
  }

  returnCredit(): void {
    if (this.freedBytes === 0 && this.freedMessages === 0) return;
    const lane = this.inflow.host.answerLane();
    lane?.begin(FrameId.Credit, 17).u8(this.channel).u64(this.freedBytes).u64(this.freedMessages);
    lane?.commitAnswer();
    this.freedBytes = this.freedMessages = 0;
    this.senderWaits = false;
  }
}

/**
 * Keeps a peer within its limits. A ucxjs peer stops by itself when its credit is spent. A native
 * one can only be paused, which also stops its answers, so it is read on while it owes us any.
 */
export class Inflow implements TurnTask {
  readonly backlogs: readonly [Backlog, Backlog, Backlog];
  /** "unbounded" once the peer has left: what it has sent is read whatever the limits. */
  private phase: "bounded" | "unbounded" | "ended" = "bounded";
  private atLimit = false;
  private watching = false;
  #paused = false;
  private creditDue = false;
  private stalledChecks = 0;
  private cancelStallCheck: Cancel | undefined = undefined;

  constructor(
    readonly host: InflowHost,
    private readonly scheduler: Scheduler,
    private readonly leftovers: Leftovers,
    limits: Limits,
    private readonly usesCredit: boolean,
  ) {
    this.backlogs = [
      new Backlog(this, Channel.Tag, limits, usesCredit),
      new Backlog(this, Channel.Am, limits, usesCredit),
      new Backlog(this, Channel.Stream, limits, usesCredit),
    ];
  }

  get paused(): boolean {
    return this.#paused;
  }

  /** Mostly false, which keeps the way of a message short. */
  get watchesRemovals(): boolean {
    return this.watching;
  }

  onAdded(backlog: Backlog, bytes: number, messages: number): void {
    if (this.phase === "ended") this.leftovers.add(backlog.channel, bytes, messages);
    else if (backlog.full && this.phase === "bounded") this.onFull(backlog);
  }

  onRemoved(backlog: Backlog, bytes: number, messages: number): void {
    this.stalledChecks = 0;
    if (this.phase === "ended") this.leftovers.add(backlog.channel, -bytes, -messages);
    else if (this.atLimit) this.setAtLimit(this.backlogs.some(({ full }) => full));
    else this.watching = false;
  }

  /** Pauses a native peer that is at a limit, unless we wait for an answer from it. */
  pauseUnless(awaitsAnswer: boolean): void {
    const paused = this.atLimit && !awaitsAnswer;
    if (paused === this.#paused) return;
    this.#paused = paused;
    this.host.pauseLanes(paused);
    if (paused) this.watchForStall();
  }

  /** The peer has left. */
  readToTheEnd(): void {
    this.phase = "unbounded";
    this.setAtLimit(false);
  }

  end(): void {
    this.phase = "ended";
    this.atLimit = false;
    this.watching = true;
    this.cancelStallCheck?.();
    for (const { channel, bytes, messages } of this.backlogs)
      this.leftovers.add(channel, bytes, messages);
  }

  returnCreditSoon(): void {
    if (this.creditDue) return;
    this.creditDue = true;
    this.scheduler.atTurnEnd(this);
  }

  endTurn(): void {
    this.creditDue = false;
    for (const backlog of this.backlogs) if (backlog.starved) backlog.returnCredit();
  }

  watchForStall(): void {
    if (this.phase === "ended") return;
    this.cancelStallCheck ??= this.scheduler.after(STALL_CHECK_MS, () => {
      this.cancelStallCheck = undefined;
      this.checkStall();
    });
  }

  private onFull(backlog: Backlog): void {
    if (backlog.overrun) {
      const cause = this.usesCredit
        ? "ignored its credit"
        : "could not be paused, as we were waiting for an answer from it";
      throw new UcxError(
        "UCS_ERR_EXCEEDS_LIMIT",
        `the peer is far past ${backlog.limitName}, and ${cause}`,
      );
    }
    this.setAtLimit(!this.usesCredit);
  }

  private setAtLimit(atLimit: boolean): void {
    if (atLimit === this.atLimit) return;
    this.atLimit = atLimit;
    this.watching = true;
    this.host.advance();
  }

  private checkStall(): void {
    const { host, paused } = this;
    const tags = this.backlogs[Channel.Tag];
    const cause = paused ? this.backlogs.find(({ full }) => full) : tags.starved && tags;
    if (!cause) return;
    this.watchForStall();
    if (paused) host.testLanes();
    if (!host.isAwaited(paused ? undefined : cause.channel)) return;
    this.watching = true;
    if (++this.stalledChecks !== STALL_CHECKS_BEFORE_WARNING) return;
    const message =
      `${host.name}: the peer is held back by ${cause.limitName}, so a posted receive cannot ` +
      "get what it sends later; consume the waiting messages, or raise the limit";
    host.warn(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message));
  }
}
