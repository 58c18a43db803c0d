// The serving side: one call, and all the calls from one peer.

import type { AsyncContext } from "../base/context.js";
import { malformed, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List, type Linked } from "../base/list.js";
import { afterwards, leavable } from "../base/operation.js";
import { eachIn, type Steps } from "../base/ready-queue.js";
import { show } from "../base/text.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import { HANDLER_WEIGHT } from "../protocols/peer/backlog.js";
import type { Peer } from "../protocols/peer/peer.js";
import { isThenable } from "../protocols/peer/reporter.js";
import { CallKind, Feature, FrameId } from "../protocols/wire/frame-ids.js";
import type { Endpoint } from "../worker/endpoint.js";
import { sendMessage, sendNotice, type Shipment } from "./framing.js";
import { ItemReader, ItemWriter } from "./items.js";
import {
  asRequest,
  forKeeping,
  isAsyncIterable,
  oversize,
  packFor,
  Streams,
  unpack,
  weightOf,
  type Request,
} from "./parcels.js";
import { packError } from "./remote-error.js";
import { Source } from "./source.js";
import type { CallTracer } from "./tracing.js";
import type { Call } from "./types.js";
import { OPENING_WINDOW, Tally, Window } from "./window.js";

export type Handler = (argument: unknown, call: Call) => unknown;

/** The server, as the calls of one peer need it. */
export interface Service {
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly tracer: CallTracer;
  readonly maxCallBytes: number;
  readonly sendStacks: boolean | undefined;
  newContext(): AsyncContext;
  /** Gives whether a handler may start at once, ahead of nobody. It then counts as running. */
  claimTurn(): boolean;
  /** Calls `takeTurn` when it is this peer's turn, and there is room for another handler. */
  requestTurn(callee: Callee): void;
  onHandlerDone(): void;
  onLost(callee: Callee): void;
}

/** One server's hold on one peer. */
interface Post {
  readonly service: Service;
  readonly endpoint: Endpoint;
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
class IncomingCall implements Linked<IncomingCall> {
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
  private working = 0;

  constructor(
    private readonly callee: Callee,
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

  prepareToWait(): void {
    this.request &&= forKeeping(this.request);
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

  private static run(this: void, call: IncomingCall): void {
    try {
      const outcome = call.dispatch(call.readRequest());
      if (isThenable(outcome)) void call.await(outcome);
      else call.finish(CallKind.Result, outcome);
    } catch (error) {
      call.finish(CallKind.Thrown, error);
    }
  }

  private get withStacks(): boolean {
    return this.post.service.sendStacks ?? this.callee.peer.route?.pipe.transport !== "ws";
  }

  private readRequest(): Request {
    const parcel = this.request as Parcel;
    this.request = undefined;
    this.addWorking(HANDLER_WEIGHT);
    const { value, weight } = unpack(this.callee.peer, parcel);
    this.addWorking(weightOf(weight));
    return asRequest(value);
  }

  private dispatch([method, streams, argument, metadata = {}]: Request): unknown {
    const { service, endpoint } = this.post;
    const call = new CallContext(this, endpoint, metadata);
    if (service.tracer.active) return this.trace(method, streams, argument, call);
    return this.handle(method, streams, argument, call);
  }

  private trace(method: string, streams: number, argument: unknown, call: Call): unknown {
    const { endpoint, metadata } = call;
    const run = async (): Promise<unknown> => await this.handle(method, streams, argument, call);
    return this.post.service.tracer.trace(run, { side: "server", method, metadata, endpoint });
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
    const { id, withStacks } = this;
    const outlet = { peer, tally: working, kind: CallKind.Item, id, withStacks };
    this.writer = new ItemWriter(new Source(source), outlet, OPENING_WINDOW);
    if (this.cancellation) this.writer.stop();
    await this.writer.write();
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
    this.reader?.cut(true, new UcxError("UCS_ERR_CANCELED", "the call is over"));
    if (kind === CallKind.Result && isAsyncIterable(value)) {
      void new Source(value).release();
      [kind, value] = [
        CallKind.Thrown,
        new TypeError("the method gives a stream of results; use stream()"),
      ];
    }
    if (!this.cancellation) this.answer(kind, value);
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
          ? packFor(callee.peer, value, this.withStacks)
          : this.packError(value);
    } catch (error) {
      [kind, parcel] = [CallKind.Thrown, this.packError(error)];
    }
    this.shipment = sendMessage(callee.peer, kind, this.id, parcel);
    if (this.shipment) this.watchShipment(this.shipment, weightOf(parcel.length));
    else callee.forget(this);
  }

  private watchShipment({ sent }: Shipment, weight: number): void {
    const { callee } = this;
    callee.working.add(weight);
    sent
      .then(
        () => callee.forget(this),
        (error: unknown) => this.cancellation ?? this.cutShort(error as UcxError),
      )
      .finally(() => {
        callee.working.add(-weight);
        callee.review();
      });
  }

  /** Never throws: the caller must hear something. */
  private packError(error: unknown): Parcel {
    const { peer } = this.callee;
    let message = "the handler's error is over limits.maxMessageBytes";
    try {
      const parcel = packError(error, this.withStacks);
      if (!oversize(peer, parcel)) return parcel;
    } catch {
      message = "the handler's error cannot be read";
    }
    return packError(message, false);
  }

  private addWorking(bytes: number): void {
    this.working += bytes;
    this.callee.working.add(bytes);
  }
}

/** The calls from one peer. They start in order, as far as the memory that they take allows. */
export class Callee {
  /** Requests and streamed arguments that the program has not been given. */
  readonly waiting: Tally;
  /** What handlers work on, and answers that are not yet written. */
  readonly working: Tally;
  private readonly window: Window;
  private readonly queued = new List<IncomingCall>();
  /** Those that are owed an answer. */
  private readonly calls = new IdTable<IncomingCall>();
  private post: Post | undefined = undefined;
  private serving = false;
  /** Whether it has asked its server for a turn, and not had it yet. */
  private inLine = false;
  private onAnswered: (() => void) | undefined = undefined;
  private callerAborted: UcxError | undefined = undefined;

