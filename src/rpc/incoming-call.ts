// One call that is served: its handler, its streams and its answer.

import type { AsyncContext } from "../base/context.js";
import { ignore, UcxError } from "../base/errors.js";
import type { Linked } from "../base/list.js";
import { afterwards, Deferred, leavable } from "../base/operation.js";
import { show } from "../base/text.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import { HANDLER_WEIGHT } from "../protocols/peer/backlog.js";
import type { Peer } from "../protocols/peer/peer.js";
import { isThenable } from "../protocols/peer/reporter.js";
import { CallKind } from "../protocols/wire/frame-ids.js";
import type { Endpoint } from "../worker/endpoint.js";
import { isEchoOf, packError, reportError } from "./failures.js";
import { sendMessage, sendNotice, type Shipment } from "./framing.js";
import type { Gate } from "./gate.js";
import { ItemReader, ItemWriter } from "./items.js";
import type { Outbound } from "./outbound.js";
import {
  asRequest,
  isAsyncIterable,
  oversize,
  packFor,
  Streams,
  unpack,
  weightOf,
  type Request,
} from "./parcels.js";
import { Source } from "./source.js";
import type { CallTracer } from "./tracing.js";
import type { Call } from "./types.js";
import { OPENING_WINDOW, Window, type Tally } from "./window.js";

export type Handler = (argument: unknown, call: Call) => unknown;

/** The server, as one call needs it. */
export interface Provider {
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly tracer: CallTracer;
  readonly gate: Gate;
  readonly sendStacks: boolean | undefined;
  newContext(): AsyncContext;
  onHandlerDone(): void;
}

/** One server's hold on one peer. */
export interface Post<S extends Provider = Provider> {
  readonly service: S;
  readonly endpoint: Endpoint;
}

/** The calls from one peer, as one of them needs them. */
export interface CallKeeper {
  readonly peer: Peer;
  readonly waiting: Tally;
  readonly working: Tally;
  readonly isFlooded: boolean;
  forget(call: IncomingCall): void;
  review(): void;
}

const MAX_NAME_SHOWN = 100;

/** A handler's second argument. A signal is dear, so it is made only if it is asked for. */
class CallContext implements Call {
  readonly #call: IncomingCall;

  constructor(
    call: IncomingCall,
    readonly endpoint: Endpoint,
    readonly metadata: Record<string, string>,
  ) {
    this.#call = call;
  }

  get signal(): AbortSignal {
    return this.#call.signal;
  }
}

/**
 * A call is queued, and then its handler runs. Apart from that it is owed an answer until one is
 * written or it is cancelled.
 */
export class IncomingCall implements Linked<IncomingCall> {
  readonly previous: IncomingCall | undefined = undefined;
  readonly next: IncomingCall | undefined = undefined;
  readonly weight: number;
  /** Undefined once it has started. */
  private request: Parcel | undefined;
  private cancellation: UcxError | undefined = undefined;
  private controller: AbortController | undefined = undefined;
  private context: AsyncContext | undefined = undefined;
  private reader: ItemReader | undefined = undefined;
  private writer: ItemWriter | undefined = undefined;
  private shipment: Shipment | undefined = undefined;
  /** What the tracing channel waits for. */
  private traced: Deferred<unknown> | undefined = undefined;
  private working = 0;

