import { ignore, invalid, UcxError } from "../base/errors.js";
import { abortable, leavable, quiet } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { throwIfAborted } from "../base/signals.js";
import { show } from "../base/text.js";
import { isThenable } from "../protocols/peer/reporter.js";
import { signalArgument } from "../worker/arguments.js";
import { Endpoint } from "../worker/endpoint.js";
import { checkInterceptor, limitArgument, stopOptionCheck, timeoutArgument } from "./arguments.js";
import { Balancer, type Runtime } from "./balancer.js";
import { clientClosed, inCall, isEchoOf } from "./failures.js";
import { Interception } from "./interception.js";
import { ItemReader } from "./items.js";
import { OutgoingCall } from "./outgoing-call.js";
import { isAsyncIterable, metadataArgument, type Argument } from "./parcels.js";
import { Source } from "./source.js";
import type { CallTracer } from "./tracing.js";
import type {
  CallArguments,
  CallName,
  CallOptions,
  ClientCall,
  ClientInterceptor,
  ClientOptions,
  Dial,
  ItemOf,
  ResultOf,
  ServerStats,
  StopOptions,
  StreamName,
} from "./types.js";

type Results = AsyncGenerator<unknown, void, undefined>;

const CALL_OPTIONS = { signal: "value", metadata: "value", timeoutMs: "value" } as const;
const checkCall = optionCheck<CallOptions>("call", CALL_OPTIONS);
const checkStream = optionCheck<CallOptions>("stream", CALL_OPTIONS);
const checkNext = optionCheck<ClientCall>("next", { method: "value", ...CALL_OPTIONS });
const checkClose = stopOptionCheck("client.close");
const checkCreate = optionCheck<ClientOptions>("createClient", {
  timeoutMs: "value",
  maxCallsPerServer: "value",
  intercept: "value",
});

function serversArgument(to: unknown): Endpoint | Dial[] {
  if (to instanceof Endpoint) return to;
  const dials: unknown[] = Array.isArray(to) ? [...(to as unknown[])] : [to];
  const wrong = dials.findIndex((dial) => typeof dial !== "function");
  if (dials.length > 0 && wrong < 0) return dials as Dial[];
  const inList = dials.length > 0 ? `a list with ${show(dials[wrong])}` : "an empty list";
  throw invalid(
    `createClient takes an Endpoint of this copy of ucxjs, a function that dials one, or a list of such functions, not ${Array.isArray(to) ? inList : show(to)}`,
  );
}

// A generator function that is made for each call would get a prototype and a hidden class each time.

async function* readResults(
  results: ItemReader,
  signal: AbortSignal | undefined,
  begin: () => void,
  end: () => void,
): Results {
  begin();
  try {
    for await (const item of results.read()) {
      // The call may be over, and deaf to its signal, while its last items wait here.
      throwIfAborted(signal);
      yield item;
    }
  } finally {
    end();
  }
}

async function* readIntercepted(method: string, given: unknown, end: () => void): Results {
  try {
    const items = isThenable(given) ? await given : given;
    if (!isAsyncIterable(items))
      throw inCall(method, invalid(`intercept gave ${show(items)} for a stream`));
    yield* items;
  } finally {
    end();
  }
}

/** Makes calls to servers whose api has the type `Api`. */
export class Client<Api> implements AsyncDisposable {
  /** @internal */
  private readonly balancer: Balancer;
  /** @internal */
  private readonly tracer: CallTracer;
  private readonly timeoutMs: number | undefined;
  private readonly intercept: ClientInterceptor | undefined;
  /** @internal */
  private readonly interceptions = new Set<Interception>();
  private closing: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(
    to: unknown,
    options: ClientOptions | undefined,
    runtime: Runtime,
    tracer: CallTracer,
  ) {
    const servers = serversArgument(to);
    checkCreate(options);
    this.timeoutMs = timeoutArgument(options?.timeoutMs);
    if (this.timeoutMs !== undefined && this.timeoutMs <= 0)
      throw invalid(`a client's timeoutMs must be above 0, not ${this.timeoutMs}`);
    checkInterceptor((this.intercept = options?.intercept));
    const maxCalls = limitArgument(options?.maxCallsPerServer, "maxCallsPerServer");
    this.balancer = new Balancer(servers, maxCalls, runtime);
    this.tracer = tracer;
  }

