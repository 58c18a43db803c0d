import { UcxError, withContext } from "../../base/errors.js";
import { Deferred } from "../../base/operation.js";
import type { Cancel, Scheduler } from "../../base/scheduler.js";
import type { PendingOperation } from "./pending.js";

export const STATES = [
  "connecting", // There is no lane yet. Sends queue.
  "open",
  "draining", // We close: what was sent is finished and confirmed.
  "answering", // The same, after the peer's goodbye, so ours is the last word.
  "leaving", // All of ours has arrived, and we have taken leave. The peer's word is due.
  "awaiting", // The same, while the peer is still sending what it had.
  "departing", // A native peer has hung up. What it had sent is read to the end.
  "closed",
] as const;
export type State = (typeof STATES)[number];

export const EVENTS = [
  "wired", // There is a lane to send on.
  "close", // The program asks.
  "force", // The program asks, and does not wait.
  "drained", // Nothing is queued, unconfirmed or owed.
  "goodbye", // A ucxjs peer has finished, and sends no more messages.
  "hangUp", // A native peer has closed or died, which look the same.
  "parted", // The link has finished an orderly leave.
  "laneEnd", // The connection has ended.
  "fault", // Something went wrong that ends the connection.
  "traffic", // While closing: input flows, and what we wait for is behind it.
  "quiet", // While closing: nothing has been heard for a short while.
  "stalled", // While closing: nothing has advanced for `timeouts.closeMs`.
] as const;
export type Event = (typeof EVENTS)[number];

type Action =
  | "none"
  | "announce"
  | "drain"
  | "takeLeave"
  | "announceAndLeave"
  | "stopSending"
  | "extendDeadline"
  | "dropUnmatched"
  | "dropStarved"
  | Ending;

/** The actions that lead to "closed". They differ in the verdict. */
type Ending =
  /** Clean: the ledger was asked before we took leave. */
  | "finish"
  /** Clean only if the ledger says that the peer has everything. */
  | "settle"
  /** Say goodbye, and finish. */
  | "answerAndFinish"
  /** The program has given up what was under way, and needs no report of that. */
  | "abandon"
  /** As "abandon", but a close had promised more. */
  | "cutShort"
  | "timeOut"
  | "lose"
  | "fail";

type Row = Readonly<Partial<Record<Event, readonly [State, Action]>>>;

const BEFORE_CLOSE: Row = {
  close: ["draining", "drain"],
  force: ["closed", "abandon"],
  hangUp: ["departing", "stopSending"],
  parted: ["closed", "settle"],
  laneEnd: ["closed", "lose"],
  fault: ["closed", "fail"],
};

const AFTER_LEAVE: Row = {
  force: ["closed", "abandon"],
  goodbye: ["closed", "finish"],
  parted: ["closed", "finish"],
  laneEnd: ["closed", "finish"],
  fault: ["closed", "fail"],
  traffic: ["awaiting", "extendDeadline"],
  stalled: ["closed", "finish"],
};

/** An event that a row lacks changes nothing in that state. */
export const TRANSITIONS: Readonly<Record<State, Row>> = {
  connecting: { ...BEFORE_CLOSE, wired: ["open", "announce"] },
  open: { ...BEFORE_CLOSE, goodbye: ["answering", "drain"] },
  draining: {
    wired: ["draining", "announce"],
    force: ["closed", "cutShort"],
    drained: ["leaving", "takeLeave"],
    goodbye: ["answering", "none"],
    hangUp: ["departing", "stopSending"],
    parted: ["closed", "settle"],
    laneEnd: ["closed", "lose"],
    fault: ["closed", "fail"],
    traffic: ["draining", "extendDeadline"],
    quiet: ["draining", "dropUnmatched"],
    stalled: ["closed", "timeOut"],
  },
  answering: {
    force: ["closed", "cutShort"],
    drained: ["closed", "answerAndFinish"],
    laneEnd: ["closed", "settle"],
    fault: ["closed", "fail"],
    traffic: ["answering", "extendDeadline"],
    quiet: ["answering", "dropStarved"],
    stalled: ["closed", "timeOut"],
  },
  leaving: { ...AFTER_LEAVE, wired: ["leaving", "announceAndLeave"], quiet: ["closed", "finish"] },
  awaiting: AFTER_LEAVE,
  departing: {
    force: ["closed", "cutShort"],
    hangUp: ["departing", "stopSending"],
    parted: ["closed", "settle"],
    laneEnd: ["closed", "lose"],
    fault: ["closed", "fail"],
    quiet: ["closed", "settle"],
    stalled: ["closed", "settle"],
  },
  closed: {},
};

/** The peer, as its life cycle reads and drives it. */
export interface LifecycleHost {
  name(): string;
  /** Whether the peer is known to have every frame that was written for the program. */
  isConfirmed(): boolean;
  /** The same, and nothing else is queued or under way. */
  isDrained(): boolean;
  /** Goes up whenever unfinished work advances. */
  progress(): number;
  /** Goes up by about one for each byte of input. */
  activity(): number;
  /** Whether the word that we wait for is sure to follow the input that is flowing. */
  awaitsBehindInput(): boolean;
  firstPending(): PendingOperation | undefined;

