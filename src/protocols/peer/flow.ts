import { malformed, UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Cancel, TurnTask } from "../../base/scheduler.js";
import type { FrameHandlers } from "../dispatch.js";
import { FrameId } from "../frame-ids.js";
import type { Limits } from "../settings.js";
import type { Peer } from "./peer.js";

/** The kinds of send. Each keeps its own order, and the first three have their own credit. */
export const Channel = { Tag: 0, Am: 1, Stream: 2, Rma: 3, Flush: 4 } as const;
export type Channel = (typeof Channel)[keyof typeof Channel];
export type MeteredChannel = typeof Channel.Tag | typeof Channel.Am | typeof Channel.Stream;
export const METERED_CHANNELS = [Channel.Tag, Channel.Am, Channel.Stream] as const;

/** The limits that a receiver tells its sender. */
export type ReceiveLimits = Pick<
  Limits,
  "maxMessageBytes" | "maxUnexpectedMessages" | (typeof BYTE_LIMITS)[number]
>;

const BYTE_LIMITS = ["maxUnexpectedBytes", "maxAmBacklogBytes", "maxStreamBacklogBytes"] as const;

/** What we may still send on one channel. A native peer sets no bound. */
export class Allowance {
  /** The peer's whole window: no eager message may be longer. */
  windowBytes = Infinity;
  /** The peer has been told that we are waiting. */
  starved = false;
  bytes = Infinity;
  private messages = Infinity;

  open(bytes: number, messages: number): void {
    this.windowBytes = this.bytes = bytes;
    this.messages = messages;
  }

  covers(bytes: number, messages: number): boolean {
    // An active message's header can exceed a tiny window, and then goes once all else is consumed.
    return (bytes <= this.bytes || this.bytes >= this.windowBytes) && messages <= this.messages;
  }

  take(bytes: number, messages: number): void {
    this.bytes -= bytes;
    this.messages -= messages;
  }

  grant(bytes: number, messages: number): void {
    this.take(-bytes, -messages);
    this.starved = false;
  }
}

export function openAllowances(peer: Peer, limits: ReceiveLimits): void {
  peer.outbox.maxMessageBytes = limits.maxMessageBytes;
  for (const channel of METERED_CHANNELS) {
    peer.outbox.allowances[channel].open(
      limits[BYTE_LIMITS[channel]],
      limits.maxUnexpectedMessages,
    );
  }
}

/** Credit is returned in lumps of this share of the window, or of these amounts if they are less. */
const CREDIT_SHARE = 1 / 4;
const CREDIT_BYTES = 64 * 1024 * 1024;
const CREDIT_MESSAGES = 1024 * 1024;
/** A native peer that must be read on may go this far past a limit, beyond what one read brings. */
const HARD_LIMIT_FACTOR = 2;
const READ_SLACK_BYTES = 2 * 1024 * 1024;
const READ_SLACK_MESSAGES = 64 * 1024;

/** What one peer has sent on one channel that the user has not yet consumed. */
export class Backlog {
  bytes = 0;
  messages = 0;
  /** The sender has said that it waits for credit. */
  starved = false;
  readonly maxBytes: number;
  private readonly maxMessages: number;
  private readonly lumpBytes: number;
  private readonly lumpMessages: number;
  private freedBytes = 0;
  private freedMessages = 0;

  constructor(
    private readonly peer: Peer,
    private readonly channel: MeteredChannel,
  ) {
    const { limits } = peer.context.settings;
    this.maxBytes = limits[BYTE_LIMITS[channel]];
    this.maxMessages = limits.maxUnexpectedMessages;
    this.lumpBytes = Math.min(this.maxBytes * CREDIT_SHARE, CREDIT_BYTES);
    this.lumpMessages = Math.min(this.maxMessages * CREDIT_SHARE, CREDIT_MESSAGES);
  }

  get full(): boolean {
    return this.bytes >= this.maxBytes || this.messages >= this.maxMessages;
  }

  get limitName(): string {
    return `limits.${this.messages >= this.maxMessages ? "maxUnexpectedMessages" : BYTE_LIMITS[this.channel]}`;
  }

  get overrun(): boolean {
    return (
      this.bytes > this.maxBytes * HARD_LIMIT_FACTOR + READ_SLACK_BYTES ||
      this.messages > this.maxMessages * HARD_LIMIT_FACTOR + READ_SLACK_MESSAGES
    );
  }

  /** Something has arrived and must wait. */
  hold(bytes: number, messages: number): void {
    this.bytes += bytes;
    this.messages += messages;
    this.peer.context.backlogBytes[this.channel] += bytes;
    if (this.peer.ended) this.peer.context.departedBytes += weigh(bytes, messages);
    else if (this.full) this.peer.inflow.onFull(this);
  }

  /** Something that waited has been consumed. */
  release(bytes: number, messages: number): void {
    this.bytes -= bytes;
    this.messages -= messages;
    this.peer.context.backlogBytes[this.channel] -= bytes;
    if (this.peer.ended) this.peer.context.departedBytes -= weigh(bytes, messages);
    else this.peer.inflow.onRelease();
    this.pass(bytes, messages);
  }

