// One call that is served: its handler, its streams and its answer.

import type { AsyncContext } from "../base/context.js";
import { ignore, UcxError } from "../base/errors.js";
import type { Linked } from "../base/list.js";
import { afterwards, Deferred, leavable } from "../base/operation.js";
import { show } from "../base/text.js";
import {
  Flow,
  HANDLER_WEIGHT,
  OBJECT_WEIGHT,
  FLOW_KINDS,
  weightOf,
} from "../protocols/flow/flows.js";
import { Window } from "../protocols/flow/window.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import { isThenable } from "../protocols/peer/reporter.js";
import { CallKind } from "../protocols/wire/frame-ids.js";
import type { Endpoint } from "../worker/endpoint.js";
import type { Callee, Dispatcher } from "./callee.js";
import { isEchoOf, packError, reportError } from "./failures.js";
import { sendMessage, sendNotice, type CallSend, type CallRecipient } from "./framing.js";
import { ItemReader, ItemWriter } from "./items.js";
import type { Outbound } from "./outbound.js";
import {
  asRequest,
  isAsyncIterable,
  oversize,
  packFor,
  Streams,
  unpackIfRoom,
  type RequestFields,
} from "./parcels.js";
import { Source } from "./source.js";
import type { Call } from "./types.js";

export type Handler = (argument: unknown, call: Call) => unknown;

const MAX_NAME_SHOWN = 100;

/** A handler's second argument. A signal is dear, so it is made only if it is asked for. */
class CallContext implements Call {
  readonly #call: ServedCall;