  announce(): void;
  drain(): void;
  takeLeave(): void;
  stopSending(): void;
  /** Gives up incoming messages that are only announced, and for a worker's close, word of matches. */
  dropUnmatched(): void;
  /** Gives up the sends that wait for credit. */
  dropStarved(reason: UcxError): void;
  /** Settles all that is left, and calls back once handlers have had what is ready for them. */
  tearDown(end: End, done: () => void): void;
}

export interface End {
  /** What unfinished operations reject with. */
  readonly reason: UcxError;
  /** Undefined for a clean close. */
  readonly error: UcxError | undefined;
  /** The program has given up what was under way, so nothing counts as lost. */
  readonly abandoned: boolean;
  /** A close has not got to its end, and so has failed whatever was left. */
  readonly unfinished: boolean;
}

/** How long to wait for the peer's word when nothing of ours is at stake. */
export const LINGER_MS = 400;
/** Deadlines count checks and not time, so that a stall of our own event loop is not held against the peer. */
const CHECKS_PER_DEADLINE = 4;
/** More than keepalives and probes come to during any deadline. */
const TRAFFIC_BYTES = 4096;

/** The life cycle of one peer, from wireup to its end. Others raise events and read the state. */
export class Lifecycle {
  private current: State = "connecting";
  private whyRefused: UcxError | undefined = undefined;
  #error: UcxError | undefined = undefined;
  #forced = false;
  #isHurried = false;
  private readonly wired = new Deferred<undefined>();
  private readonly over = new Deferred<{ readonly error?: UcxError }>();
  /** Set if a native peer is known to have died, and not closed. */
  private death: UcxError | undefined = undefined;
  private onSendBuffered: (() => void) | undefined = undefined;
  private cancelCheck: Cancel | undefined = undefined;
  private readonly seen = { progress: 0, activity: 0, traffic: 0, silentMs: 0, stalledMs: 0 };

  constructor(
    private readonly host: LifecycleHost,
    private readonly scheduler: Scheduler,
    private readonly closeMs: number,
  ) {}

  get state(): State {
    return this.current;
  }

  /** Why new sends are refused, once they are. */
  get refusal(): UcxError | undefined {
    return this.whyRefused;
  }

  /** Why it ended, unless that was a clean close. */
  get error(): UcxError | undefined {
    return this.#error;
  }

  /** Whether the program has ended it by force. */
  get forced(): boolean {
    return this.#forced;
  }

  /** Whether the program has asked for force, even if that came after the end. */
  get isHurried(): boolean {
    return this.#isHurried;
  }

  get ready(): Promise<undefined> {
    return this.wired.promise;
  }

  get closed(): Promise<{ readonly error?: UcxError }> {
    return this.over.promise;
  }

  get isOpen(): boolean {
    return this.current === "open";
  }

  /** Whether it waits for "drained". */
  get draining(): boolean {
    return this.current === "draining" || this.current === "answering";
  }

  get hasLeft(): boolean {
    return this.current === "leaving" || this.current === "awaiting";
  }

  /** Takes the function that sends what a `duplex()` has buffered. It replaces any earlier one. */
  setSendBuffered(send: () => void): void {
    this.onSendBuffered = send;
  }

  /** A close by either side begins with this, while sends are still taken. */
  sendBuffered(): void {
    if (!this.whyRefused) this.onSendBuffered?.();
  }

  /** Resolves at the end, however that goes. `Peer.close` also says whether anything was lost. */
  close(refusal = this.closedHere()): Promise<unknown> {
    this.refuseSends(refusal);
    this.raise("close");
    return this.closed;
  }

  /** Raises "force" when there is time, as for one of many. Sends are refused from now on. */
  forceSoon(refusal: UcxError): void {
    this.whyRefused ??= refusal;
    this.scheduler.ready.soon(() => this.raise("force"));
  }

  /** `cause` goes with "fault", and with "laneEnd" and "hangUp" if the connection broke. */
  raise(event: Event, cause?: unknown): void {
    const [state, action] = TRANSITIONS[this.current][event] ?? [this.current, "none"];
    this.current = state;
    this.#isHurried ||= event === "force";
    this.act(action, cause);
  }

  closedHere(): UcxError {
    return new UcxError("UCS_ERR_CANCELED", `${this.host.name()}: the endpoint was closed`);
  }