  constructor(readonly peer: Peer) {
    this.waiting = new Tally(peer.host.memory);
    this.working = new Tally(peer.host.memory);
    this.window = new Window(peer, this.waiting, CallKind.Request, 0, OPENING_WINDOW);
  }

  get isServed(): boolean {
    return this.post !== undefined;
  }

  /** Each window lets one message of any length wait. This is where many of those stop. */
  get isFlooded(): boolean {
    const { memory } = this.peer.host;
    const { bytes } = this.waiting;
    return bytes > this.maxBytes || (memory.headroom < 0 && memory.isGreedy(bytes));
  }

  serve(service: Service, endpoint: Endpoint): void {
    this.post = { service, endpoint };
    this.serving = true;
    this.announce();
  }

  /** Tells the peer whether it is served, if it ever was, and once there is a lane. */
  announce(): void {
    const lane = this.post && this.peer.has(Feature.Calls) ? this.peer.answerLane() : undefined;
    lane?.begin(FrameId.Serving, 1).u8(Number(this.serving));
    lane?.commitAnswer();
  }

  /** Refuses new calls, and resolves once the others are answered. */
  drain(): Promise<void> {
    this.serving = false;
    this.announce();
    return new Promise((resolve) => {
      if (this.calls.size === 0) resolve();
      else this.onAnswered = resolve;
    });
  }

  /** The latest first, so that none starts in the room that an earlier one leaves. */
  cutShort(reason: UcxError): Steps {
    return eachIn([...this.calls.values()].reverse(), (call) => {
      if (this.calls.get(call.id)) call.cutShort(reason);
    });
  }

  /** Another server may take over. */
  release(): void {
    this.post = undefined;
    this.inLine = false;
  }

  onMessage(kind: CallKind, id: number, parcel: Parcel): void {
    if (kind === CallKind.Request) this.onRequest(id, parcel);
    else if (kind === CallKind.Argument) this.calls.get(id)?.onArgument(parcel);
    else if (kind === CallKind.ArgumentsEnd) this.calls.get(id)?.onArgumentsEnd();
    else {
      const message = `${this.peer.name}: the caller aborted the call`;
      this.calls
        .get(id)
        ?.cancel((this.callerAborted ??= new UcxError("UCS_ERR_CANCELED", message)));
    }
  }

  /** A request that does not run gives its credit back. */
  skipRequest(length: number): void {
    this.window.arrive(weightOf(length));
    this.window.consume(weightOf(length));
    this.review();
  }

  onItemCredit(id: number, weight: number): void {
    this.calls.get(id)?.onItemCredit(weight);
  }

  /** Gives whether it has a call for this server, which then follows with `startNext`. */
  takeTurn(service: Service): boolean {
    if (service !== this.post?.service) return false;
    this.inLine = false;
    if (this.queued.first !== undefined && !this.isSaturated) return true;
    this.review();
    return false;
  }

  startNext(): void {
    const call = this.queued.first as IncomingCall;
    this.dequeue(call);
    call.start();
    this.review();
  }

  forget(call: IncomingCall): void {
    if (this.calls.get(call.id) !== call) return;
    this.calls.delete(call.id);
    this.peer.refs.release();
    if (this.calls.size === 0) this.onAnswered?.();
    if (!this.queued.has(call)) return;
    this.dequeue(call);
    afterwards(this.review);
  }

  /** Goes on as far as there is room now. */
  readonly review = (): void => {
    const { peer, post } = this;
    if (this.isSaturated) {
      const { memory } = peer.host;
      if (memory.crowded && !peer.ended) memory.whenRelieved(this.review);
      return;
    }
    this.window.refill();
    if (!post || this.inLine || this.queued.first === undefined) return;
    this.inLine = true;
    post.service.requestTurn(this);
  };

  *onEnd(reason: UcxError): Steps {
    this.peer.host.memory.stopWaiting(this.review);
    this.window.close();
    yield* eachIn(this.calls.values(), (call) => call.cancel(reason));
    this.post?.service.onLost(this);
  }

  private get maxBytes(): number {
    return this.post?.service.maxCallBytes ?? Infinity;
  }

  private get isSaturated(): boolean {
    const { bytes } = this.working;
    return this.peer.ended || bytes >= this.maxBytes || this.peer.host.memory.isGreedy(bytes);
  }

  private onRequest(id: number, request: Parcel): void {
    const { peer, post, calls } = this;
    if (!Number.isSafeInteger(id)) throw malformed("the id of a call is too large");
    if (calls.get(id)) throw malformed("two calls have one id");
    if (!post || !this.serving || peer.lifecycle.refusal) {
      sendNotice(peer, CallKind.Refused, id);
      this.skipRequest(request.length);
      return;
    }
    const call = new IncomingCall(this, post, id, request);
    this.window.arrive(call.weight);
    calls.add(id, call);
    peer.refs.hold();
    if (this.queued.first === undefined && !this.isSaturated && post.service.claimTurn()) {
      this.window.consume(call.weight);
      call.start();
    } else {
      call.prepareToWait();
      this.queued.push(call);
    }
    this.review();
  }

  private dequeue(call: IncomingCall): void {
    this.queued.remove(call);
    this.window.consume(call.weight);
  }
}
