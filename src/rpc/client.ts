import type { CaptureContext } from "../base/context.js";
import { invalid, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List } from "../base/list.js";
import { abortable, Deferred, leavable, quiet } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { eachIn, eachOf, IDLE, Job, runSteps, type Work } from "../base/ready-queue.js";
import type { Cancel } from "../base/scheduler.js";
import { throwIfAborted } from "../base/signals.js";
import { show } from "../base/text.js";
import { signalArgument } from "../worker/arguments.js";
import { Endpoint } from "../worker/endpoint.js";
import type { Platform } from "../worker/platform.js";
import { OutgoingCall, type CallOwner } from "./caller.js";
import { isEchoOf, reportError } from "./failures.js";
import { ItemReader } from "./items.js";
import { Argument, isAsyncIterable, metadataArgument } from "./parcels.js";
import {
  clientClosed,
  FixedRoute,
  Redialler,
  type Dial,
  type Route,
  type RouteUser,
} from "./routes.js";
import { Source } from "./source.js";
import type { CallTracer } from "./tracing.js";
import {
  stopOptionCheck,
  type CallArguments,
  type CallName,
  type CallOptions,
  type ItemOf,
  type ResultOf,
  type StopOptions,
  type StreamName,
} from "./types.js";

export type { Dial };

/** @internal */
export type Runtime = Pick<Platform, "scheduler" | "random" | "captureContext" | "warn">;

const checkCall = optionCheck<CallOptions>("call", { signal: "value", metadata: "value" });
const checkStream = optionCheck<CallOptions>("stream", { signal: "value", metadata: "value" });

/**
 * A deadline that was given here, and ignored, would never pass.
 * @internal
 */
export function checkCreateClient(options: unknown): void {
  if (typeof options === "object")
    throw invalid("createClient takes no options; give each call its signal");
}

const checkClose = stopOptionCheck("client.close");

/** A client's calls that have not settled. Those without a peer wait here, in order. */
class Calls implements CallOwner, RouteUser, Work {
  readonly route: Route;
  readonly captureContext: CaptureContext;
  private readonly warn: Runtime["warn"];
  private readonly unsettled = new IdTable<OutgoingCall>();
  private serials = 0;
  private waiting = new List<OutgoingCall>();
  private lastToWait: OutgoingCall | undefined = undefined;
  private readonly job: Job;
  private deadline: { readonly at: number; readonly cancel: Cancel } | undefined = undefined;
  private onProgress: (() => void) | undefined = undefined;

  constructor(to: unknown, { scheduler, random, captureContext, warn }: Runtime) {
    this.captureContext = captureContext;
    this.warn = warn;
    if (to instanceof Endpoint) this.route = new FixedRoute(to, this);
    else if (typeof to === "function")
      this.route = new Redialler(to as Dial, this, scheduler, random);
    else {
      throw invalid(
        `createClient takes an Endpoint of this copy of ucxjs, or a function that dials one, not ${show(to)}`,
      );
    }
    this.job = new Job(this.route.scheduler.ready, this);
  }

  readonly onChange = (): void => this.job.run();

  nextSerial(): number {
    return this.serials++;
  }

  add(call: OutgoingCall): void {
    this.unsettled.add(call.serial, call);
    this.route.scheduler.anchor(1); // While it waits for a server, no worker keeps the thread alive.
    const caller = this.waiting.first ? undefined : this.route.find();
    if (caller) caller.start(call, false);
    else this.wait(call);
    try {
      call.request.keep(0);
    } catch (error) {
      call.abort(error);
    }
  }

  /** Before its first dial has finished, a client knows no worker. */
  report(error: unknown): void {
    const { peer } = this.route;
    if (peer) reportError(peer, error);
    else this.warn(error);
  }

  /** Ends the source of a call that `reason` has kept from starting. */
  discard(argument: unknown, reason: unknown): void {
    if (!isAsyncIterable(argument)) return;
    const onError = (error: unknown): void => {
      if (!isEchoOf(reason, error)) this.report(error);
    };
    void new Source(argument, this.captureContext, onError).release();
  }

