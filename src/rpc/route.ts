import { ignore, invalid, UcxError } from "../base/errors.js";
import { afterwards } from "../base/operation.js";
import { show } from "../base/text.js";
import { CallKind } from "../protocols/wire/frame-ids.js";
import { Endpoint } from "../worker/endpoint.js";
import { failedDials } from "../worker/worker.js";
import type { Balancer } from "./balancer.js";
import type { Caller } from "./caller.js";
import { clientClosed } from "./failures.js";
import { sendNotice } from "./framing.js";
import { CallProtocol } from "./protocol.js";
import type { Dial, ServerStats } from "./types.js";

const [FIRST_DELAY_MS, MAX_DELAY_MS] = [25, 1000];
/** A dial that has led to no server by then gets another beside it. It may still be the first to succeed. */
const STALL_MS = 15_000;
const MAX_ATTEMPTS = 6;
/** While other servers may take the calls, one that has refused us is left alone for so long. */
const REFUSED_MS = 20_000;
/** A server that has read nothing of ours for so long is frozen, or blocked by a handler. */
export const SILENT_MS = 250;
/** A server that refuses calls has few under way, and would otherwise draw all of them. */
const BUSY_MS = 50;

const FINAL_CODES = ["UCS_ERR_INVALID_PARAM", "UCS_ERR_UNSUPPORTED", "UCS_ERR_CANCELED"];

/** Whether a dial that has failed so would do so again. A listener that is full or closing gives that as a cause. */
function isFinal(error: unknown): boolean {
  if (!(error instanceof UcxError)) return false;
  if (error.code === "UCS_ERR_REJECTED") return error.cause === undefined;
  return FINAL_CODES.includes(error.code);
}

function callerOf({ parts, peer }: Endpoint): Caller {
  return CallProtocol.of(parts.protocols.peers).sessions.of(peer).caller;
}

/**
 * The way to one of a client's servers: an endpoint that stays the program's, or a function that is
 * dialled whenever a call finds no connection, with longer and longer pauses.
 */
export class Route {
  private readonly dial: Dial | undefined;
  private current: Caller | undefined = undefined;
  /** Dials that have yet to reach a server, the oldest first, each with its peer once it has one. */
  private readonly attempts = new Map<AbortController, Caller | undefined>();
  /** The connections that dials have made, until they end. */
  private readonly owned = new Set<Caller>();
  private delayMs = 0;
  private notBefore = 0;
  private failure: unknown = undefined;
  /** Set while the last dial's failure is one that waiting does not mend. */
  private refusedUntil: number | undefined = undefined;
  private load = 0;
  private busyUntil = 0;
  private signsOfLife = 0;
  private timeOfLife = 0;

  constructor(
    to: Endpoint | Dial,
    private readonly balancer: Balancer,
  ) {
    if (to instanceof Endpoint) balancer.learn((this.current = callerOf(to)).peer);
    else this.dial = to;
  }

  /** The client's calls that are under way there. */
  get calls(): number {
    return this.load;
  }

  get callers(): Iterable<Caller> {
    return this.dial || !this.current ? this.owned : [this.current];
  }

  /** Why no wait would bring a server. */
  get refusal(): unknown {
    if (!this.dial) return this.current?.refusal;
    if (this.current || this.attempts.size > 0) return undefined;
    if (this.balancer.isClosing) return this.failure ?? clientClosed();
    return this.refusedUntil === undefined ? undefined : this.failure;
  }

  /** When `find` dials next. */
  get dueAt(): number {
    if (this.current || this.balancer.isClosing) return Infinity;
    return this.refusedUntil ?? this.notBefore;
  }

  countCalls(change: 1 | -1): void {
    this.load += change;
  }

  /**
   * The handler of an aborted call may run on, and keeps its place until it ends, or for `timeouts.closeMs`.
   * A pool's member that has nothing else by then has run away, and is replaced.
   */
  countUntilEnded(caller: Caller, id: number): void {
    const { balancer } = this;
    const { peer } = caller;
    if (peer.ended) return;
    const giveUp = (): void => {
      const isPooled = this.dial !== undefined && balancer.maxCallsPerServer < Infinity;
      if (isPooled && caller.isIdle) peer.lifecycle.raise("force");
      caller.onEnded(id);
    };
    const cancel = balancer.scheduler.after(balancer.closeMs, giveUp, peer.refs);
    this.load++;
    caller.whenEnded(id, () => {
      cancel();
      this.load--;
      afterwards(balancer.onChange);
    });
  }