  private act(action: Action, cause: unknown): void {
    const { host } = this;
    switch (action) {
      case "none":
        return;
      case "announce":
      case "announceAndLeave":
        this.wired.resolve(undefined);
        host.announce();
        if (action === "announceAndLeave") host.takeLeave();
        return;
      case "drain":
        if (!this.whyRefused)
          this.refuseSends(this.current === "answering" ? this.closedThere() : this.closedHere());
        this.scheduler.ready.soon(() => this.beginDrain());
        return;
      case "takeLeave":
        this.watch();
        host.takeLeave();
        return;
      case "stopSending":
        if (cause !== undefined) this.death = cause as UcxError;
        this.watch();
        host.stopSending();
        this.refuseSends(this.death ?? this.closedThere());
        return;
      case "extendDeadline":
        this.seen.stalledMs = 0;
        return;
      case "dropUnmatched":
        host.dropUnmatched();
        return;
      case "dropStarved":
        host.dropStarved(this.closedThere());
        return;
      default:
        if (action === "answerAndFinish") host.takeLeave();
        this.#forced = action === "abandon" || action === "cutShort";
        this.end(action, this.verdict(action, cause));
    }
  }

  /** The deadlines run from here, so that a wait behind other peers is not held against this one. */
  private beginDrain(): void {
    if (!this.draining) return;
    this.watch();
    this.host.drain();
  }

  private refuseSends(refusal: UcxError): void {
    if (this.whyRefused) return;
    this.sendBuffered();
    this.whyRefused ??= refusal;
  }

  /** The error that `closed` reports, if any. */
  private verdict(ending: Ending, cause: unknown): UcxError | undefined {
    const { host } = this;
    const name = host.name();
    switch (ending) {
      case "finish":
      case "answerAndFinish":
      case "abandon":
        return undefined;
      case "settle": {
        if (this.death ?? host.isConfirmed()) return this.death;
        const message = `${name}: the peer closed before it confirmed what was sent, which may not have arrived`;
        return new UcxError("UCS_ERR_CONNECTION_RESET", message);
      }
      case "cutShort":
        if (host.isDrained()) return undefined;
        return new UcxError("UCS_ERR_CANCELED", `${name}: the close was cut short`);
      case "timeOut": {
        const first = host.firstPending();
        const detail = first ? `: ${first.operation} was waiting for ${first.waitingFor}` : "";
        const message = `${name}: close made no progress for ${this.closeMs} ms (timeouts.closeMs)${detail}`;
        return new UcxError("UCS_ERR_TIMED_OUT", message);
      }
      case "lose":
        return this.death ?? connectionLost(name, cause as Error | undefined);
      case "fail":
        return withContext(name, cause);
    }
  }

  private end(ending: Ending, error: UcxError | undefined): void {
    const reason = error ?? this.whyRefused ?? this.closedHere();
    this.whyRefused = reason;
    this.#error = error;
    this.cancelCheck?.();
    this.cancelCheck = undefined;
    this.wired.reject(reason);
    const abandoned = ending === "abandon";
    const unfinished = ending === "timeOut" || ending === "cutShort";
    this.host.tearDown({ reason, error, abandoned, unfinished }, () =>
      this.over.resolve(error ? { error } : {}),
    );
  }

  private closedThere(): UcxError {
    const message = `${this.host.name()}: the peer closed the endpoint`;
    return new UcxError("UCS_ERR_CONNECTION_RESET", message);
  }

  /** Starts the deadlines of a closing state afresh. */
  private watch(): void {
    const { host, seen } = this;
    seen.progress = host.progress();
    seen.activity = seen.traffic = host.activity();
    seen.silentMs = seen.stalledMs = 0;
    this.cancelCheck?.();
    this.scheduleCheck();
  }

  private scheduleCheck(): void {
    const periodMs = Math.min(LINGER_MS, this.closeMs) / CHECKS_PER_DEADLINE;
    const { scheduler } = this;
    const check = (): void => {
      if (this.cancelCheck !== cancel) return;
      this.scheduleCheck();
      this.check(periodMs);
    };
    const cancel = scheduler.after(periodMs, () => scheduler.ready.soon(check));
    this.cancelCheck = cancel;
  }

  /** A slow peer may take as long as it needs; only one that stands still runs out of time. */
  private check(periodMs: number): void {
    const { host, seen } = this;
    const [progress, activity] = [host.progress(), host.activity()];
    seen.stalledMs = progress !== seen.progress && this.draining ? 0 : seen.stalledMs + periodMs;
    seen.silentMs = activity === seen.activity ? seen.silentMs + periodMs : 0;
    seen.progress = progress;
    seen.activity = activity;
    if (activity - seen.traffic >= TRAFFIC_BYTES) {
      seen.traffic = activity;
      if (host.awaitsBehindInput()) this.raise("traffic");
    }
    if (seen.silentMs >= LINGER_MS) this.raise("quiet");
    if (seen.stalledMs >= this.closeMs) this.raise("stalled");
  }
}

export function connectionLost(name: string, cause: Error | undefined): UcxError {
  const detail = cause ? ` (${cause.message})` : "";
  const message = `${name}: the connection was lost${detail}; the peer died, or closed by force`;
  return new UcxError("UCS_ERR_CONNECTION_RESET", message);
}