  onSettled(call: OutgoingCall): void {
    this.route.scheduler.anchor(-1);
    this.unsettled.delete(call.serial);
    if (call === this.lastToWait) this.lastToWait = undefined;
    if (this.deadline && !this.waiting.first) this.job.run();
    this.onProgress?.();
  }

  onTurnedAway(call: OutgoingCall, reason: UcxError): void {
    if (this.route.redials) this.wait(call);
    else call.abort(reason);
  }

  onHopeless(reason: unknown): void {
    const { waiting } = this;
    this.waiting = new List();
    const steps = eachOf(
      () => waiting.first,
      (call) => call.abort(reason),
    );
    void runSteps(this.route.scheduler.ready, steps);
  }

  /** The latest first, so that none starts in the room that an earlier one leaves. */
  abortEach(reason: UcxError, only: (call: OutgoingCall) => unknown = () => true): void {
    const calls = [...this.unsettled.values()].filter(only).reverse();
    void runSteps(
      this.route.scheduler.ready,
      eachIn(calls, (call) => call.abort(reason)),
    );
  }

  /** Resolves once all have settled. They are given up if none does for `timeouts.closeMs`. */
  drain(): Promise<void> {
    const { scheduler, timeouts } = this.route;
    const drained = new Deferred<undefined>();
    const message = `the client closed, and no call finished for ${timeouts.closeMs} ms (timeouts.closeMs)`;
    const giveUp = (): void => this.abortEach(new UcxError("UCS_ERR_TIMED_OUT", message));
    let cancel: Cancel | undefined;
    this.onProgress = () => {
      cancel?.();
      if (this.unsettled.size === 0) drained.resolve(undefined);
      else cancel = scheduler.after(timeouts.closeMs, giveUp);
    };
    this.onProgress();
    return drained.promise;
  }

  step(): number {
    const { route } = this;
    const caller = this.waiting.first && route.find();
    const call = this.waiting.first;
    if (!call) return IDLE;
    const { cut } = call;
    if (cut && cut.since + route.timeouts.connectMs <= route.scheduler.now())
      call.abort(this.neverWhole(cut.reason));
    else if (caller) caller.start(call, true);
    else if (this.deadlineOf(call) <= route.scheduler.now()) call.abort(this.timedOut());
    else return IDLE;
    return call.request.document.length;
  }

  afterSteps(): void {
    const { route, waiting } = this;
    const at = waiting.first && this.deadlineOf(waiting.first);
    if (at === undefined) route.rest();
    if (at === this.deadline?.at) return;
    this.deadline?.cancel();
    this.deadline = undefined;
    if (at === undefined) return;
    const cancel = route.scheduler.after(Math.max(1, at - route.scheduler.now()), () => {
      this.deadline = undefined;
      this.job.run();
    });
    this.deadline = { at, cancel };
  }

  fail(error: unknown): void {
    this.onHopeless(error);
  }

  private wait(call: OutgoingCall): void {
    const { waiting, lastToWait } = this;
    // Calls mostly come back in their order, so the place of one is near that of the last.
    let previous = lastToWait?.isIn(waiting) ? lastToWait : waiting.last;
    if (waiting.last && waiting.last.serial < call.serial) previous = waiting.last;
    if (waiting.first && call.serial < waiting.first.serial) previous = undefined;
    while (previous && previous.serial > call.serial) previous = previous.previous;
    while (previous?.next && previous.next.serial < call.serial) previous = previous.next;
    (this.lastToWait = call).waitIn(waiting, previous, this.route.scheduler.now());
    this.job.run();
  }

  private neverWhole(cause: UcxError): UcxError {
    const message = `a call could not be sent whole within ${this.route.timeouts.connectMs} ms (timeouts.connectMs); the last connection gave: ${cause.message}`;
    return new UcxError("UCS_ERR_TIMED_OUT", message, { cause });
  }

  private deadlineOf(call: OutgoingCall): number {
    return call.waitingSince + this.route.timeouts.connectMs;
  }

  private timedOut(): UcxError {
    const { why, cause } = this.route.explain();
    const message = `a call found no server within ${this.route.timeouts.connectMs} ms (timeouts.connectMs); ${why}`;
    return new UcxError("UCS_ERR_TIMED_OUT", message, cause === undefined ? undefined : { cause });
  }
}

