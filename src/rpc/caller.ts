// The calling side: one call, and all the calls to one peer.

import type { CaptureContext } from "../base/context.js";
import { malformed, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List, type Linked } from "../base/list.js";
import { afterwards } from "../base/operation.js";
import { eachIn, IDLE, Job, runSteps, type Steps, type Work } from "../base/ready-queue.js";
import type { Scheduler } from "../base/scheduler.js";
import { unwatchSignal, watchSignal, type Abortable } from "../base/signals.js";
import { Account } from "../protocols/flow/budget.js";
import { Credit } from "../protocols/flow/credit.js";
import { Flow } from "../protocols/flow/flows.js";
import { Window } from "../protocols/flow/window.js";
import type { Parcel } from "../protocols/objects/msgpackr.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { CallKind, Serving } from "../protocols/wire/frame-ids.js";
import { asRemoteError, isEchoOf, isHandlersOwn, reportError } from "./failures.js";
import {
  fitsOneFrame,
  sendMessage,
  sendNotice,
  type CallSend,
  type CallRecipient,
} from "./framing.js";
import { ItemWriter, namingPeer, type ItemReader } from "./items.js";
import { CallOrder } from "./order.js";
import type { Outbound } from "./outbound.js";
import { NOTHING, oversize, packFor, unpack } from "./parcels.js";
import { Source } from "./source.js";

/** The client, as its calls need it. */
export interface CallOwner {
  readonly captureContext: CaptureContext;
  /** Takes an error that no call is left to reject with. */
  report(error: unknown): void;
  onSettled(call: OutgoingCall): void;
  /** The call is known not to have run, and so may go to another peer. */
  onTurnedAway(call: OutgoingCall, reason: UcxError): void;
}

/** A call waits in a list, for a peer or for its credit; then it is in flight; then it is settled. */
export class OutgoingCall implements Abortable, CallRecipient, Linked<OutgoingCall> {
  readonly previous: OutgoingCall | undefined = undefined;
  readonly next: OutgoingCall | undefined = undefined;
  readonly outcome: Promise<unknown>;
  private resolve!: (value: unknown) => void;
  private reject!: (reason: unknown) => void;
  private list: List<OutgoingCall> | undefined = undefined;
  private since = 0;
  /** When a connection was first lost in the middle of its request, and how the last one was. */
  #cut: { readonly since: number; readonly reason: UcxError } | undefined = undefined;
  /** The peer that it waits for, or is in flight to. */
  private caller: Caller | undefined = undefined;
  /** 0 unless it is in flight. */
  #id = 0;
  private sending: CallSend | undefined = undefined;
  #writer: ItemWriter | undefined = undefined;
  private signal: AbortSignal | undefined = undefined;
  private readonly upload: Source | undefined;
  private failure: unknown = undefined;
  private hasRun = false;
  private uploading = false;
  private settled = false;

