import { invalid, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List } from "../base/list.js";
import { abortable, Deferred, leavable, quiet } from "../base/operation.js";
import { eachIn, eachOf, IDLE, Job, runSteps, type Work } from "../base/ready-queue.js";
import type { Cancel } from "../base/scheduler.js";
import { throwIfAborted } from "../base/signals.js";
import { show } from "../base/text.js";
import { signalArgument } from "../worker/arguments.js";
import { Endpoint } from "../worker/endpoint.js";
import type { Platform } from "../worker/platform.js";
import { OutgoingCall, type CallOwner } from "./caller.js";
import { ItemReader } from "./items.js";
import { isAsyncIterable, metadataArgument, packRequest, Streams } from "./parcels.js";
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
import type {
  CallArguments,
  CallName,
  CallOptions,
  ItemOf,
  ResultOf,
  StopOptions,
  StreamName,
} from "./types.js";

export type { Dial };

/** @internal */
export type Runtime = Pick<Platform, "scheduler" | "random" | "captureContext">;

/** A client's calls that have not settled. Those without a peer wait here, in order. */
class Calls implements CallOwner, RouteUser, Work {
  readonly route: Route;
  private readonly unsettled = new IdTable<OutgoingCall>();
  private serials = 0;
  private waiting = new List<OutgoingCall>();
  private readonly job: Job;
  private deadline: { readonly at: number; readonly cancel: Cancel } | undefined = undefined;
  private onProgress: (() => void) | undefined = undefined;

  constructor(to: unknown, { scheduler, random }: Runtime) {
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
    const caller = this.waiting.first ? undefined : this.route.find();
    if (caller) caller.start(call);
    else this.wait(call);
  }

  onSettled(call: OutgoingCall): void {
    this.unsettled.delete(call.serial);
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
    if (caller) caller.start(call);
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
    call.waitIn(this.waiting, this.route.scheduler.now());
    this.job.run();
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
  private readonly runtime: Runtime;
  /** @internal */
  private readonly tracer: CallTracer;
  private closing: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(to: Endpoint | Dial, runtime: Runtime, tracer: CallTracer) {
    this.calls = new Calls(to, runtime);
    this.runtime = runtime;
    this.tracer = tracer;
  }

  /** Calls a method. Rejects with a `RemoteError` if its handler throws. It runs at most once. */
  call<Name extends CallName<Api>>(
    method: Name,
    ...rest: CallArguments<Api[Name]>
  ): Promise<ResultOf<Api[Name]>>;
  call(method: string, argument?: unknown, options?: CallOptions): Promise<unknown> {
    try {
      if (!this.tracer.active) return this.begin(method, argument, options, undefined).outcome;
      return this.traced(method, options, (traced) =>
        this.begin(method, argument, traced, undefined),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Calls a method that gives a stream. The call starts when it is first read, and leaving it aborts it. */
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
    const begin = (given: CallOptions | undefined): OutgoingCall =>
      (call = this.begin(method, argument, given, results));
    const start = (): unknown =>
      this.tracer.active ? this.traced(method, options, begin) : begin(options);
    async function* read(): AsyncGenerator<unknown, void, undefined> {
      try {
        start();
        for await (const item of results.read()) {
          // The call may be over, and deaf to its signal, while its last items wait here.
          throwIfAborted(options?.signal);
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
    calls.abortEach(clientClosed(), ({ results }) => results);
    await calls.drain();
    await calls.route.close(false);
  }

  /** @internal */
  private traced(
    method: string,
    options: CallOptions | undefined,
    begin: (options: CallOptions) => OutgoingCall,
  ): Promise<unknown> {
    const metadata = metadataArgument(options?.metadata) ?? {};
    const run = (): Promise<unknown> => begin({ signal: options?.signal, metadata }).outcome;
    return quiet(this.tracer.trace(run, { side: "client", method, metadata }));
  }

  /** @internal */
  private begin(
    method: string,
    argument: unknown,
    options: CallOptions | undefined,
    results: ItemReader | undefined,
  ): OutgoingCall {
    const { calls } = this;
    const upload = isAsyncIterable(argument)
      ? new Source(argument, this.runtime.captureContext)
      : undefined;
    const streams = (upload ? Streams.Argument : 0) | (results ? Streams.Results : 0);
    let parcel, signal;
    try {
      parcel = packRequest(method, streams, upload ? undefined : argument, options?.metadata);
      signal = signalArgument(options);
      if (this.closing) throw clientClosed();
    } catch (error) {
      void upload?.release();
      throw error;
    }
    const call = new OutgoingCall(calls, calls.nextSerial(), parcel, upload, results);
    if (signal) call.watch(signal, calls.route.scheduler);
    calls.add(call);
    return call;
  }
}