  noteBusy(): void {
    this.busyUntil = this.balancer.scheduler.now() + BUSY_MS;
  }

  wasBusy(now: number): boolean {
    return now < this.busyUntil;
  }

  /** For how long it has had something of ours to read, and has given no sign of life. */
  silentMs(now: number): number {
    const peer = this.current?.peer;
    if (peer === undefined) return 0;
    const { signsOfLife } = peer;
    if (signsOfLife !== this.signsOfLife || peer.ledger.isConfirmed) this.timeOfLife = now;
    this.signsOfLife = signsOfLife;
    return now - this.timeOfLife;
  }

  /** The peer, if it takes calls. If not, this dials when that is due, and the balancer hears of any change. */
  find(): Caller | undefined {
    const { current } = this;
    if (current !== undefined && this.takesCalls(current)) return current;
    this.review();
    if (this.balancer.scheduler.now() >= this.dueAt) void this.dialNow();
    return this.current && this.takesCalls(this.current) ? this.current : undefined;
  }

  /** The next call may dial, although the last dial was refused. */
  forgetRefusal(): void {
    this.refusedUntil = undefined;
  }

  /** Why it has no server. */
  explain(): { why: string; cause: unknown } {
    const { failure: cause } = this;
    const caller = this.current ?? [...this.attempts.values()].find(Boolean);
    if (caller) {
      const { name, profile } = caller.peer;
      const state = profile.serves === undefined ? "has not begun to serve calls" : "is closing";
      return { why: `${name} ${state}`, cause };
    }
    if (cause === undefined) return { why: "the dial has not finished", cause };
    return { why: `the last dial gave: ${textOf(cause)}`, cause };
  }

  stats(): ServerStats {
    this.review();
    const { current, load: calls } = this;
    const error = this.dial ? this.failure : current?.refusal;
    return { state: this.state(), calls, peer: current?.peer.name, error };
  }

  /** Every call has had its outcome, so a close that fails has nothing to add. */
  close(force: boolean): Promise<unknown> {
    for (const controller of this.attempts.keys()) this.dropAttempt(controller);
    const lifecycles = [...this.owned].map(({ peer }) => peer.lifecycle);
    if (force) for (const lifecycle of lifecycles) lifecycle.raise("force");
    return Promise.allSettled(lifecycles.map((lifecycle) => lifecycle.close()));
  }

  private state(): ServerStats["state"] {
    const { current } = this;
    if (!current && this.attempts.size > 0) return "connecting";
    if (!current) return this.failure === undefined ? "idle" : "down";
    const { serves } = current.peer.profile;
    if (current.refusal) return "down";
    if (!serves) return serves === undefined ? "connecting" : "draining";
    return this.silentMs(this.balancer.scheduler.now()) >= SILENT_MS ? "silent" : "ready";
  }

  /** An endpoint whose server has closed may have a new one by now, so its peer is left to refuse by itself. */
  private takesCalls({ peer }: Caller): boolean {
    const { serves } = peer.profile;
    if (peer.lifecycle.refusal !== undefined) return false;
    return this.dial === undefined ? serves !== undefined : serves === true;
  }

  /** Follows what has happened to the connections. */
  private review(): void {
    const { current, attempts, balancer } = this;
    if (!this.dial) return;
    if (current && !this.takesCalls(current)) {
      if (current.hasUnstarted) current.whenChanged(balancer.onChange);
      else this.retire(current);
    }
    for (const [controller, caller] of attempts) {
      if (!caller) continue;
      if (!caller.refusal && caller.peer.profile.serves === undefined) {
        caller.whenChanged(balancer.onChange);
        continue;
      }
      attempts.delete(controller);
      this.backOff();
      if (this.takesCalls(caller)) this.adopt(caller);
      else this.retire(caller);
    }
  }

