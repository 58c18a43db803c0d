// How a client comes by the peer for its next call.

import { ignore, invalid, UcxError } from "../base/errors.js";
import type { Cancel, RandomSource, Scheduler } from "../base/scheduler.js";
import { show } from "../base/text.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { Timeouts } from "../protocols/peer/settings.js";
import { Endpoint } from "../worker/endpoint.js";
import { resolveSettings } from "../worker/options.js";
import { failedDials } from "../worker/worker.js";
import type { Caller } from "./caller.js";
import { CallProtocol } from "./protocol.js";

/** Connects to the server. Its signal aborts when the client closes. */
export type Dial = (options: { readonly signal: AbortSignal }) => Endpoint | PromiseLike<Endpoint>;

export interface RouteUser {
  /** `find` may have more to give now. */
  readonly onChange: () => void;
  /** No wait would help the calls that wait now. */
  onHopeless(reason: unknown): void;
}

export interface Route {
  readonly scheduler: Scheduler;
  readonly timeouts: Timeouts;
  /** The latest, once there has been one. */
  readonly peer: Peer | undefined;
  /** Whether a call that one peer has turned away may wait for the next. */
  readonly redials: boolean;
  /** A peer that takes calls. Without one, the user hears of whatever happens next. */
  find(): Caller | undefined;
  /** Why there is none so far. */
  explain(): { readonly why: string; readonly cause?: unknown };
  /** No further dial starts, and one that is under way is the last. */
  stopRedialling(): void;
  /** No call waits any more. */
  rest(): void;
  close(force: boolean): Promise<unknown>;
}

function callerOf({ parts, peer }: Endpoint): Caller {
  return CallProtocol.of(parts.protocols.peers).sessions.of(peer).caller;
}

function unserved({ peer }: Caller): { why: string } {
  return { why: `${peer.name} has not begun to serve calls` };
}

/** One endpoint, which stays the program's. */
export class FixedRoute implements Route {
  readonly scheduler: Scheduler;
  readonly timeouts: Timeouts;
  readonly peer: Peer;
  readonly redials = false;
  private readonly caller: Caller;

  constructor(
    endpoint: Endpoint,
    private readonly user: RouteUser,
  ) {
    this.caller = callerOf(endpoint);
    this.peer = endpoint.peer;
    this.scheduler = endpoint.peer.host.scheduler;
    this.timeouts = endpoint.peer.host.settings.timeouts;
  }

  /** A peer whose server has closed may have a new one by now, so it is left to refuse by itself. */
  find(): Caller | undefined {
    const { caller, user } = this;
    const { refusal } = caller;
    if (refusal) user.onHopeless(refusal);
    else if (caller.peer.profile.serves !== undefined) return caller;
    else caller.whenChanged(user.onChange);
    return undefined;
  }

  explain(): { why: string } {
    return unserved(this.caller);
  }

  stopRedialling(): void {
    // It never dials.
  }

  rest(): void {
    this.caller.stopObserving(this.user.onChange);
  }

  close(): Promise<unknown> {
    return Promise.resolve();
  }
}

const [FIRST_DELAY_MS, MAX_DELAY_MS] = [25, 1000];
const FINAL_CODES = ["UCS_ERR_INVALID_PARAM", "UCS_ERR_UNSUPPORTED", "UCS_ERR_CANCELED"];

/** Whether a dial that has failed so would do so again. */
function isFinal(error: unknown): boolean {
  if (error instanceof UcxError) return FINAL_CODES.includes(error.code);
  // These are mistakes in the program, except that `fetch` reports the network's in a `TypeError`.
  return (
    error instanceof ReferenceError || (error instanceof TypeError && !/fetch/.test(error.message))
  );
}

/** Dials while a call waits, with longer and longer pauses. It owns the endpoints that it gets. */
export class Redialler implements Route {
  #timeouts = resolveSettings({}).timeouts;
  #peer: Peer | undefined = undefined;
  #redials = true;
  private current: Caller | undefined = undefined;
  /** The current one, and those that still have calls to finish. */
  private readonly owned = new Set<Caller>();
  private readonly closed = new AbortController();
  private dialling = false;
  private cancelPause: Cancel | undefined = undefined;
  private delayMs = 0;
  private notBefore = 0;
  private lastFailure: unknown = undefined;

  constructor(
    private readonly dial: Dial,
    private readonly user: RouteUser,
    readonly scheduler: Scheduler,
    private readonly random: RandomSource,
  ) {}

