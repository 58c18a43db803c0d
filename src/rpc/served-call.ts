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
import type { PendingOperation } from "../protocols/peer/pending.js";
import { isThenable } from "../protocols/peer/reporter.js";
import { CallKind } from "../protocols/wire/frame-ids.js";
import type { Endpoint } from "../worker/endpoint.js";
import { createCall } from "./call.js";
import type { Callee } from "./callee.js";
import type { Dispatcher } from "./dispatcher.js";
import { isEchoOf, isEchoOfLeaving, MAX_NAME_SHOWN, packError, reportError } from "./failures.js";
import { sendMessage, sendNotice, type CallSend, type CallRecipient } from "./framing.js";
import { ItemReader, ItemWriter } from "./items.js";
import type { Outbound } from "./outbound.js";
import {
  asRequest,
  isAsyncIterable,
  oversize,
  packFor,
  peekMethod,
  sendsWholeErrors,
  Streams,
  unpackIfRoom,
  type RequestFields,
} from "./parcels.js";
import { Source } from "./source.js";

export const State = {
  /** Its request is on its way. */
  Arriving: 0,
  /** It waits for a place, for memory or for the thread's time. */
  Queued: 1,
  Running: 2,
  /** Its handler still runs, but nobody waits for the answer. */
  Abandoned: 3,
  /** Its answer waits for the lane. */
  Answering: 4,
  Over: 5,
} as const;
type State = (typeof State)[keyof typeof State];

export const Event = {
  /** The request is whole. */
  Request: 0,
  /** The request is decoded, or cannot be. */
  Start: 1,
  Returned: 2,
  Threw: 3,
  /** The lane has all of the answer. */
  Written: 4,
  /** The caller has aborted or is lost, its time is up, or the server closes by force. */
  Cancel: 5,
} as const;
type Event = (typeof Event)[keyof typeof Event];

type Action = "queue" | "run" | "answer" | "forget" | "drop" | "abort" | "discard" | "withdraw";
type Row = Readonly<Partial<Record<Event, readonly [State, Action]>>>;

/** An event that a row lacks changes nothing in that state. */
export const TRANSITIONS: Readonly<Record<State, Row>> = {
  [State.Arriving]: {
    [Event.Request]: [State.Queued, "queue"],
    [Event.Cancel]: [State.Over, "drop"],
  },
  [State.Queued]: {
    [Event.Start]: [State.Running, "run"],
    [Event.Cancel]: [State.Over, "drop"],
  },
  [State.Running]: {
    [Event.Returned]: [State.Answering, "answer"],
    [Event.Threw]: [State.Answering, "answer"],
    [Event.Cancel]: [State.Abandoned, "abort"],
  },
  [State.Abandoned]: {
    [Event.Returned]: [State.Over, "discard"],
    [Event.Threw]: [State.Over, "discard"],
  },
  [State.Answering]: {
    [Event.Written]: [State.Over, "forget"],
    [Event.Cancel]: [State.Over, "withdraw"],
  },
  [State.Over]: {},
};

const WAITING_FOR: Readonly<Record<State, string>> = {
  [State.Arriving]: "the rest of its argument",
  [State.Queued]: "earlier calls to finish",
  [State.Running]: "its handler",
  [State.Abandoned]: "its handler, though the call was aborted",
  [State.Answering]: "the peer to read its answer",
  [State.Over]: "nothing",
};

/** What the abort of a signal counts as in the thread's time, in items. */
const ABORT_ITEMS = 8;

/** One call that is served, from its first byte to its answer. */
export class ServedCall implements CallRecipient, Linked<ServedCall> {
  readonly previous: ServedCall | undefined = undefined;
  readonly next: ServedCall | undefined = undefined;
  private state: State = State.Arriving;
  /** Set while it is queued. */
  private request: Parcel | undefined = undefined;
  private method: string | undefined = undefined;
  /** The worker's room for decoded values, when that was last too little for the request. */
  private tooLittle: number | undefined = undefined;
  private cancellation: UcxError | undefined = undefined;
  /** Those of the handler's two signals that it has asked for. */
  private aborter: AbortController | undefined = undefined;
  private drainer: AbortController | undefined = undefined;
  private context: AsyncContext | undefined = undefined;
  private itemReader: ItemReader | undefined = undefined;
  private itemWriter: ItemWriter | undefined = undefined;
  private sending: CallSend | undefined = undefined;
  /** What the tracing channel waits for. */
  private traced: Deferred<unknown> | undefined = undefined;
  private onOver: (() => void) | undefined = undefined;
  private working = 0;

