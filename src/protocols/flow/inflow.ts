import { UcxError } from "../../base/errors.js";
import { Backlog, SLACK_BYTES, type BacklogOwner } from "./backlog.js";
import { Account, type MemoryBudget } from "./budget.js";
import type { FlowHost } from "./credit.js";
import { Flow, type Amount, type MeteredChannel, type ReceiveLimits } from "./flows.js";
import type { Leftovers, ReportLeftover } from "./leftovers.js";

/** What a departed peer itself takes, while a message in a queue keeps it alive. */
const PEER_WEIGHT = 8 * 1024;
/** A peer that must be read on may go this far past a limit, beyond what one read brings. */
const HARD_LIMIT_FACTOR = 2;
const READ_SLACK: Amount = { bytes: 2 * 1024 * 1024, messages: 64 * 1024 };
/** One that has left may have filled the sockets' buffers, which are read to their end. */
const LEAVING_SLACK: Amount = { bytes: 64 * 1024 * 1024, messages: 4 * 1024 * 1024 };
/** How long a limit may hold something up, with nothing consumed, before that is worth a warning. */
export const PATIENCE_MS = 1000;

/** Something of the program's that a limit keeps from getting what the peer sends later. */
export interface Stranded {
  readonly victim: string;
  readonly patienceMs: number;
}

export function stranded(victim: string, patienceMs = PATIENCE_MS): Stranded {
  return { victim, patienceMs };
}

/** The peer, as its inflow needs it. */
export interface InflowHost extends FlowHost {
  readonly name: string;
  /** Has the peer call `pauseUnless` again. */
  advance(): void;
  pauseLanes(paused: boolean): void;
  /** Writes to each lane. A paused socket reports no reset, but a write to it does. */
  testLanes(): void;
  /** What a limit strands on this channel, or on any. */
  stranded(channel: MeteredChannel | undefined): Stranded | undefined;
  warn(warning: UcxError): void;
}

/**
 * Keeps a peer's backlogs within their limits. A ucxjs peer stops by itself when its credit is spent. A
 * native one can only be paused, which also stops its answers, so it is read on while it owes us any.
 */
export class Inflow implements BacklogOwner {
  readonly backlogs: readonly [Backlog, Backlog, Backlog];
  /** "leaving" once the peer has hung up: what it has sent is read without a pause. */
  private phase: "present" | "leaving" | "ended" = "present";
  private atLimit = false;
  #paused = false;
  /** By channel, once the peer has ended and has left something there. */
  private reporters: ReportLeftover[] | undefined = undefined;

  constructor(
    private readonly host: InflowHost,
    private readonly budget: MemoryBudget,
    private readonly leftovers: Leftovers,
    limits: ReceiveLimits,
    private readonly usesCredit: boolean,
  ) {
    const backlogOf = (channel: MeteredChannel): Backlog => {
      const account = new Account(budget, (ms, warned) =>
        this.onStall(this.backlogs[channel], ms, warned),
      );
      return new Backlog(this, usesCredit ? host : undefined, channel, account, limits);
    };
    this.backlogs = [backlogOf(Flow.Tag), backlogOf(Flow.Am), backlogOf(Flow.Stream)];
  }

  get paused(): boolean {
    return this.#paused;
  }

  /** Whether `pauseUnless` has nothing to do. */
  get isAtRest(): boolean {
    return !this.atLimit && !this.#paused;
  }

  get watchesRemovals(): boolean {
    return this.phase === "ended";
  }

  /** What the peer has left in the worker's queues, once it has ended. */
  get leftoverBytes(): number {
    return this.backlogs[Flow.Tag].queuedMemory + this.backlogs[Flow.Am].queuedMemory;
  }

  onAdded(backlog: Backlog): void {
    if (this.phase === "ended") this.onRemoved();
    else if (this.isOverrun(backlog)) throw this.overrunError(backlog);
    else if (!this.atLimit && this.needsPause(backlog)) this.reviewPause();
  }