/** Makes calls to a server whose api has the type `Api`. */
export class Client<Api> implements AsyncDisposable {
  /** @internal */
  private readonly calls: Calls;
  /** @internal */
  private readonly tracer: CallTracer;
  private closing: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(to: Endpoint | Dial, runtime: Runtime, tracer: CallTracer) {
    this.calls = new Calls(to, runtime);
    this.tracer = tracer;
  }

  /** Calls a method. Rejects with a `RemoteError` if its handler throws. It runs at most once. */
  call<Name extends CallName<Api>>(
    method: Name,
    ...rest: CallArguments<Api[Name]>
  ): Promise<ResultOf<Api[Name]>>;
  call(method: string, argument?: unknown, options?: CallOptions): Promise<unknown> {
    try {
      checkCall(options);
      return this.start(method, new Argument(argument, false), options, undefined);
    } catch (error) {
      this.calls.discard(argument, error);
      return Promise.reject(error);
    }
  }

  /**
   * Calls a method that gives a stream. The argument is copied now, but the call starts only when the
   * stream is first read. Leaving the stream aborts the call.
   */
  stream<Name extends StreamName<Api>>(
    method: Name,
    ...rest: CallArguments<Api[Name]>
  ): AsyncGenerator<ItemOf<Api[Name]>, void, undefined>;
  stream(
    method: string,
    argument?: unknown,
    options?: CallOptions,
  ): AsyncGenerator<unknown, void, undefined> {
    const results = new ItemReader();
    let call: OutgoingCall | undefined;
    const fail = (error: unknown): never => {
      this.calls.discard(argument, error);
      throw error;
    };
    let start: () => void;
    try {
      checkStream(options);
      const copy = new Argument(argument, true);
      const given = { signal: options?.signal, metadata: metadataArgument(options?.metadata) };
      start = () => {
        try {
          // Its reader hears of a failure.
          void quiet(this.start(method, copy, given, results, (started) => (call = started)));
        } catch (error) {
          fail(error);
        }
      };
    } catch (error) {
      start = () => fail(error);
    }
    const signal = options?.signal;
    async function* read(): AsyncGenerator<unknown, void, undefined> {
      try {
        start();
        for await (const item of results.read()) {
          // The call may be over, and deaf to its signal, while its last items wait here.
          throwIfAborted(signal);
          yield item;
        }
      } finally {
        call?.abandon();
      }
    }
    return leavable(read(), () => call?.abandon());
  }

  /**
   * Takes no new call, ends its streams of results, and waits for its other calls. It then closes the
   * endpoints that it has dialled.
   */
  async close(options?: StopOptions): Promise<void> {
    checkClose(options);
    const { calls } = this;
    const force = (): void => {
      calls.abortEach(clientClosed());
      void calls.route.close(true);
    };
    this.closing ??= this.drain();
    if (options?.force) force();
    await abortable(this.closing, options?.signal, force);
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  private async drain(): Promise<void> {
    const { calls } = this;
    calls.route.stopRedialling();
    calls.abortEach(clientClosed(), ({ reader }) => reader);
    await calls.drain();
    await calls.route.close(false);
  }

  /**
   * Gives the call's outcome. Throws if it does not start, and its source is then not taken over.
   * @internal
   */
  private start(
    method: string,
    argument: Argument,
    options: CallOptions | undefined,
    results: ItemReader | undefined,
    onStart?: (call: OutgoingCall) => void,
  ): Promise<unknown> {
    const { calls, tracer } = this;
    const begin = (metadata: unknown): Promise<unknown> => {
      const request = argument.toRequest(method, !!results, metadata, calls.route.redials);
      const signal = signalArgument(options);
      if (this.closing) throw clientClosed();
      const call = new OutgoingCall(
        calls,
        calls.nextSerial(),
        method,
        request,
        argument.source,
        results,
      );
      onStart?.(call);
      if (signal) call.watch(signal, calls.route.scheduler);
      calls.add(call);
      return call.outcome;
    };
    if (!tracer.active) return begin(options?.metadata);
    const metadata = metadataArgument(options?.metadata) ?? {};
    return tracer.trace(() => begin(metadata), { side: "client", method, metadata });
  }
}
