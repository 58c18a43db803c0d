import type { CaptureContext } from "../base/context.js";
import { UcxError } from "../base/errors.js";
import { Deferred } from "../base/operation.js";
import { eachIn, IDLE, Job, runSteps, type Work } from "../base/ready-queue.js";
import type { Cancel, RandomSource, Scheduler } from "../base/scheduler.js";
import type { Peer } from "../protocols/peer/peer.js";
import { Endpoint } from "../worker/endpoint.js";
import { resolveSettings } from "../worker/options.js";
import type { Platform } from "../worker/platform.js";
import { CallQueue } from "./call-queue.js";
import type { Caller } from "./caller.js";
import { reportError } from "./failures.js";
import type { OutgoingCall } from "./outgoing-call.js";
import { Argument, copyOfValue } from "./parcels.js";
import { Route, SILENT_MS } from "./route.js";
import { Source } from "./source.js";
import type { Dial } from "./types.js";

export type Runtime = Pick<Platform, "scheduler" | "random" | "captureContext" | "warn">;

const DEFAULT_TIMEOUTS = resolveSettings({}).timeouts;
/** More calls than any server has under way, so that a server which has refused one comes last. */
const BUSY_RANK = 2 ** 29;

/** Gives each of a client's calls to a server. Those that find none wait here, in order. */
export class Balancer implements Work {
  readonly scheduler: Scheduler;
  readonly random: RandomSource;
  readonly captureContext: CaptureContext;
  readonly routes: readonly Route[];
  /** Whether a call that one peer has turned away may go to another. */
  readonly dials: boolean;
  /** Whether the calls under way at a server decide anything. */
  readonly countsCalls: boolean;
  readonly waiting = new CallQueue();
  private readonly job: Job;
  /** The latest. Until a dial has shown which worker it uses, the timeouts are the default ones. */
  private peer: Peer | undefined = undefined;
  private timeouts = DEFAULT_TIMEOUTS;
  private serials = 0;
  private unsettled = 0;
  private lastToWait: OutgoingCall | undefined = undefined;
  /** Servers with equally many calls take turns, from this one. */
  private nextRoute = 0;
  /** Since when calls have found no server connected, as against all being full. */
  private outageSince: number | undefined = undefined;
  /** Set while calls wait. */
  private alarm: { readonly at: number; readonly cancel: Cancel } | undefined = undefined;
  private onProgress: (() => void) | undefined = undefined;
  private closing = false;

  constructor(
    to: Endpoint | readonly Dial[],
    readonly maxCallsPerServer: number,
    private readonly runtime: Runtime,
  ) {
    const fixed = to instanceof Endpoint;
    this.scheduler = fixed ? to.peer.host.scheduler : runtime.scheduler;
    this.random = runtime.random;
    this.captureContext = runtime.captureContext;
    this.dials = !fixed;
    this.routes = (fixed ? [to] : to).map((each) => new Route(each, this));
    this.countsCalls = this.routes.length > 1 || maxCallsPerServer < Infinity;
    this.job = new Job(this.scheduler.ready, this);
  }

  get closeMs(): number {
    return this.timeouts.closeMs;
  }

  /** No further dial starts. */
  get isClosing(): boolean {
    return this.closing;
  }

  /** A server may take more now. */
  readonly onChange = (): void => this.job.run();

  learn(peer: Peer): void {
    this.peer = peer;
    this.timeouts = peer.host.settings.timeouts;
  }

  learnTimeouts(timeouts = this.timeouts): void {
    this.timeouts = timeouts;
  }

  /** Takes an error that no call is left to reject with. */
  report(error: unknown): void {
    if (this.peer) reportError(this.peer, error);
    else this.runtime.warn(error);
  }

  warn(warning: UcxError): void {
    (this.peer ?? this.runtime).warn(warning);
  }

  prepare(argument: unknown, forLater: boolean): Argument {
    return new Argument(argument, forLater, this.peer, this.dials);
  }

  copyOf(argument: unknown): unknown {
    return copyOfValue(argument, this.peer, { mayChange: this.dials });
  }