  /** The worker's, once a dial has shown which that is. */
  get timeouts(): Timeouts {
    return this.#timeouts;
  }

  get peer(): Peer | undefined {
    return this.#peer;
  }

  get redials(): boolean {
    return this.#redials;
  }

  find(): Caller | undefined {
    const { current } = this;
    if (current) {
      const { refusal } = current;
      const { serves } = current.peer.profile;
      if (!refusal && serves) return current;
      if (current.hasUnstarted || (!refusal && serves === undefined))
        current.whenChanged(this.user.onChange);
      else this.retire(current, refusal);
    } else if (!this.dialling) this.dialWhenDue();
    return undefined;
  }

  explain(): { why: string; cause?: unknown } {
    const { current, lastFailure: cause } = this;
    if (current) return unserved(current);
    if (cause === undefined) return { why: "the dial has not finished" };
    return {
      why: `the last dial gave: ${cause instanceof Error ? cause.message : show(cause)}`,
      cause,
    };
  }

  stopRedialling(): void {
    this.#redials = false;
    this.user.onChange();
  }

  rest(): void {
    this.current?.stopObserving(this.user.onChange);
    this.cancelPause?.();
    this.cancelPause = undefined;
  }

  /** Every call has had its outcome, so a close that fails has nothing to add. */
  close(force: boolean): Promise<unknown> {
    this.closed.abort();
    const lifecycles = [...this.owned].map(({ peer }) => peer.lifecycle);
    if (force) for (const lifecycle of lifecycles) lifecycle.raise("force");
    return Promise.allSettled(lifecycles.map((lifecycle) => lifecycle.close()));
  }

  private dialWhenDue(): void {
    const { scheduler, user } = this;
    const pauseMs = this.notBefore - scheduler.now();
    if (!this.#redials) user.onHopeless(this.lastFailure ?? clientClosed());
    else if (pauseMs <= 0) void this.dialNow();
    else {
      this.cancelPause ??= scheduler.after(pauseMs, () => {
        this.cancelPause = undefined;
        this.notBefore = 0;
        user.onChange();
      });
    }
  }

  private async dialNow(): Promise<void> {
    const { signal } = this.closed;
    this.dialling = true;
    try {
      // The program's function runs on a stack of its own, and may call anything.
      const endpoint: unknown = await Promise.resolve({ signal }).then(this.dial);
      if (!(endpoint instanceof Endpoint))
        throw invalid(`the dial gave ${show(endpoint)}, and no Endpoint of this copy of ucxjs`);
      this.adopt(callerOf(endpoint));
      if (signal.aborted) void this.close(false);
    } catch (error) {
      this.#timeouts = failedDials.get(error as object) ?? this.#timeouts;
      this.noteFailure(error);
    }
    this.dialling = false;
    this.backOff();
    this.user.onChange();
  }

  private adopt(caller: Caller): void {
    const { host, lifecycle } = caller.peer;
    this.current = caller;
    this.#peer = caller.peer;
    this.#timeouts = host.settings.timeouts;
    this.owned.add(caller);
    void lifecycle.closed.then(() => this.owned.delete(caller));
  }

  private retire(caller: Caller, refusal: UcxError | undefined): void {
    const closeIfIdle = (): void => {
      if (caller.isIdle) caller.peer.lifecycle.close().catch(ignore);
      else caller.whenChanged(closeIfIdle);
    };
    this.current = undefined;
    // A connection that is lost before any answer counts as a dial that has failed.
    if (caller.hasAnswered) this.delayMs = this.notBefore = 0;
    closeIfIdle();
    const failure =
      refusal ?? new UcxError("UCS_ERR_REJECTED", `${caller.peer.name}: its server has closed`);
    // An endpoint that the program has closed says nothing of the next.
    if (failure.code === "UCS_ERR_CANCELED") this.lastFailure = failure;
    else this.noteFailure(failure);
    this.user.onChange();
  }

  private noteFailure(error: unknown): void {
    this.lastFailure = error;
    if (isFinal(error)) this.user.onHopeless(error);
  }

  /** The clients of one server lose it together, and must not all come back at once. */
  private backOff(): void {
    const byte = new Uint8Array(1);
    this.random(byte);
    this.delayMs = Math.min(Math.max(2 * this.delayMs, FIRST_DELAY_MS), MAX_DELAY_MS);
    this.notBefore = this.scheduler.now() + this.delayMs * (0.5 + (byte[0] ?? 0) / 512);
  }
}

export function clientClosed(): UcxError {
  return new UcxError("UCS_ERR_CANCELED", "the client is closed");
}