  constructor(
    private readonly callee: Callee,
    readonly dispatcher: Dispatcher,
    private readonly endpoint: Endpoint,
    readonly id: number,
    /** That of its request. */
    readonly length: number,
    /** On the scheduler's clock. */
    private readonly deadline: number | undefined,
  ) {}

  /** Whether `tryStart` is worth another try. */
  get mayFit(): boolean {
    return this.callee.peer.host.memory.roomToDecode > (this.tooLittle ?? -Infinity);
  }

  get reader(): ItemReader | undefined {
    return this.itemReader;
  }

  get writer(): ItemWriter | undefined {
    return this.itemWriter;
  }

  get signal(): AbortSignal {
    return (this.aborter ??= controllerWith(this.cancellation)).signal;
  }

  get draining(): AbortSignal {
    return (this.drainer ??= controllerWith(this.dispatcher.drainReason)).signal;
  }

  describe(): PendingOperation {
    const method = this.request ? peekMethod(this.request) : this.method;
    const waitingFor = WAITING_FOR[this.state];
    return { operation: "incoming call", waitingFor, ...(method !== undefined && { method }) };
  }

  onMessage(kind: CallKind, parcel: Parcel): void {
    if (kind === CallKind.Request) this.raise(Event.Request, parcel);
    else if (kind === CallKind.Cancel) this.cancel(this.callee.abortReason);
    else if (kind === CallKind.Argument) this.itemReader?.add(parcel);
    else this.itemReader?.end(false);
  }

  /** Gives false if the worker has no room for the request's value yet. */
  tryStart(): boolean {
    const { callee, deadline } = this;
    const { peer } = callee;
    // The caller has given up by now, and its word may wait behind the handler that held this call up.
    if (deadline !== undefined && deadline <= peer.host.scheduler.now()) {
      this.cancel(callee.abortReason);
      return true;
    }
    let request;
    try {
      const decoded = unpackIfRoom(peer, this.request as Parcel);
      if (decoded === undefined) {
        this.tooLittle = peer.host.memory.roomToDecode;
        return false;
      }
      request = asRequest(decoded.value);
      this.addWorking(decoded.weight + HANDLER_WEIGHT + OBJECT_WEIGHT);
    } catch (error) {
      request = error;
    }
    this.raise(Event.Start, request);
    return true;
  }

  onDrain(): void {
    this.abortSoon(this.drainer, this.dispatcher.drainReason);
  }

  cancel(reason: UcxError): void {
    this.raise(Event.Cancel, reason);
  }

  /** For a call that is cancelled. */
  whenOver(callback: () => void): void {
    if (this.state === State.Over) callback();
    else this.onOver = callback;
  }

  /** As `cancel`, but the caller still waits, and is told. */
  cutShort(reason: UcxError): void {
    const { peer } = this.callee;
    this.cancel(reason);
    if (this.context === undefined) sendNotice(peer, CallKind.Refused, this.id);
    else sendMessage(peer, CallKind.Thrown, this.id, this.packError(reason));
  }

  /** `value` is the request, the handler's outcome or the reason for cancelling. */
  private raise(event: Event, value?: unknown): void {
    const { callee } = this;
    const transition = TRANSITIONS[this.state][event];
    if (transition === undefined) return;
    this.state = transition[0];
    if (event === Event.Cancel) this.cancellation = value as UcxError;
    switch (transition[1]) {
      case "queue":
        this.request = value as Parcel;
        callee.enqueue(this);
        return;
      case "run":
        this.run(value);
        return;
      case "answer":
      case "discard":
        this.finish(event === Event.Returned ? CallKind.Result : CallKind.Thrown, value);
        return;
      case "forget":
        callee.forget(this);
        return;
      case "drop":
        this.request = undefined;
        callee.forget(this);
        callee.stopWaiting(this);
        return;
      case "abort":
        callee.forget(this);
        callee.abandoned.push(this);
        this.abortSoon(this.aborter, value);
        this.itemWriter?.stop();
        this.itemReader?.cut(true, value);
        return;
      case "withdraw":
        callee.forget(this);
        this.sending?.withdraw();
    }
  }

  /** The signal's listeners are the program's code, and thousands of calls can end together. */
  private abortSoon(controller: AbortController | undefined, reason: unknown): void {
    if (!controller) return;
    const { ready } = this.callee.peer.host.scheduler;
    const abort = (): void => this.context?.run((why) => controller.abort(why), reason);
    afterwards(() => ready.soon(abort, ABORT_ITEMS));
  }