  nextSerial(): number {
    return this.serials++;
  }

  add(call: OutgoingCall): void {
    this.unsettled++;
    // The call whose argument this one feeds has a place, and keeps it until this one is done.
    const feeds = Source.reader === this && this.maxCallsPerServer < Infinity;
    const mayStart = feeds || this.waiting.first === undefined;
    if (!mayStart || !this.dispatch(call, false, feeds)) this.wait(call);
    try {
      call.value.keep(0);
    } catch (error) {
      call.giveUp(error);
    }
  }

  /** Gives false if no server can take the call now. */
  dispatch(call: OutgoingCall, hasWaited: boolean, needsNoPlace = false): boolean {
    const route =
      this.countsCalls || call.history ? this.choose(call, needsNoPlace) : this.routes[0];
    const caller = route?.find();
    if (route === undefined || caller === undefined) return false;
    this.outageSince = undefined;
    caller.start(call, route, hasWaited);
    return true;
  }

  onSettled(call: OutgoingCall): void {
    this.unsettled--;
    if (call === this.lastToWait) this.lastToWait = undefined;
    if (this.alarm !== undefined) this.job.run();
    this.onProgress?.();
  }

  onTurnedAway(call: OutgoingCall, reason: UcxError): void {
    if (this.dials) this.wait(call);
    else call.giveUp(reason);
  }

  /** Why calls wait. The cause is a dial's failure. */
  explain(): { why: string; cause: unknown } {
    if (this.outageSince === undefined && this.maxCallsPerServer < Infinity) {
      const why = `each that answers has maxCallsPerServer (${this.maxCallsPerServer}) under way`;
      return { why, cause: undefined };
    }
    const reasons = this.routes.map((route) => route.explain());
    const why = [...new Set(reasons.map(({ why }) => why))].join("; ");
    return { why, cause: reasons.find(({ cause }) => cause !== undefined)?.cause };
  }

  /** The latest first, so that none starts in the room that an earlier one leaves. */
  giveUpEach(reason: UcxError, only: (call: OutgoingCall) => unknown = () => true): void {
    if (this.unsettled === 0) return;
    const calls = [...this.waiting, ...this.callers.flatMap((caller) => caller.calls)]
      .filter((call) => call.owner === this && only(call))
      .sort((one, other) => other.serial - one.serial);
    void runSteps(
      this.scheduler.ready,
      eachIn(calls, (call) => call.giveUp(reason)),
    );
  }

  /** Resolves once all calls have settled. They are given up if none does for `timeouts.closeMs`. */
  drain(): Promise<void> {
    const { closeMs } = this.timeouts;
    const drained = new Deferred<undefined>();
    const message = `the client closed, and no call finished for ${closeMs} ms (timeouts.closeMs)`;
    const giveUp = (): void => this.giveUpEach(new UcxError("UCS_ERR_TIMED_OUT", message));
    let cancel: Cancel | undefined;
    this.closing = true;
    this.onChange();
    this.onProgress = () => {
      cancel?.();
      if (this.unsettled === 0) drained.resolve(undefined);
      else cancel = this.scheduler.after(closeMs, giveUp);
    };
    this.onProgress();
    return drained.promise;
  }

  closeRoutes(force: boolean): Promise<unknown> {
    return Promise.all(this.routes.map((route) => route.close(force)));
  }

  step(): number {
    const call = this.waiting.first;
    if (!call) return IDLE;
    const { connectMs } = this.timeouts;
    const { length } = call.request.document;
    const cut = call.history?.cut;
    if (cut && cut.since + connectMs <= this.scheduler.now()) {
      const message = `could not be sent whole within ${connectMs} ms (timeouts.connectMs); the last connection gave: ${cut.reason.message}`;
      call.timeOut(message, cut.reason);
    } else if (!this.dispatch(call, true) && !this.failIfHopeless(call)) return IDLE;
    return length;
  }