  constructor(
    private readonly owner: CallOwner,
    /** Counts the calls of its owner. */
    readonly serial: number,
    readonly method: string,
    readonly request: Outbound,
    source: AsyncIterable<unknown> | undefined,
    readonly reader: ItemReader | undefined,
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

  get cut(): { readonly since: number; readonly reason: UcxError } | undefined {
    return this.#cut;
  }

  get id(): number {
    return this.#id;
  }

  get writer(): ItemWriter | undefined {
    return this.#writer;
  }

  watch(signal: AbortSignal, scheduler: Scheduler): void {
    watchSignal((this.signal = signal), this, scheduler);
  }

  /** With no `previous`, it comes first. */
  waitIn(list: List<OutgoingCall>, previous: OutgoingCall | undefined, now = 0): void {
    this.since = now;
    (this.list = list).insertAfter(previous, this);
  }

  isIn(list: List<OutgoingCall>): boolean {
    return this.list === list;
  }

  joinCaller(caller: Caller): void {
    this.leave();
    this.caller = caller;
  }

  /** Gives the send, if the request is not written at once. */
  depart(caller: Caller, id: number): CallSend | undefined {
    const { peer, items, unsent } = caller;
    this.leaveList();
    this.#id = id;
    this.reader?.attach(peer, new Window(peer, Flow.Items, id, items));
    if (this.upload) {
      const pack = (value: unknown): Outbound => packFor(peer, value, true);
      const onGrant = (): void => this.startUpload(peer, id);
      this.#writer = new ItemWriter({ peer, id, unsent, pack }, Flow.Arguments, onGrant);
    }
    const sending = (this.sending = sendMessage(peer, CallKind.Request, id, this.request));
    sending?.sent.catch((reason: unknown) => {
      if (this.sending !== sending) return;
      if (peer.lifecycle.refusal) this.onLost(peer.lifecycle.refusal);
      else this.abort(reason);
    });
    return sending;
  }

  abort(reason: unknown): void {
    if (this.settled) return;
    this.cancel();
    this.reader?.cut(true, reason);
    this.fail(reason);
  }

  /** The program has left the stream of results. */
  abandon(): void {
    this.cancel();
    this.reader?.cut(false);
    this.succeed(undefined);
    const unheard = this.reader?.takeUnheard();
    if (isHandlersOwn(unheard)) this.owner.report(unheard);
  }

  turnAway(reason: UcxError): void {
    this.leave();
    this.owner.onTurnedAway(this, reason);
  }

  onLost(reason: UcxError): void {
    const { sending, caller } = this;
    if (this.hasRun || !sending?.withdraw()) {
      this.fail(reason);
      return;
    }
    if (caller && sending.hasBegun)
      this.#cut = { since: this.#cut?.since ?? caller.peer.host.scheduler.now(), reason };
    this.turnAway(reason);
  }

  onMessage(kind: CallKind, parcel: Parcel, peer: Peer): void {
    if (peer !== this.caller?.peer) return;
    if (kind === CallKind.Item) {
      this.hasRun = true;
      this.reader?.add(parcel);
    } else if (kind === CallKind.Refused) {
      if (this.hasRun) throw malformed("a call is refused after it has begun");
      this.turnAway(notServing(peer));
    } else {
      try {
        const { value } = namingPeer(unpack, peer, parcel);
        if (kind === CallKind.Result) this.succeed(value);
        else this.fail(asRemoteError(value));
      } catch (error) {
        this.fail(error);
      }
    }
  }

  /** The source is opened only when the handler reads it, so a call that is turned away still has it whole. */
  private startUpload(peer: Peer, id: number): void {
    const { upload, writer } = this;
    if (this.uploading || !upload || !writer) return;
    this.uploading = this.hasRun = true;
    upload.inContext(() => {
      writer.write(upload).then(
        (whole) => whole && sendMessage(peer, CallKind.ArgumentsEnd, id, NOTHING),
        (error: unknown) => this.onSourceError(error),
      );
    });
  }

  private onSourceError(error: unknown): void {
    if (!this.settled) this.abort(error);
    else if (!isEchoOf(this.failure, error)) this.owner.report(error);
  }

  private cancel(): void {
    const { caller, id } = this;
    if (caller && id !== 0 && !this.sending?.withdraw())
      sendNotice(caller.peer, CallKind.Cancel, id);
  }

  private succeed(value: unknown): void {
    if (!this.settle()) return;
    this.reader?.end(false);
    this.resolve(value);
  }

  private fail(reason: unknown): void {
    if (!this.settle()) return;
    this.reader?.end(true, reason);
    this.failure = reason;
    this.reject(reason);
  }

  private settle(): boolean {
    if (this.settled) return false;
    this.settled = true;
    this.leave();
    this.request.release();
    this.#writer?.stop();
    void this.upload?.release();
    if (this.signal) unwatchSignal(this.signal, this);
    this.owner.onSettled(this);
    return true;
  }

  private leave(): void {
    const { caller, id, sending } = this;
    this.leaveList();
    this.caller = this.sending = undefined;
    this.#id = 0;
    sending?.withdraw();
    caller?.forget(id);
  }

  private leaveList(): void {
    this.list?.remove(this);
    this.list = undefined;
  }
}

/** What comes for a call that is over is dropped, but for an error that has crossed its abort. */
const LATE_ERRORS: CallRecipient = {
  onMessage(_kind, parcel, peer) {
    try {
      const { value } = namingPeer(unpack, peer, parcel);
      if (isHandlersOwn(value)) reportError(peer, value);
    } catch (error) {
      reportError(peer, error);
    }
  },
};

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
  readonly credit: Credit;
  /** Items of results that the program has not read. */
  readonly items: Account;
  /** Items of arguments that are not yet written. */
  readonly unsent: Account;
  private readonly order: CallOrder;
  private readonly queued = new List<OutgoingCall>();
  private readonly inFlight = new IdTable<OutgoingCall>();
  private readonly observers = new Set<() => void>();
  private readonly sending: Job;
  private lastId = 0;
  /** Once its server closes: the last call that it has taken. */
  private lastTaken = Infinity;
  /** The calls after that one which are still in flight. */
  private untaken = 0;
  /** Some of those that it has taken have yet to start. */
  private serverIsBehind = false;
  #hasAnswered = false;

  constructor(readonly peer: Peer) {
    const { memory, scheduler } = peer.host;
    this.credit = new Credit(peer, Flow.Requests, 0, this.advance).open();
    this.items = new Account(memory, undefined);
    this.unsent = new Account(memory, undefined);
    this.order = new CallOrder(scheduler);
    this.sending = new Job(scheduler.ready, this);
  }