  /**
   * A departed peer's stream can be read only through its endpoint. Unless a queued message leads
   * there, it is the program that keeps it or lets it go, and so it counts against nobody.
   */
  onRemoved(): void {
    const { backlogs } = this;
    const hasLeftovers = this.leftoverBytes > 0;
    if (!this.reporters && backlogs.every(({ memory }) => memory === 0)) return;
    const [tags, ams, stream] = backlogs;
    const counted = [tags.queuedMemory + PEER_WEIGHT, ams.queuedMemory, stream.memory];
    this.reporters ??= backlogs.map((backlog) => this.leftovers.track(backlog, backlog.channel));
    for (const backlog of backlogs)
      this.reporters[backlog.channel]?.(
        backlog,
        hasLeftovers ? (counted[backlog.channel] ?? 0) : 0,
      );
  }

  /** Pauses a peer that is at a limit, unless we wait for an answer from it. */
  pauseUnless(awaitsAnswer: boolean): void {
    const paused = this.atLimit && !awaitsAnswer;
    if (paused === this.#paused) return;
    this.#paused = paused;
    this.host.pauseLanes(paused);
  }

  /** The peer has left. */
  readToTheEnd(): void {
    this.phase = "leaving";
    this.reviewPause();
  }

  end(): void {
    this.phase = "ended";
    this.atLimit = false;
    for (const backlog of this.backlogs) {
      backlog.close();
      backlog.account.close(backlog.memory);
    }
    this.onRemoved();
  }

  /** Whether its credit does not stop the peer where it has to be stopped. */
  private needsPause({ account, isAtLimit }: Backlog): boolean {
    if (this.usesCredit) return this.budget.overrun && account.isOverShare;
    return isAtLimit || account.isOverShare;
  }

  /** Whether a peer that we read on, or that ignores its credit, has gone too far. */
  private isOverrun({ limit, bytes, messages, memory }: Backlog): boolean {
    const { budget } = this;
    const slack = this.phase === "leaving" ? LEAVING_SLACK : READ_SLACK;
    const mostBytes = limit.bytes * HARD_LIMIT_FACTOR + slack.bytes;
    return (
      bytes > mostBytes ||
      memory > mostBytes + SLACK_BYTES ||
      messages > limit.messages * HARD_LIMIT_FACTOR + slack.messages ||
      (!this.usesCredit && budget.overrun && budget.isOverShare(memory - READ_SLACK.bytes))
    );
  }

  private readonly reviewPause = (): void => {
    const present = this.phase === "present";
    const causes = this.backlogs.filter((backlog) => present && this.needsPause(backlog));
    for (const { account } of causes) account.whenRoom(this.reviewPause);
    if (this.atLimit === causes.length > 0) return;
    this.atLimit = !this.atLimit;
    this.host.advance();
  };

  private overrunError(backlog: Backlog): UcxError {
    const cause =
      this.phase === "leaving"
        ? "had sent more before it left"
        : this.usesCredit && !this.needsPause(backlog)
          ? "ignored its credit"
          : "could not be paused, as we were waiting for an answer from it";
    const message = `the peer is far past ${backlog.describeLimit()}, and ${cause}`;
    return new UcxError("UCS_ERR_EXCEEDS_LIMIT", message);
  }

  private onStall(backlog: Backlog, stalledMs: number, warned: boolean): boolean {
    const { host, paused } = this;
    if (paused) host.testLanes();
    if (warned || !(paused || backlog.starved)) return false;
    const found = host.stranded(paused ? undefined : backlog.channel);
    if (!found || stalledMs < found.patienceMs) return false;
    const message =
      `${host.name}: the peer is held back by ${backlog.describeLimit()}, so ${found.victim} cannot ` +
      "get what it sends later; consume the waiting messages, or raise the limit";
    host.warn(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message));
    return true;
  }
}
