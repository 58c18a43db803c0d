import { UcxError } from "../../base/errors.js";
import type { Refs } from "../../base/refs.js";
import type { Cancel, Scheduler, TurnTask } from "../../base/scheduler.js";
import type { Lane } from "../../transports/lane.js";
import { Backlog, type BacklogOwner } from "./backlog.js";
import { Channel, type MeteredChannel } from "./channels.js";
import type { Limits } from "./settings.js";
import type { WorkerMemory } from "./worker-memory.js";

/** What a departed peer itself takes, while a message in a queue keeps it alive. */
const PEER_WEIGHT = 8 * 1024;
const STALL_CHECK_MS = 250;

/** Something of the program's that a limit keeps from getting what the peer sends later. */
export interface Stranded {
  readonly victim: string;
  /** How long nothing may be consumed before that is worth a warning. */
  readonly patienceMs: number;
}

export function stranded(victim: string, patienceMs = 1000): Stranded {
  return { victim, patienceMs };
}

/** The peer, as its inflow needs it. */
export interface InflowHost {
  readonly name: string;
  readonly refs: Refs;
  /** The lane for an answer, unless the peer can take none. */
  answerLane(): Lane | undefined;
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
 * Keeps a peer within its limits. A ucxjs peer stops by itself when its credit is spent. Any other
 * can only be paused, which also stops its answers, so it is read on while it owes us any.
 */
export class Inflow implements BacklogOwner, TurnTask {
  readonly backlogs: readonly [Backlog, Backlog, Backlog];
  /** "leaving" once the peer has hung up: what it has sent is read without a pause. */
  private phase: "present" | "leaving" | "ended" = "present";
  private atLimit = false;
  private watching = false;
  #paused = false;
  private creditDue = false;
  private stalledChecks = 0;
  private cancelStallCheck: Cancel | undefined = undefined;

  constructor(
    private readonly host: InflowHost,
    private readonly scheduler: Scheduler,
    private readonly worker: WorkerMemory,
    limits: Limits,
    private readonly usesCredit: boolean,
  ) {
    this.backlogs = [
      new Backlog(this, Channel.Tag, limits, worker, usesCredit),
      new Backlog(this, Channel.Am, limits, worker, usesCredit),
      new Backlog(this, Channel.Stream, limits, worker, usesCredit),
    ];
  }

  get paused(): boolean {
    return this.#paused;
  }

  get watchesRemovals(): boolean {
    return this.watching;
  }

  answerLane(): Lane | undefined {
    return this.host.answerLane();
  }

  onAdded(backlog: Backlog): void {
    if (this.phase === "ended") this.reportLeftovers();
    else if (backlog.isOverrun(this.phase === "leaving")) throw this.overrunError(backlog);
    else if (backlog.needsPause) this.setAtLimit(true);
  }

  onRemoved(): void {
    this.stalledChecks = 0;
    if (this.phase === "ended") this.reportLeftovers();
    else if (this.atLimit) this.reviewPause();
    else this.watching = false;
  }

  onStarved(channel: MeteredChannel, wantedBytes: number): void {
    this.backlogs[channel].onStarved(wantedBytes);
    if (this.backlogs[channel].starved) this.waitForRoom();
  }

  /** Pauses a peer that is at a limit, unless we wait for an answer from it. */
  pauseUnless(awaitsAnswer: boolean): void {
    const paused = this.atLimit && !awaitsAnswer;
    if (paused === this.#paused) return;
    this.#paused = paused;
    this.host.pauseLanes(paused);
    if (paused) this.waitForRoom();
  }

  /** The peer has left. */
  readToTheEnd(): void {
    this.phase = "leaving";
    this.setAtLimit(false);
  }

  end(): void {
    this.phase = "ended";
    this.atLimit = false;
    this.watching = true;
    this.cancelStallCheck?.();
    this.worker.stopWaiting(this.resume);
    for (const backlog of this.backlogs) backlog.end();
    this.reportLeftovers();
  }

  giveCreditSoon(): void {
    if (this.creditDue) return;
    this.creditDue = true;
    this.scheduler.atTurnEnd(this);
  }

  endTurn(): void {
    this.creditDue = false;
    for (const backlog of this.backlogs) if (backlog.starved) backlog.giveCredit();
  }

  /** Goes on as far as there is room now. */
  private readonly resume = (): void => {
    if (this.phase === "ended") return;
    this.endTurn();
    this.reviewPause();
  };

  private waitForRoom(): void {
    if (this.phase === "ended") return;
    if (this.worker.crowded) this.worker.whenRelieved(this.resume);
    this.cancelStallCheck ??= this.scheduler.after(
      STALL_CHECK_MS,
      () => {
        this.cancelStallCheck = undefined;
        // Its even part of the worker's memory grows when other peers leave.
        this.resume();
        this.checkStall();
      },
      this.host.refs,
    );
  }

  private reviewPause(): void {
    this.setAtLimit(this.backlogs.some(({ needsPause }) => needsPause));
  }

  private setAtLimit(wanted: boolean): void {
    const atLimit = wanted && this.phase === "present";
    if (atLimit === this.atLimit) return;
    this.atLimit = atLimit;
    this.watching = true;
    this.host.advance();
  }

  /**
   * A departed peer's stream can be read only through its endpoint. Unless a queued message leads
   * there, it is the program that keeps it or lets it go, and so it counts against nobody.
   */
  private reportLeftovers(): void {
    const [tags, ams, stream] = this.backlogs;
    const kept = tags.queuedMemory + ams.queuedMemory > 0;
    tags.reportLeftover(kept ? tags.queuedMemory + PEER_WEIGHT : 0);
    ams.reportLeftover(ams.queuedMemory);
    stream.reportLeftover(kept ? stream.memory : 0);
  }

  private overrunError({ limitName, needsPause }: Backlog): UcxError {
    const cause =
      this.phase === "leaving"
        ? "had sent more before it left"
        : this.usesCredit && !needsPause
          ? "ignored its credit"
          : "could not be paused, as we were waiting for an answer from it";
    return new UcxError("UCS_ERR_EXCEEDS_LIMIT", `the peer is far past ${limitName}, and ${cause}`);
  }

  private checkStall(): void {
    const { host, paused } = this;
    const causes = this.backlogs.filter((backlog) =>
      paused ? backlog.needsPause : backlog.starved,
    );
    if (causes.length === 0) return;
    this.waitForRoom();
    if (paused) host.testLanes();
    for (const { channel, limitName } of causes) {
      const found = host.stranded(paused ? undefined : channel);
      if (!found) continue;
      this.watching = true;
      if (++this.stalledChecks * STALL_CHECK_MS !== found.patienceMs) return;
      const message =
        `${host.name}: the peer is held back by ${limitName}, so ${found.victim} cannot ` +
        "get what it sends later; consume the waiting messages, or raise the limit";
      host.warn(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message));
      return;
    }
  }
}