  /** Why it takes no call, and never will. */
  get refusal(): UcxError | undefined {
    return whyUnsupported(this.peer) ?? this.peer.lifecycle.refusal;
  }

  get isIdle(): boolean {
    return this.inFlight.size === 0 && this.queued.first === undefined;
  }

  /** Whether calls may yet start there or come back unrun, so that later ones would pass them at the next server. */
  get hasUnstarted(): boolean {
    if (this.peer.ended) return !this.isIdle;
    return this.serverIsBehind || this.untaken > 0 || this.queued.first !== undefined;
  }

  get hasAnswered(): boolean {
    return this.#hasAnswered;
  }

  /** Calls back once, when the peer is wired, says whether it serves, ends, or has no calls left to turn away or at all. */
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

  /** A call that `hasWaited` for a peer was made in an unknown turn, and so passes no other. */
  start(call: OutgoingCall, hasWaited: boolean): void {
    const { peer, queued, order } = this;
    const error = oversize(peer, call.request);
    if (error) {
      call.abort(error);
      return;
    }
    call.joinCaller(this);
    peer.refs.hold();
    const { first } = queued;
    const heldUp = first !== undefined && (order.isHolding || !fitsOneFrame(peer, first.request));
    const mayPass = hasWaited
      ? first === undefined && !order.isHolding
      : order.mayPass(call, first);
    const isNext = (first === undefined || heldUp) && mayPass;
    if (isNext && this.credit.take(call.request.length)) this.send(call);
    else {
      order.noteQueued(call, first === undefined, hasWaited);
      call.waitIn(queued, queued.last);
      this.advance();
    }
  }

  find(id: number): OutgoingCall | undefined {
    return this.inFlight.get(id);
  }

  recipientOf(kind: CallKind, id: number): CallRecipient | undefined {
    this.#hasAnswered = true;
    return (
      this.find(id) ?? (kind === CallKind.Thrown && id <= this.lastId ? LATE_ERRORS : undefined)
    );
  }

  /** A call has left it, with this id if it was in flight. */
  forget(id: number): void {
    if (id === 0) afterwards(this.advance);
    else this.inFlight.delete(id);
    this.peer.refs.release();
    const wasUntaken = id > this.lastTaken && --this.untaken === 0;
    if (this.observers.size > 0 && (this.isIdle || wasUntaken || id === 0)) this.notify();
  }

  /** A server that closes says which calls it has taken, since the others may never get an answer. */
  onServing(serving: number, lastTaken: number, isBehind: boolean): void {
    const { peer, queued } = this;
    const untaken =
      serving === Serving.Yes ? [] : [...this.inFlight.values()].filter(({ id }) => id > lastTaken);
    peer.learn({ serves: serving === Serving.Yes });
    this.#hasAnswered ||= serving !== Serving.Yes;
    this.lastTaken = serving === Serving.Yes ? Infinity : lastTaken;
    this.untaken = untaken.length;
    this.serverIsBehind = isBehind && serving !== Serving.Yes;
    if (serving === Serving.Never) {
      const reason = notServing(peer);
      const calls = [...untaken, ...queued];
      const turnAway = (call: OutgoingCall): unknown =>
        (this.find(call.id) === call || call.isIn(queued)) && call.turnAway(reason);
      void runSteps(peer.host.scheduler.ready, eachIn(calls, turnAway));
    }
    this.notify();
  }

  *onEnd(reason: UcxError): Steps {
    const { queued } = this;
    yield* eachIn(this.inFlight.values(), (call) => call.onLost(reason));
    yield* eachIn(queued.toArray(), (call) => call.isIn(queued) && call.turnAway(reason));
    this.notify();
  }

  *describe(): Iterable<PendingOperation> {
    for (const { reader: results } of this.inFlight.values())
      yield { operation: results ? "stream" : "call", waitingFor: "the peer's handler" };
    for (const { reader: results } of this.queued)
      yield {
        operation: results ? "stream" : "call",
        waitingFor: "the peer to start earlier calls",
      };
  }

  step(): number {
    const { credit, order } = this;
    const call = this.queued.first;
    if (!call || this.peer.ended || order.holdsUp(call)) return IDLE;
    const { length, document } = call.request;
    if (!credit.take(length)) {
      credit.ask(length);
      return IDLE;
    }
    this.send(call);
    return document.length;
  }

  fail(error: unknown): void {
    this.peer.fail(error);
  }

  private readonly advance = (): void => this.sending.run();

  private send(call: OutgoingCall): void {
    const id = ++this.lastId;
    this.inFlight.add(id, call);
    if (id > this.lastTaken) this.untaken++;
    const sending = call.depart(this, id);
    if (sending === undefined || sending.isWhole || !sending.isLong) return;
    const finish = this.order.noteHalfWay(call);
    void sending.sent.then(finish, finish).then(this.advance);
  }
}