  /** Calls a method. Rejects with a `RemoteError` if its handler throws. It runs at most once. */
  call<Name extends CallName<Api>>(
    method: Name,
    ...rest: CallArguments<Api[Name]>
  ): Promise<ResultOf<Api[Name]>>;
  call(method: string, argument?: unknown, options?: CallOptions): Promise<unknown> {
    if (this.intercept === undefined) return this.startCall(method, argument, options, checkCall);
    const start = (value: unknown, call: ClientCall): unknown =>
      this.startCall(call.method, value, call, checkNext);
    return Promise.resolve(this.throughInterceptor(method, argument, options, checkCall, start));
  }

  /**
   * Calls a method that gives a stream. The argument is copied now, but the call starts only when the
   * stream is first read. Leaving the stream aborts the call.
   */
  stream<Name extends StreamName<Api>>(
    method: Name,
    ...rest: CallArguments<Api[Name]>
  ): AsyncGenerator<ItemOf<Api[Name]>, void, undefined>;
  stream(method: string, argument?: unknown, options?: CallOptions): Results {
    if (this.intercept === undefined)
      return this.openStream(method, argument, options, checkStream);
    // An interceptor's generator cannot be left while it waits, so the streams behind it are ended here.
    const opened = new Set<Results>();
    let left = false;
    const leave = (): void => {
      left = true;
      for (const stream of opened) stream.return().catch(ignore);
    };
    const open = (value: unknown, call: ClientCall): Results => {
      const stream = this.openStream(call.method, value, call, checkNext, () =>
        opened.delete(stream),
      );
      opened.add(stream);
      if (left) leave();
      return stream;
    };
    const given = this.throughInterceptor(method, argument, options, checkStream, open);
    const later = isThenable(given) ? quiet(Promise.resolve(given)) : undefined;
    return leavable(readIntercepted(method, later ?? given, leave), leave);
  }

  /** For each server, in the order given: its state, its calls under way, and why its last dial failed. */
  stats(): ServerStats[] {
    return this.balancer.routes.map((route) => route.stats());
  }