  private get wholeErrors(): boolean {
    return sendsWholeErrors(this.callee.peer, this.dispatcher.service.sendStacks);
  }

  /** `request` is the error, if it could not be decoded. */
  private run(request: unknown): void {
    const { dispatcher } = this;
    const context = (this.context = dispatcher.newContext());
    this.request = undefined;
    dispatcher.onHandlerStart();
    this.callee.stopWaiting(this);
    if (!Array.isArray(request)) this.raise(Event.Threw, request);
    else if (dispatcher.service.tracer.active)
      context.run((fields) => this.trace(fields), request as RequestFields);
    else context.run((fields) => this.execute(fields), request as RequestFields);
  }

  private trace([method, streams, argument, metadata = {}]: RequestFields): void {
    const { promise } = (this.traced = new Deferred());
    const run = (): Promise<unknown> => {
      this.execute([method, streams, argument, metadata]);
      return promise;
    };
    const event = { side: "server", method, metadata, endpoint: this.endpoint } as const;
    this.dispatcher.service.tracer.trace(run, event).catch(ignore);
  }

  private execute(request: RequestFields): void {
    let event: Event = Event.Returned;
    let outcome;
    try {
      outcome = this.callHandler(request);
      if (isThenable(outcome)) {
        void this.await(outcome);
        this.dispatcher.gate.close(this);
        return;
      }
    } catch (error) {
      [event, outcome] = [Event.Threw, error];
    }
    this.raise(event, outcome);
  }

  private callHandler(request: RequestFields): unknown {
    const { 0: method, 1: streams, 2: argument, 3: metadata = {} } = request;
    const handler = this.dispatcher.service.handlers.get((this.method = method));
    if (handler === undefined) {
      const message = `the api has no method ${show(method.slice(0, MAX_NAME_SHOWN))}`;
      throw Object.assign(new TypeError(message), { code: "ERR_UNKNOWN_METHOD" });
    }
    const { scheduler } = this.callee.peer.host;
    const deadline =
      this.deadline === undefined
        ? undefined
        : Date.now() + Math.floor(this.deadline - scheduler.now());
    const call = createCall(this, method, this.endpoint, metadata, deadline);
    const result = handler(streams & Streams.Argument ? this.readArguments() : argument, call);
    return streams & Streams.Results ? this.writeResults(result) : result;
  }

  private readArguments(): AsyncIterable<unknown> {
    const { callee } = this;
    const reader = (this.itemReader = new ItemReader(callee.working));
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
    this.itemWriter = new ItemWriter({ peer, id, unsent, pack, checkRoom }, Flow.Items);
    if (this.cancellation) this.itemWriter.stop();
    await this.itemWriter.write(this.sourceOf(source));
  }

  private sourceOf(results: AsyncIterable<unknown>): Source {
    const { captureContext } = this.callee.peer.host.reporter;
    return new Source(results, captureContext, (error) => this.reportLate(error));
  }

  /** For an error that the caller will not hear of. */
  private reportLate(error: unknown): void {
    const { peer } = this.callee;
    if (!isEchoOf(this.cancellation, error) && !isEchoOfLeaving(peer, error))
      reportError(peer, error);
  }

  private async await(outcome: PromiseLike<unknown>): Promise<void> {
    let event: Event = Event.Returned;
    let value;
    try {
      value = await outcome;
    } catch (error) {
      [event, value] = [Event.Threw, error];
    }
    this.raise(event, value);
  }

  /** The handler is done. */
  private finish(kind: CallKind, value: unknown): void {
    if (kind === CallKind.Result) this.traced?.resolve(value);
    else this.traced?.reject(value);
    this.itemReader?.cut(true, new UcxError("UCS_ERR_CANCELED", "the call is over"));
    const stream = kind === CallKind.Result && isAsyncIterable(value) ? value : undefined;
    if (stream !== undefined) void this.sourceOf(stream).release();
    if (this.state === State.Over) {
      if (this.callee.abandoned.has(this)) this.callee.abandoned.remove(this);
      if (kind === CallKind.Thrown) this.reportLate(value);
      this.onOver?.();
    } else if (stream === undefined) this.answer(kind, value);
    else {
      const message = "the method gives a stream of results; use stream()";
      this.answer(CallKind.Thrown, new TypeError(message));
    }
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
    if (sending === undefined || sending.isWhole) this.raise(Event.Written);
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
        () => this.raise(Event.Written),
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

function controllerWith(reason: UcxError | undefined): AbortController {
  const controller = new AbortController();
  if (reason) controller.abort(reason);
  return controller;
}