  constructor(
    call: ServedCall,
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
 * A call's request arrives, is queued and is decoded, and then its handler runs. Apart from that the
 * call is owed an answer, until one is written or it is cancelled.
 */
export class ServedCall implements CallRecipient, Linked<ServedCall> {
  readonly previous: ServedCall | undefined = undefined;
  readonly next: ServedCall | undefined = undefined;
  /** Set from its arrival until it is decoded. */
  private request: Parcel | undefined = undefined;
  /** Set from then until the handler is called. */
  private decoded: RequestFields | { readonly error: unknown } | undefined = undefined;
  /** The worker's room for decoded values, when that was last too little for the request. */
  private tooLittle = -Infinity;
  private cancellation: UcxError | undefined = undefined;
  private controller: AbortController | undefined = undefined;
  private context: AsyncContext | undefined = undefined;
  #reader: ItemReader | undefined = undefined;
  #writer: ItemWriter | undefined = undefined;
  private sending: CallSend | undefined = undefined;
  /** What the tracing channel waits for. */
  private traced: Deferred<unknown> | undefined = undefined;
  private working = 0;

  constructor(
    private readonly callee: Callee,
    private readonly dispatcher: Dispatcher,
    private readonly endpoint: Endpoint,
    readonly id: number,
    /** That of its request. */
    readonly length: number,
  ) {}

  get hasStarted(): boolean {
    return this.context !== undefined;
  }

  /** Whether `decode` is worth another try. */
  get mayFit(): boolean {
    return this.callee.peer.host.memory.roomToDecode > this.tooLittle;
  }

  get reader(): ItemReader | undefined {
    return this.#reader;
  }

  get writer(): ItemWriter | undefined {
    return this.#writer;
  }

  get signal(): AbortSignal {
    if (!this.controller) {
      this.controller = new AbortController();
      if (this.cancellation) this.controller.abort(this.cancellation);
    }
    return this.controller.signal;
  }

  onMessage(kind: CallKind, parcel: Parcel): void {
    if (this.cancellation) return;
    if (kind === CallKind.Argument) this.#reader?.add(parcel);
    else if (kind === CallKind.ArgumentsEnd) this.#reader?.end(false);
    else if (kind === CallKind.Cancel) this.cancel(this.callee.abortReason);
    else {
      this.request = parcel;
      this.callee.enqueue(this);
    }
  }

  /** Gives false if the worker has no room for the request's value yet. Otherwise `start` has to follow. */
  decode(): boolean {
    const { peer } = this.callee;
    try {
      const decoded = unpackIfRoom(peer, this.request as Parcel);
      if (!decoded) {
        this.tooLittle = peer.host.memory.roomToDecode;
        return false;
      }
      this.addWorking(decoded.weight);
      this.decoded = asRequest(decoded.value);
    } catch (error) {
      this.decoded = { error };
    }
    this.request = undefined;
    this.addWorking(HANDLER_WEIGHT + OBJECT_WEIGHT);
    this.context = this.dispatcher.newContext();
    return true;
  }

  start(): void {
    this.context?.run(ServedCall.run, this);
  }

  /** Nobody waits for the answer any more. */
  cancel(reason: UcxError): void {
    const { controller, context } = this;
    this.cancellation = reason;
    this.request = undefined;
    this.callee.forget(this);
    if (controller && this.working > 0)
      afterwards(() => context?.run((why) => controller.abort(why), reason));
    this.sending?.withdraw();
    this.#writer?.stop();
    this.#reader?.cut(true, reason);
  }

  /** As `cancel`, but the caller still waits, and is told. */
  cutShort(reason: UcxError): void {
    const { peer } = this.callee;
    this.cancel(reason);
    if (!this.hasStarted) sendNotice(peer, CallKind.Refused, this.id);
    else sendMessage(peer, CallKind.Thrown, this.id, this.packError(reason));
  }

  private static readonly run = (call: ServedCall): void => {
    const { decoded } = call;
    call.decoded = undefined;
    if (Array.isArray(decoded)) call.dispatch(decoded);
    else call.finish(CallKind.Thrown, decoded?.error);
  };

  /** An error's fields and stack can hold secrets, so by default they stay in this process. */
  private get wholeErrors(): boolean {
    const transport = this.callee.peer.route?.pipe.transport;
    return this.dispatcher.service.sendStacks ?? (transport === "self" || transport === "shm");
  }

  private dispatch([method, streams, argument, metadata = {}]: RequestFields): void {
    const call = new CallContext(this, this.endpoint, metadata);
    if (this.dispatcher.service.tracer.active) this.trace(method, streams, argument, call);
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
    this.dispatcher.service.tracer.trace(run, event).catch(ignore);
  }

  private execute(method: string, streams: number, argument: unknown, call: Call): void {
    let kind: CallKind = CallKind.Result;
    let outcome;
    try {
      outcome = this.handle(method, streams, argument, call);
      if (isThenable(outcome)) {
        void this.await(outcome);
        this.dispatcher.gate.close(this);
        return;
      }
    } catch (error) {
      [kind, outcome] = [CallKind.Thrown, error];
    }
    this.finish(kind, outcome);
  }

  private handle(method: string, streams: number, argument: unknown, call: Call): unknown {
    const handler = this.dispatcher.service.handlers.get(method);
    if (!handler) {
      const message = `the api has no method ${show(method.slice(0, MAX_NAME_SHOWN))}`;
      throw Object.assign(new TypeError(message), { code: "ERR_UNKNOWN_METHOD" });
    }
    const result = handler(streams & Streams.Argument ? this.readArguments() : argument, call);
    return streams & Streams.Results ? this.writeResults(result) : result;
  }

  private readArguments(): AsyncIterable<unknown> {
    const { callee } = this;
    const reader = (this.#reader = new ItemReader(callee.working));
    reader.attach(callee.peer, new Window(callee.peer, Flow.Arguments, this.id, callee.arguments));
    if (this.cancellation) reader.cut(true, this.cancellation);
    // The least window is never refused to a handler that waits, so it is paid for in advance.
    this.addWorking(weightOf(FLOW_KINDS[Flow.Arguments].least));
    return leavable(reader.read(), () => reader.cut(false));
  }

  private async writeResults(result: unknown): Promise<void> {
    const { callee, id, wholeErrors } = this;
    const { peer, unsent } = callee;
    const source = await result;
    if (!isAsyncIterable(source))
      throw new TypeError("the method gives one result, and no async iterable; use call()");
    const pack = (value: unknown): Outbound => packFor(peer, value, wholeErrors);
    const checkRoom = (length: number): void => callee.checkRoom(length);
    this.#writer = new ItemWriter({ peer, id, unsent, pack, checkRoom }, Flow.Items);
    if (this.cancellation) this.#writer.stop();
    await this.#writer.write(this.sourceOf(source));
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
    this.#reader?.cut(true, new UcxError("UCS_ERR_CANCELED", "the call is over"));
    const stream = kind === CallKind.Result && isAsyncIterable(value) ? value : undefined;
    if (stream) void this.sourceOf(stream).release();
    if (this.cancellation) {
      if (kind === CallKind.Thrown) this.reportLate(value);
    } else if (stream) {
      const message = "the method gives a stream of results; use stream()";
      this.answer(CallKind.Thrown, new TypeError(message));
    } else this.answer(kind, value);
    this.addWorking(-this.working);
    this.dispatcher.onHandlerDone();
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
    const sending = (this.sending = sendMessage(callee.peer, kind, this.id, parcel));
    if (sending === undefined || sending.isWhole) callee.forget(this);
    else if (kind === CallKind.Thrown) this.keepAnswer(sending, parcel, { error: value });
    else {
      try {
        if (parcel.length > OBJECT_WEIGHT) callee.checkRoom(parcel.length);
        this.keepAnswer(sending, parcel, undefined);
      } catch (error) {
        sending.withdraw();
        this.answer(CallKind.Thrown, error);
      }
    }
  }

  private keepAnswer(
    sending: CallSend,
    { length }: Parcel,
    thrown: { error: unknown } | undefined,
  ): void {
    const { callee } = this;
    callee.unsent.addInUse(length + OBJECT_WEIGHT);
    sending.sent
      .then(
        () => callee.forget(this),
        (error: unknown) => this.cancellation ?? this.cutShort(error as UcxError),
      )
      .finally(() => {
        if (sending.withdraw() && thrown) this.reportLate(thrown.error);
        callee.unsent.addInUse(-length - OBJECT_WEIGHT);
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
    this.callee.working.addDecoded(bytes);
  }
}