  private async dialNow(): Promise<void> {
    const { attempts, balancer } = this;
    const controller = new AbortController();
    const [oldest] = attempts.keys();
    if (oldest && attempts.size >= MAX_ATTEMPTS) this.dropAttempt(oldest);
    attempts.set(controller, undefined);
    this.refusedUntil = undefined;
    this.notBefore = balancer.scheduler.now() + STALL_MS;
    try {
      // The program's function runs on a stack of its own, and may call anything.
      const endpoint: unknown = await Promise.resolve({ signal: controller.signal }).then(
        this.dial,
      );
      if (!(endpoint instanceof Endpoint))
        throw invalid(`the dial gave ${show(endpoint)}, and no Endpoint of this copy of ucxjs`);
      this.own(callerOf(endpoint), controller);
    } catch (error) {
      if (!attempts.delete(controller)) return;
      controller.abort();
      balancer.learnTimeouts(failedDials.get(error as object));
      this.backOff();
      this.warnIfOwn(error);
      this.noteFailure(error, isFinal(error));
    }
    balancer.onChange();
  }

  private own(caller: Caller, controller: AbortController): void {
    this.balancer.learn(caller.peer);
    this.owned.add(caller);
    void caller.peer.lifecycle.closed.then(() => {
      this.owned.delete(caller);
      controller.abort();
    });
    if (this.attempts.has(controller)) this.attempts.set(controller, caller);
    else this.closeWhenIdle(caller);
  }

  private adopt(caller: Caller): void {
    this.current = caller;
    this.failure = this.refusedUntil = undefined;
    for (const controller of this.attempts.keys()) this.dropAttempt(controller);
    sendNotice(caller.peer, CallKind.Dialled, 0);
  }

  private dropAttempt(controller: AbortController): void {
    const caller = this.attempts.get(controller);
    this.attempts.delete(controller);
    if (caller) this.closeWhenIdle(caller);
    else controller.abort();
  }

  private retire(caller: Caller): void {
    const { refusal, peer } = caller;
    // A connection that is lost before any answer counts as a dial that has failed.
    if (caller === this.current && caller.hasAnswered) this.delayMs = this.notBefore = 0;
    this.current = undefined;
    this.closeWhenIdle(caller);
    const failure =
      refusal ?? new UcxError("UCS_ERR_REJECTED", `${peer.name}: its server has closed`);
    // An endpoint that the program has closed says nothing of the next.
    this.noteFailure(failure, refusal?.code !== "UCS_ERR_CANCELED" && isFinal(refusal));
  }

  /** Two dials may have given one endpoint. */
  private closeWhenIdle(caller: Caller): void {
    if (caller === this.current) return;
    if (caller.isIdle) caller.peer.lifecycle.close().catch(ignore);
    else caller.whenChanged(() => this.closeWhenIdle(caller));
  }

  private noteFailure(error: unknown, final: boolean): void {
    this.failure = error;
    this.refusedUntil = final ? this.balancer.scheduler.now() + REFUSED_MS : undefined;
  }

  /** Nothing tells an outage from a mistake in the program's own code, so that is tried again, but not in silence. */
  private warnIfOwn(cause: unknown): void {
    const { failure } = this;
    if (cause instanceof UcxError || (failure !== undefined && !(failure instanceof UcxError)))
      return;
    const message = `a client's dial threw, and is tried again: ${textOf(cause)}`;
    this.balancer.warn(new UcxError("UCS_ERR_NOT_CONNECTED", message, { cause }));
  }

  /** The clients of one server lose it together, and must not all come back at once. */
  private backOff(): void {
    const { scheduler, random } = this.balancer;
    const byte = new Uint8Array(1);
    random(byte);
    this.delayMs = Math.min(Math.max(2 * this.delayMs, FIRST_DELAY_MS), MAX_DELAY_MS);
    this.notBefore = scheduler.now() + this.delayMs * (0.5 + (byte[0] ?? 0) / 512);
  }
}

function textOf(error: unknown): string {
  const message = (error as Partial<Error> | null | undefined)?.message;
  return typeof message === "string" ? message : show(error);
}