  /** Something was consumed as it arrived. */
  pass(bytes: number, messages: number): void {
    if (!this.peer.extended) return;
    this.freedBytes += bytes;
    this.freedMessages += messages;
    if (this.freedBytes >= this.lumpBytes || this.freedMessages >= this.lumpMessages)
      this.returnCredit();
    else if (this.starved) this.peer.inflow.returnCreditSoon();
  }

  returnCredit(): void {
    if (this.freedBytes === 0 && this.freedMessages === 0) return;
    const lane = this.peer.outbox.answerLane();
    lane?.begin(FrameId.Credit, 17).u8(this.channel).u64(this.freedBytes).u64(this.freedMessages);
    lane?.commitAnswer();
    this.freedBytes = this.freedMessages = 0;
    this.starved = false;
  }
}

/** Roughly the memory that waiting messages take. */
function weigh(bytes: number, messages: number): number {
  return bytes + messages * 512;
}

const STALL_CHECK_MS = 250;
const STALL_CHECKS_BEFORE_WARNING = 4;

/**
 * Keeps a peer within its limits. A ucxjs peer stops by itself when its credit is spent. A native
 * one can only be paused, which also stops its answers, so it is read on while it owes us any.
 */
export class Inflow implements TurnTask {
  readonly backlogs: readonly [Backlog, Backlog, Backlog];
  paused = false;
  /** The peer is leaving: what it has sent is bounded, and is read whatever the limits. */
  private draining = false;
  private throttled = false;
  private creditDue = false;
  private stalledChecks = 0;
  private cancelStallCheck: Cancel | undefined = undefined;

  constructor(private readonly peer: Peer) {
    this.backlogs = [
      new Backlog(peer, Channel.Tag),
      new Backlog(peer, Channel.Am),
      new Backlog(peer, Channel.Stream),
    ];
  }

  onFull(backlog: Backlog): void {
    if (backlog.overrun && !this.draining) {
      const cause = this.peer.extended
        ? "ignored its credit"
        : "could not be paused, as we were waiting for an answer from it";
      throw new UcxError(
        "UCS_ERR_EXCEEDS_LIMIT",
        `the peer is far past ${backlog.limitName}, and ${cause}`,
      );
    }
    this.throttled = !this.peer.extended;
    this.reconsider();
  }

  onRelease(): void {
    this.stalledChecks = 0;
    this.reconsider();
  }

  onStarved(backlog: Backlog): void {
    backlog.starved = true;
    backlog.returnCredit();
    this.watchForStall();
  }

  /** Pauses or resumes a native peer, after a change in its backlog or in what it owes us. */
  reconsider(): void {
    if (!this.throttled) return;
    const { peer } = this;
    this.throttled = this.backlogs.some((backlog) => backlog.full);
    const pause = this.throttled && !this.draining && peer.owed === 0 && !peer.flusher.waiting;
    if (pause === this.paused) return;
    this.paused = pause;
    for (const lane of peer.lanes) lane.setPaused(pause);
    if (pause) this.watchForStall();
  }

  drain(): void {
    this.draining = true;
    this.reconsider();
  }

  returnCreditSoon(): void {
    if (this.creditDue) return;
    this.creditDue = true;
    this.peer.context.scheduler.atTurnEnd(this);
  }

  endTurn(): void {
    this.creditDue = false;
    for (const backlog of this.backlogs) if (backlog.starved) backlog.returnCredit();
  }

  end(): void {
    this.throttled = false;
    this.cancelStallCheck?.();
    for (const { bytes, messages } of this.backlogs)
      this.peer.context.departedBytes += weigh(bytes, messages);
  }

  private watchForStall(): void {
    this.cancelStallCheck ??= this.peer.context.scheduler.after(STALL_CHECK_MS, () => {
      this.cancelStallCheck = undefined;
      this.checkStall();
    });
  }

  private checkStall(): void {
    const { peer } = this;
    const tags = this.backlogs[Channel.Tag];
    const cause = this.paused
      ? this.backlogs.find((backlog) => backlog.full)
      : tags.starved && tags;
    if (!cause) return;
    this.watchForStall();
    // A paused socket reports no reset; a write to it does.
    if (this.paused) for (const lane of peer.lanes) peer.liveness.sendKeepalive(lane);
    const stranded = peer.context.tags.awaits(peer) || (this.paused && peer.stream.reading);
    if (!stranded || ++this.stalledChecks !== STALL_CHECKS_BEFORE_WARNING) return;
    const message =
      `${peer.name}: the peer is held back by ${cause.limitName}, so a posted receive cannot ` +
      "get what it sends later; consume the waiting messages, or raise the limit";
    peer.context.surroundings.onWarning(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message));
  }
}

export function sendStarved(peer: Peer, channel: MeteredChannel): void {
  peer.lane?.begin(FrameId.Starved, 1).u8(channel);
  peer.lane?.commit();
}

function readChannel(frame: Reader): MeteredChannel {
  const channel = METERED_CHANNELS[frame.u8()];
  if (channel === undefined) throw malformed("credit for an unknown channel");
  return channel;
}

export const flowFrames: FrameHandlers = {
  [FrameId.Credit](source, frame) {
    source.outbox.allowances[readChannel(frame)].grant(frame.size(), frame.size());
    source.outbox.pump();
  },
  [FrameId.Starved](source, frame) {
    source.inflow.onStarved(source.inflow.backlogs[readChannel(frame)]);
  },
};
