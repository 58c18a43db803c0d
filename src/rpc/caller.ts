import { UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { afterwards } from "../base/operation.js";
import { eachIn, IDLE, Job, runSteps, type Steps, type Work } from "../base/ready-queue.js";
import { Account } from "../protocols/flow/budget.js";
import { Credit } from "../protocols/flow/credit.js";
import { Flow } from "../protocols/flow/flows.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { CallKind, Serving } from "../protocols/wire/frame-ids.js";
import type { Balancer } from "./balancer.js";
import { CallQueue } from "./call-queue.js";
import { isHandlersOwn, notServing, reportError } from "./failures.js";
import { fitsOneFrame, type CallRecipient } from "./framing.js";
import { CallOrder } from "./order.js";
import { Outbound } from "./outbound.js";
import type { OutgoingCall } from "./outgoing-call.js";
import { formFor, namingPeer, unpack } from "./parcels.js";
import type { Route } from "./route.js";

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
  private readonly queued = new CallQueue();
  private readonly inFlight = new IdTable<OutgoingCall>();
  /** By id: who waits for the end of an aborted call's handler. */
  private readonly aborted = new Map<number, () => void>();
  private readonly observers = new Set<() => void>();
  /** Those that have only this peer, and calls that wait for its server. */
  private readonly waitingClients = new Set<Balancer>();
  private readonly sending: Job;
  private lastId = 0;
  /** Once its server closes: the last call that it has taken. */
  private lastTaken = Infinity;
  /** The calls after that one which are still in flight. */
  private untaken = 0;
  /** Some of those that it has taken have yet to start. */
  private serverIsBehind = false;
  private answered = false;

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

  get calls(): OutgoingCall[] {
    return [...this.inFlight.values(), ...this.queued];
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
    return this.answered;
  }

  /** Calls back once, when the peer is wired, says whether it serves, ends, or has no calls left to turn away or at all. */
  whenChanged(observer: () => void): void {
    this.observers.add(observer);
  }

  /** Calls back when the peer says that this aborted call's handler has ended, or the peer itself has. */
  whenEnded(id: number, callback: () => void): void {
    this.aborted.set(id, callback);
  }

  onEnded(id: number): void {
    const callback = this.aborted.get(id);
    this.aborted.delete(id);
    callback?.();
  }

  setWaitingClient(client: Balancer, waits: boolean): void {
    if (waits) {
      this.waitingClients.add(client);
      this.whenChanged(client.onChange);
    } else {
      this.waitingClients.delete(client);
      this.observers.delete(client.onChange);
    }
  }

  /** Resolves once the calls that have been made are with the peer's outbox, or over. Undefined if they are. */
  whenSent(): Promise<unknown> | undefined {
    const { waitingClients, queued } = this;
    if (waitingClients.size === 0) return queued.whenCleared();
    const clients = [...waitingClients].flatMap(({ waiting }) => waiting.whenCleared() ?? []);
    return Promise.all(clients).then(() => queued.whenCleared());
  }

  notify(): void {
    for (const observer of this.observers) afterwards(observer);
    this.observers.clear();
  }

  /** A call that `hasWaited` for a peer was made in an unknown turn, and so passes no other. */
  start(call: OutgoingCall, route: Route, hasWaited: boolean): void {
    const { peer, queued, order } = this;
    const request = formFor(peer, call.value);
    if (!(request instanceof Outbound)) {
      call.giveUp(request);
      return;
    }
    call.join(route, this, request);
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
    if (kind === CallKind.Ended) {
      this.onEnded(id);
      return undefined;
    }
    this.answered = true;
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
    this.answered ||= serving !== Serving.Yes;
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
    yield* eachIn(this.aborted.keys(), (id) => this.onEnded(id));
    yield* eachIn(queued.toArray(), (call) => call.isIn(queued) && call.turnAway(reason));
    this.notify();
  }

  *describe(): Iterable<PendingOperation> {
    for (const call of this.inFlight.values()) yield call.describe("the peer's handler");
    for (const call of this.queued) yield call.describe("the peer to start earlier calls");
    for (const { waiting } of this.waitingClients)
      for (const call of waiting) yield call.describe("the peer's server to take it");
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