  constructor(
    private readonly callee: CallKeeper,
    private readonly post: Post,
    readonly id: number,
    request: Parcel,
  ) {
    this.request = request;
    this.weight = weightOf(request.length);
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      if (this.cancellation) this.controller.abort(this.cancellation);
    }
    return this.controller.signal;
  }

  start(): void {
    (this.context = this.post.service.newContext()).run(IncomingCall.run, this);
  }

  onArgument(item: Parcel): void {
    const { reader, callee } = this;
    if (item.length <= OPENING_WINDOW || reader?.isAwaited || !callee.isFlooded) reader?.add(item);
    else {
      const message =
        "more streamed arguments wait than maxCallBytes or limits.maxWorkerBytes allows";
      this.cutShort(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message));
    }
  }

  onArgumentsEnd(): void {
    this.reader?.end(false);
  }

  onItemCredit(weight: number): void {
    this.writer?.grant(weight);
  }

  /** Nobody waits for the answer any more. */
  cancel(reason: UcxError): void {
    const { controller, context } = this;
    this.cancellation = reason;
    this.callee.forget(this);
    if (controller && this.working > 0)
      afterwards(() => context?.run((why) => controller.abort(why), reason));
    this.shipment?.withdraw();
    this.writer?.stop();
    this.reader?.cut(true, reason);
  }

  /** As `cancel`, but the caller still waits, and is told. */
  cutShort(reason: UcxError): void {
    const { peer } = this.callee;
    this.cancel(reason);
    if (this.request) sendNotice(peer, CallKind.Refused, this.id);
    else sendMessage(peer, CallKind.Thrown, this.id, this.packError(reason));
  }

  private static readonly run = (call: IncomingCall): void => {
    try {
      call.dispatch(call.readRequest());
    } catch (error) {
      call.finish(CallKind.Thrown, error);
    }
  };

  /** An error's fields and stack can hold secrets, so by default they stay in this process. */
  private get wholeErrors(): boolean {
    const transport = this.callee.peer.route?.pipe.transport;
    return this.post.service.sendStacks ?? (transport === "self" || transport === "shm");
  }

  private readRequest(): Request {
    const parcel = this.request as Parcel;
    this.request = undefined;
    this.addWorking(HANDLER_WEIGHT);
    const { value, weight } = unpack(this.callee.peer, parcel);
    this.addWorking(weightOf(weight));
    return asRequest(value);
  }

  private dispatch([method, streams, argument, metadata = {}]: Request): void {
    const { service, endpoint } = this.post;
    const call = new CallContext(this, endpoint, metadata);
    if (service.tracer.active) this.trace(method, streams, argument, call);
    else this.execute(method, streams, argument, call);
  }

  private trace(method: string, streams: number, argument: unknown, call: Call): void {
    const { endpoint, metadata } = call;
    const { promise } = (this.traced = new Deferred());
    const run = (): Promise<unknown> => {
      this.execute(method, streams, argument, call);
      return promise;
    };
    const event = { side: "server", method, metadata, endpoint } as const;
    this.post.service.tracer.trace(run, event).catch(ignore);
  }

  private execute(method: string, streams: number, argument: unknown, call: Call): void {
    let kind: CallKind = CallKind.Result;
    let outcome;
    try {
      outcome = this.handle(method, streams, argument, call);
      if (isThenable(outcome)) {
        void this.await(outcome);
        this.post.service.gate.close(this);
        return;
      }
    } catch (error) {
      [kind, outcome] = [CallKind.Thrown, error];
    }
    this.finish(kind, outcome);
  }

  private handle(method: string, streams: number, argument: unknown, call: Call): unknown {
    const handler = this.post.service.handlers.get(method);
    if (!handler) {
      const message = `the api has no method ${show(method.slice(0, MAX_NAME_SHOWN))}`;
      throw Object.assign(new TypeError(message), { code: "ERR_UNKNOWN_METHOD" });
    }
    const result = handler(streams & Streams.Argument ? this.readArguments() : argument, call);
    return streams & Streams.Results ? this.writeResults(result) : result;
  }

  private readArguments(): AsyncIterable<unknown> {
    const { peer, waiting, working } = this.callee;
    const reader = (this.reader = new ItemReader(working));
    reader.attach(peer, new Window(peer, waiting, CallKind.Argument, this.id, 0));
    this.addWorking(OPENING_WINDOW);
    return leavable(reader.read(), () => reader.cut(false));
  }

  private async writeResults(result: unknown): Promise<void> {
    const { peer, working } = this.callee;
    const source = await result;
    if (!isAsyncIterable(source))
      throw new TypeError("the method gives one result, and no async iterable; use call()");
    const { id, wholeErrors } = this;
    const outlet = { peer, tally: working, kind: CallKind.Item, id, wholeErrors };
    this.writer = new ItemWriter(this.sourceOf(source), outlet, OPENING_WINDOW);
    if (this.cancellation) this.writer.stop();
    await this.writer.write();
  }

  private sourceOf(results: AsyncIterable<unknown>): Source {
    const { captureContext } = this.callee.peer.host.reporter;
    return new Source(results, captureContext, (error) => this.reportLate(error));
  }

  /** For an error that the caller will not hear of. */
  private reportLate(error: unknown): void {
    const { peer } = this.callee;
    // A handler that calls back or sends to a caller that has left fails with the endpoint's refusal.
    if (!isEchoOf(this.cancellation, error) && !isEchoOf(peer.lifecycle.refusal, error))
      reportError(peer, error);
  }

  private async await(outcome: PromiseLike<unknown>): Promise<void> {
    let kind: CallKind = CallKind.Result;
    let value;
    try {
      value = await outcome;
    } catch (error) {
      [kind, value] = [CallKind.Thrown, error];
    }
    this.finish(kind, value);
  }

  private finish(kind: CallKind, value: unknown): void {
    if (kind === CallKind.Result) this.traced?.resolve(value);
    else this.traced?.reject(value);
    this.reader?.cut(true, new UcxError("UCS_ERR_CANCELED", "the call is over"));
    const stream = kind === CallKind.Result && isAsyncIterable(value) ? value : undefined;
    if (stream) void this.sourceOf(stream).release();
    if (this.cancellation) {
      if (kind === CallKind.Thrown) this.reportLate(value);
    } else if (stream) {
      const message = "the method gives a stream of results; use stream()";
      this.answer(CallKind.Thrown, new TypeError(message));
    } else this.answer(kind, value);
    this.addWorking(-this.working);
    this.callee.review();
    this.post.service.onHandlerDone();
  }

  private answer(kind: CallKind, value: unknown): void {
    const { callee } = this;
    let parcel;
    try {
      parcel =
        kind === CallKind.Result
          ? packFor(callee.peer, value, this.wholeErrors)
          : this.packError(value);
    } catch (error) {
      [kind, value, parcel] = [CallKind.Thrown, error, this.packError(error)];
    }
    this.shipment = sendMessage(callee.peer, kind, this.id, parcel);
    const thrown = kind === CallKind.Thrown ? { error: value } : undefined;
    if (this.shipment) this.watchShipment(this.shipment, weightOf(parcel.length), thrown);
    else callee.forget(this);
  }

  private watchShipment(shipment: Shipment, weight: number, thrown?: { error: unknown }): void {
    const { callee } = this;
    callee.working.add(weight);
    shipment.sent
      .then(
        () => callee.forget(this),
        (error: unknown) => this.cancellation ?? this.cutShort(error as UcxError),
      )
      .finally(() => {
        if (shipment.withdraw() && thrown) this.reportLate(thrown.error);
        callee.working.add(-weight);
        callee.review();
      });
  }

  /** Never throws: the caller must hear something. What it cannot be told goes to `onError`. */
  private packError(error: unknown): Outbound {
    const { peer } = this.callee;
    let message = "the handler's error is over limits.maxMessageBytes";
    try {
      const parcel = packError(error, this.wholeErrors, (loss) => reportError(peer, loss));
      if (!oversize(peer, parcel)) return parcel;
    } catch {
      message = "the handler's error cannot be read";
    }
    reportError(peer, error);
    return packError(message, false);
  }

  private addWorking(bytes: number): void {
    this.working += bytes;
    this.callee.working.add(bytes);
  }
}