  /**
   * Takes no new call, ends its streams of results, and waits for its other calls. It then closes the
   * endpoints that it has dialled.
   */
  async close(options?: StopOptions): Promise<void> {
    checkClose(options);
    const { balancer } = this;
    const force = (): void => {
      this.abortInterceptions(clientClosed());
      balancer.giveUpEach(clientClosed());
      void balancer.closeRoutes(true);
    };
    this.closing ??= this.drain();
    if (options?.force) force();
    await abortable(this.closing, options?.signal, force);
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private async drain(): Promise<void> {
    const { balancer, interceptions } = this;
    if (interceptions.size > 0) {
      const message = `the client closed, and its interceptor did not go on within ${balancer.closeMs} ms (timeouts.closeMs)`;
      const giveUp = (): void =>
        this.abortInterceptions(new UcxError("UCS_ERR_TIMED_OUT", message));
      const cancel = balancer.scheduler.after(balancer.closeMs, giveUp);
      await Promise.all([...interceptions].map(({ ended }) => ended)).finally(cancel);
    }
    balancer.giveUpEach(clientClosed(), ({ reader }) => reader);
    await balancer.drain();
    await balancer.closeRoutes(false);
  }

  private abortInterceptions(reason: UcxError): void {
    for (const each of this.interceptions) each.abort(inCall(each.call.method, reason));
  }

  /** The interceptor may wait or try again, so it gets a copy of the argument as it is now. Never throws. */
  private throughInterceptor(
    method: string,
    argument: unknown,
    options: CallOptions | undefined,
    check: (options: unknown) => void,
    start: (argument: unknown, call: ClientCall) => unknown,
  ): unknown {
    let call: ClientCall, copy;
    try {
      check(options);
      if (this.closing !== undefined) throw clientClosed();
      const metadata = metadataArgument(options?.metadata) ?? {};
      const timeoutMs = timeoutArgument(options?.timeoutMs) ?? this.timeoutMs;
      call = { method, metadata, signal: signalArgument(options), timeoutMs };
      copy = isAsyncIterable(argument) ? argument : this.balancer.copyOf(argument);
    } catch (error) {
      return Promise.reject(this.refuse(method, argument, options, error));
    }
    const uses = { count: 0 };
    let interception: Interception | undefined;
    const next = (value: unknown, given = call): unknown => {
      interception?.onNext();
      // The first call has read or ended the source, and a second would take it for an empty one.
      if (uses.count++ > 0 && value === argument && isAsyncIterable(value))
        throw inCall(method, invalid("a streamed argument can be sent only once"));
      return start(value, given);
    };
    let outcome;
    try {
      outcome = this.intercept?.(copy, call, next);
    } catch (error) {
      outcome = Promise.reject(error);
    }
    if (uses.count === 0 && isThenable(outcome)) {
      const waiting = (interception = new Interception(call, outcome, this.balancer.scheduler));
      this.interceptions.add(waiting);
      void waiting.ended.then(() => this.interceptions.delete(waiting));
      ({ outcome } = waiting);
    }
    if (uses.count > 0 || !isAsyncIterable(argument)) return outcome;
    const discardUnused = (result: unknown): void => {
      if (uses.count === 0 && !isAsyncIterable(result)) this.discard(argument, result);
    };
    const settled = Promise.resolve(outcome);
    return settled.finally(() => settled.then(discardUnused, discardUnused));
  }

  private startCall(
    method: string,
    argument: unknown,
    options: CallOptions | undefined,
    check: (options: unknown) => void,
  ): Promise<unknown> {
    try {
      if (options !== undefined) check(options);
      const copy = this.balancer.prepare(argument, false);
      if (this.tracer.active) return this.trace(method, copy, options, undefined, ignore);
      return this.start(method, copy, options, options?.metadata, undefined).outcome;
    } catch (error) {
      return Promise.reject(this.refuse(method, argument, options, error));
    }
  }

  private openStream(
    method: string,
    argument: unknown,
    options: CallOptions | undefined,
    check: (options: unknown) => void,
    onOver?: () => void,
  ): Results {
    const results = new ItemReader();
    const given = { signal: options?.signal, timeoutMs: options?.timeoutMs };
    let call: OutgoingCall | undefined;
    let start: () => Promise<unknown>;
    try {
      check(options);
      const copy = this.balancer.prepare(argument, true);
      const metadata = metadataArgument(options?.metadata);
      const onStart = (started: OutgoingCall): void => void (call = started);
      start = () =>
        this.tracer.active
          ? this.trace(method, copy, { ...given, metadata }, results, onStart)
          : (call = this.start(method, copy, given, metadata, results)).outcome;
    } catch (error) {
      start = () => {
        throw error;
      };
    }
    const begin = (): void => {
      try {
        void quiet(start()); // Its reader hears of a failure.
      } catch (error) {
        throw this.refuse(method, argument, given, error);
      }
    };
    const end = (): void => {
      call?.abandon();
      onOver?.();
    };
    return leavable(readResults(results, given.signal, begin, end), () => call?.abandon());
  }

  /** @internal */
  private trace(
    method: string,
    argument: Argument,
    options: CallOptions | undefined,
    results: ItemReader | undefined,
    onStart: (call: OutgoingCall) => void,
  ): Promise<unknown> {
    const metadata = metadataArgument(options?.metadata) ?? {};
    const run = (): Promise<unknown> => {
      const call = this.start(method, argument, options, metadata, results);
      onStart(call);
      return call.outcome;
    };
    return this.tracer.trace(run, { side: "client", method, metadata });
  }

  /**
   * Throws if the call does not start, and its source is then not taken over.
   * @internal
   */
  private start(
    method: string,
    argument: Argument,
    options: CallOptions | undefined,
    metadata: unknown,
    results: ItemReader | undefined,
  ): OutgoingCall {
    const { balancer } = this;
    const request = argument.toRequest(method, results !== undefined, metadata);
    const signal = signalArgument(options);
    const timeoutMs = timeoutArgument(options?.timeoutMs) ?? this.timeoutMs;
    if (balancer.isClosing) throw clientClosed();
    if (timeoutMs !== undefined && timeoutMs <= 0)
      throw new UcxError("UCS_ERR_TIMED_OUT", "no time was left (timeoutMs), and it did not run");
    const serial = balancer.nextSerial();
    const call = new OutgoingCall(balancer, serial, method, request, argument.source, results);
    if (signal !== undefined) call.watch(signal);
    if (timeoutMs !== undefined && timeoutMs < Infinity) call.setTimeout(timeoutMs);
    balancer.add(call);
    return call;
  }

  /** Gives what a call that has not started rejects with. */
  private refuse(
    method: unknown,
    argument: unknown,
    options: CallOptions | undefined,
    error: unknown,
  ): unknown {
    this.discard(argument, error);
    const isAbort = error === options?.signal?.reason;
    return isAbort || typeof method !== "string" ? error : inCall(method, error);
  }

  /** Ends the source of a call that `reason` has kept from starting. */
  private discard(argument: unknown, reason: unknown): void {
    const { balancer } = this;
    if (!isAsyncIterable(argument)) return;
    const onError = (error: unknown): void => {
      if (!isEchoOf(reason, error)) balancer.report(error);
    };
    void new Source(argument, balancer.captureContext, onError).release();
  }
}
