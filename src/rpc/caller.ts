// The calling side: one call, and all the calls to one peer.

import type { CaptureContext } from "../base/context.js";
import { malformed, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List, type Linked } from "../base/list.js";
import { afterwards } from "../base/operation.js";
import { eachIn, IDLE, Job, type Steps, type Work } from "../base/ready-queue.js";
import type { Scheduler } from "../base/scheduler.js";
import { unwatchSignal, watchSignal, type Abortable } from "../base/signals.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { CallKind } from "../protocols/wire/frame-ids.js";
import { asRemoteError, isEchoOf, isHandlersOwn, reportError } from "./failures.js";
import { sendMessage, sendNotice, type Shipment } from "./framing.js";
import { decodeFrom, ItemWriter, type ItemReader } from "./items.js";
import type { Outbound } from "./outbound.js";
import { NOTHING, oversize, weightOf } from "./parcels.js";
import { Source } from "./source.js";
import { OPENING_WINDOW, Tally, Window } from "./window.js";

/** The client, as its calls need it. */
export interface CallOwner {
  readonly captureContext: CaptureContext;
  /** Takes an error that no call is left to reject with. */
  report(error: unknown): void;
  onSettled(call: OutgoingCall): void;
  /** The call is known not to have run, and so may go to another peer. */
  onTurnedAway(call: OutgoingCall, reason: UcxError): void;
}

interface Flight {
  readonly caller: Caller;
  readonly id: number;
  readonly shipment: Shipment | undefined;
}

/** A call waits in a list, for a peer or for its credit; then it is in flight; then it is settled. */
export class OutgoingCall implements Abortable, Linked<OutgoingCall> {
  readonly previous: OutgoingCall | undefined = undefined;
  readonly next: OutgoingCall | undefined = undefined;
  readonly outcome: Promise<unknown>;
  private resolve!: (value: unknown) => void;
  private reject!: (reason: unknown) => void;
  private list: List<OutgoingCall> | undefined = undefined;
  private since = 0;
  private flight: Flight | undefined = undefined;
  private writer: ItemWriter | undefined = undefined;
  private signal: AbortSignal | undefined = undefined;
  private readonly upload: Source | undefined;
  private failure: unknown = undefined;
  private hasRun = false;
  private settled = false;

  constructor(
    private readonly owner: CallOwner,
    /** Counts the calls of its owner. */
    readonly serial: number,
    readonly request: Outbound,
    source: AsyncIterable<unknown> | undefined,
    readonly results: ItemReader | undefined,
  ) {
    this.upload =
      source && new Source(source, owner.captureContext, (error) => this.onSourceError(error));
    this.outcome = new Promise((resolve, reject) => {
      this.resolve = resolve;
      this.reject = reject;
    });
  }

  /** When it joined its list. */
  get waitingSince(): number {
    return this.since;
  }

  watch(signal: AbortSignal, scheduler: Scheduler): void {
    watchSignal((this.signal = signal), this, scheduler);
  }

  waitIn(list: List<OutgoingCall>, now = 0): void {
    this.leave();
    this.since = now;
    (this.list = list).push(this);
  }

  depart(caller: Caller, id: number): void {
    const { peer, tally } = caller;
    this.leave();
    this.results?.attach(peer, new Window(peer, tally, CallKind.Item, id, OPENING_WINDOW));
    const shipment = sendMessage(peer, CallKind.Request, id, this.request);
    this.flight = { caller, id, shipment };
    if (shipment) this.watchShipment(this.flight, shipment);
  }

  abort(reason: unknown): void {
    if (this.settled) return;
    this.cancel();
    this.results?.cut(true, reason);
    this.fail(reason);
  }

  /** The program has left the stream of results. */
  abandon(): void {
    this.cancel();
    this.results?.cut(false);
    this.succeed(undefined);
    const unheard = this.results?.takeUnheard();
    if (isHandlersOwn(unheard)) this.owner.report(unheard);
  }

  turnAway(reason: UcxError): void {
    this.leave();
    this.owner.onTurnedAway(this, reason);
  }

  onLost(reason: UcxError): void {
    if (!this.hasRun && this.flight?.shipment?.withdraw()) this.turnAway(reason);
    else this.fail(reason);
  }

  onMessage(peer: Peer, kind: CallKind, parcel: Parcel): void {
    if (kind === CallKind.Item) {
      this.hasRun = true;
      this.results?.add(parcel);
    } else if (kind === CallKind.Refused) {
      if (this.hasRun) throw malformed("a call is refused after it has begun");
      this.turnAway(notServing(peer));
    } else {
      try {
        const { value } = decodeFrom(peer, parcel);
        if (kind === CallKind.Result) this.succeed(value);
        else this.fail(asRemoteError(value));
      } catch (error) {
        this.fail(error);
      }
    }
  }

  /** The source is opened only when the handler reads it, so a call that is turned away still has it whole. */
  onArgumentCredit(weight: number): void {
    const { flight, upload } = this;
    if (this.writer || !flight || !upload) {
      this.writer?.grant(weight);
      return;
    }
    const { caller, id } = flight;
    const { peer, tally } = caller;
    const outlet = { peer, tally, kind: CallKind.Argument, id, wholeErrors: true };
    const writer = new ItemWriter(upload, outlet, weight);
    this.writer = writer;
    this.hasRun = true;
    upload.inContext(() => {
      writer.write().then(
        (whole) => whole && sendMessage(peer, CallKind.ArgumentsEnd, id, NOTHING),
        (error: unknown) => this.onSourceError(error),
      );
    });
  }