  afterSteps(): void {
    const { waiting, routes, scheduler, alarm } = this;
    const call = waiting.first;
    // An endpoint's flush covers the calls that wait for its server, and its stats list them.
    if (!this.dials) this.callers[0]?.setWaitingClient(this, call !== undefined);
    if (!call && this.isRefused) for (const route of routes) route.forgetRefusal();
    const at = call && this.nextReviewFor(call);
    if (at === alarm?.at) return;
    alarm?.cancel();
    this.alarm = undefined;
    // While a call waits for a server, no worker keeps the thread alive.
    if (!alarm || at === undefined) scheduler.anchor(alarm ? -1 : 1);
    if (at === undefined) return;
    const cancel = scheduler.after(Math.max(1, at - scheduler.now()), () => {
      this.alarm = { at: -1, cancel };
      this.job.run();
    });
    this.alarm = { at, cancel };
  }

  fail(error: unknown): void {
    this.giveUpEach(error as UcxError, (call) => call.isIn(this.waiting));
  }

  private get callers(): Caller[] {
    return this.routes.flatMap((route) => [...route.callers]);
  }

  private get isRefused(): boolean {
    return this.routes.every(({ refusal }) => refusal !== undefined);
  }

  /** The server with the fewest calls under way. One that has been silent for much longer than another gets none. */
  private choose({ history }: OutgoingCall, needsNoPlace: boolean): Route | undefined {
    const { routes, nextRoute } = this;
    const now = this.scheduler.now();
    const silences = routes.map((route) => (route.find() ? route.silentMs(now) : Infinity));
    const tooSilent = SILENT_MS + 2 * Math.min(...silences);
    let best = -1;
    for (let step = 0, bestRank = Infinity; step < routes.length; step++) {
      const index = (nextRoute + step) % routes.length;
      const route = routes[index] as Route;
      if ((silences[index] as number) >= tooSilent) continue;
      const isFull = route.calls >= this.maxCallsPerServer && !needsNoPlace;
      if (isFull || history?.busy.includes(route)) continue;
      const rank = route.calls + (route.wasBusy(now) ? BUSY_RANK : 0);
      if (rank < bestRank) [best, bestRank] = [index, rank];
    }
    if (best < 0) return undefined;
    this.nextRoute = best + 1;
    return routes[best];
  }

  private failIfHopeless(call: OutgoingCall): boolean {
    const { routes, scheduler } = this;
    if (routes.some((route) => route.find())) this.outageSince = undefined;
    else this.outageSince ??= scheduler.now();
    if (this.isRefused) call.giveUp(routes[0]?.refusal);
    else if (this.deadlineOf(call) > scheduler.now()) return false;
    else {
      const { why, cause } = this.explain();
      const { connectMs } = this.timeouts;
      call.timeOut(`found no server within ${connectMs} ms (timeouts.connectMs); ${why}`, cause);
    }
    return true;
  }

  /** A call that waits for a place at a server has no deadline of ours. */
  private deadlineOf(call: OutgoingCall): number {
    return Math.max(call.waitingSince, this.outageSince ?? Infinity) + this.timeouts.connectMs;
  }

  private nextReviewFor(call: OutgoingCall): number {
    const { outageSince, scheduler } = this;
    const at = Math.min(this.deadlineOf(call), ...this.routes.map(({ dueAt }) => dueAt));
    if (outageSince !== undefined) return at;
    // No event says that a silent server answers again, or that an idle one is lost.
    return Math.min(at, (Math.floor(scheduler.now() / SILENT_MS) + 1) * SILENT_MS);
  }

  private wait(call: OutgoingCall): void {
    const { waiting, lastToWait } = this;
    // Calls mostly come back in their order, so the place of one is near that of the last.
    let previous = lastToWait?.isIn(waiting) ? lastToWait : waiting.last;
    if (waiting.last && waiting.last.serial < call.serial) previous = waiting.last;
    if (waiting.first && call.serial < waiting.first.serial) previous = undefined;
    while (previous && previous.serial > call.serial) previous = previous.previous;
    while (previous?.next && previous.next.serial < call.serial) previous = previous.next;
    (this.lastToWait = call).waitIn(waiting, previous, this.scheduler.now());
    this.job.run();
  }
}