  private onSourceError(error: unknown): void {
    if (!this.settled) this.abort(error);
    else if (!isEchoOf(this.failure, error)) this.owner.report(error);
  }

  private watchShipment(flight: Flight, shipment: Shipment): void {
    const { lifecycle } = flight.caller.peer;
    shipment.sent.catch((reason: unknown) => {
      if (this.flight !== flight) return;
      if (lifecycle.refusal) this.turnAway(lifecycle.refusal);
      else this.abort(reason);
    });
  }

  private cancel(): void {
    const { flight } = this;
    if (flight && !flight.shipment?.withdraw())
      sendNotice(flight.caller.peer, CallKind.Cancel, flight.id);
  }

  private succeed(value: unknown): void {
    if (!this.settle()) return;
    this.results?.end(false);
    this.resolve(value);
  }

  private fail(reason: unknown): void {
    if (!this.settle()) return;
    this.results?.end(true, reason);
    this.failure = reason;
    this.reject(reason);
  }

  private settle(): boolean {
    if (this.settled) return false;
    this.settled = true;
    this.leave();
    this.request.release();
    this.writer?.stop();
    void this.upload?.release();
    if (this.signal) unwatchSignal(this.signal, this);
    this.owner.onSettled(this);
    return true;
  }

  private leave(): void {
    const { list, flight } = this;
    this.list = this.flight = undefined;
    list?.remove(this);
    flight?.shipment?.withdraw();
    flight?.caller.forget(flight.id);
  }
}

function notServing({ name }: Peer): UcxError {
  return new UcxError(
    "UCS_ERR_REJECTED",
    `${name}: its server has closed, and the call did not run`,
  );
}

/** Why there can be no calls with this peer, in either direction. */
export function whyUnsupported(peer: Peer): UcxError | undefined {
  if (peer.isUcxjs) return undefined;
  return new UcxError("UCS_ERR_UNSUPPORTED", `${peer.name}: the peer speaks only UCX's protocol`);
}

/** The calls to one peer, of all clients. They leave in order, as far as the peer's window lets them. */
export class Caller implements Work {
  readonly tally: Tally;
  private readonly queued = new List<OutgoingCall>();
  private readonly inFlight = new IdTable<OutgoingCall>();
  private readonly observers = new Set<() => void>();
  private readonly sending: Job;
  private credit = OPENING_WINDOW;
  private lastId = 0;

  constructor(readonly peer: Peer) {
    this.tally = new Tally(peer.host.memory);
    this.sending = new Job(peer.host.scheduler.ready, this);
  }

  /** Why it takes no call, and never will. */
  get refusal(): UcxError | undefined {
    return whyUnsupported(this.peer) ?? this.peer.lifecycle.refusal;
  }

  get isIdle(): boolean {
    return this.inFlight.size === 0 && this.queued.first === undefined;
  }

  /** Calls back once, when the peer is wired, says whether it serves, ends or has no calls left. */
  whenChanged(observer: () => void): void {
    this.observers.add(observer);
  }

  stopObserving(observer: () => void): void {
    this.observers.delete(observer);
  }

  notify(): void {
    for (const observer of this.observers) afterwards(observer);
    this.observers.clear();
  }

  start(call: OutgoingCall): void {
    if (this.credit > 0 && this.queued.first === undefined) this.send(call);
    else call.waitIn(this.queued);
  }

  forget(id: number): void {
    this.inFlight.delete(id);
    this.peer.refs.release();
    if (this.observers.size > 0 && this.inFlight.size === 0) this.notify();
  }

  /** What comes for a call that is over is dropped, but for an error that has crossed its abort. */
  onMessage(kind: CallKind, id: number, parcel: Parcel): void {
    const call = this.inFlight.get(id);
    if (call) call.onMessage(this.peer, kind, parcel);
    else if (kind === CallKind.Thrown && id <= this.lastId) this.onLateError(parcel);
  }

  onCredit(kind: CallKind, id: number, weight: number): void {
    if (kind === CallKind.Argument) this.inFlight.get(id)?.onArgumentCredit(weight);
    else {
      this.credit += weight;
      this.sending.run();
    }
  }

  *onEnd(reason: UcxError): Steps {
    const { queued } = this;
    yield* eachIn(this.inFlight.values(), (call) => call.onLost(reason));
    yield* eachIn(queued.toArray(), (call) => queued.has(call) && call.turnAway(reason));
    this.notify();
  }

  *describe(): Iterable<PendingOperation> {
    for (const { results } of this.inFlight.values())
      yield { operation: results ? "stream" : "call", waitingFor: "the peer's handler" };
    for (const { results } of this.queued)
      yield {
        operation: results ? "stream" : "call",
        waitingFor: "the peer to start earlier calls",
      };
  }

  step(): number {
    const call = this.credit > 0 && !this.peer.ended ? this.queued.first : undefined;
    if (call) this.send(call);
    return call ? call.request.document.length : IDLE;
  }

  fail(error: unknown): void {
    this.peer.fail(error);
  }

  private onLateError(parcel: Parcel): void {
    const { peer } = this;
    try {
      const { value } = decodeFrom(peer, parcel);
      if (isHandlersOwn(value)) reportError(peer, value);
    } catch (error) {
      reportError(peer, error);
    }
  }

  private send(call: OutgoingCall): void {
    const { peer } = this;
    const error = oversize(peer, call.request);
    if (error) {
      call.abort(error);
      return;
    }
    this.credit -= weightOf(call.request.length);
    this.inFlight.add(++this.lastId, call);
    peer.refs.hold();
    call.depart(this, this.lastId);
  }
}
