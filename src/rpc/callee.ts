import { malformed, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List } from "../base/list.js";
import { eachIn, runSteps, type Steps } from "../base/ready-queue.js";
import { Account } from "../protocols/flow/budget.js";
import { Flow, OBJECT_WEIGHT } from "../protocols/flow/flows.js";
import { PATIENCE_MS } from "../protocols/flow/inflow.js";
import { Window } from "../protocols/flow/window.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { CallKind, FrameId, Serving } from "../protocols/wire/frame-ids.js";
import type { Endpoint } from "../worker/endpoint.js";
import type { Dispatcher } from "./dispatcher.js";
import { sendNotice } from "./framing.js";
import { ServedCall } from "./served-call.js";

/** Such a server has to see every call, to refuse it. So its waiting calls take memory, but no credit. */
function shedsLoad({ service }: Dispatcher): boolean {
  return service.maxWaitingCalls < Infinity;
}

/** The calls from one peer. They start in order, as far as the memory that they take allows. */
export class Callee {
  /** The requests that have not started. */
  readonly window: Window;
  /** Streamed arguments that no handler has been given. */
  readonly arguments: Account;
  /** What handlers work on. */
  readonly working: Account;
  /** Answers and items that are not yet written. */
  readonly unsent: Account;
  /** The calls whose handlers still run, though nobody waits for them. */
  readonly abandoned = new List<ServedCall>();
  private readonly queued = new List<ServedCall>();
  /** Those that are owed an answer. */
  private readonly calls = new IdTable<ServedCall>();
  private server: { readonly dispatcher: Dispatcher; readonly endpoint: Endpoint } | undefined =
    undefined;
  private serving: Serving = Serving.No;
  /** The id of the last call that a server has taken. */
  private lastTaken = 0;
  private unstarted = 0;
  /** The caller sends its refused calls again, and a next server here would start later ones before them. */
  private isDialled = false;
  /** Whether it is in its dispatcher's line. */
  private inLine = false;
  private ended = false;
  private onAnswered: (() => void) | undefined = undefined;
  private callerAborted: UcxError | undefined = undefined;

  constructor(readonly peer: Peer) {
    const accountOf = (what: string): Account => {
      const account: Account = new Account(peer.host.memory, (stalledMs, warned) => {
        if (warned || stalledMs < PATIENCE_MS) return false;
        peer.warn(this.limitError(`its ${what}, and nothing has moved for a while`, account));
        return true;
      });
      return account;
    };
    this.window = new Window(peer, Flow.Requests, 0, accountOf("calls wait to be sent"));
    this.arguments = accountOf("streams wait for handlers to read their arguments");
    this.working = accountOf("calls wait for its running ones");
    this.unsent = accountOf("calls wait until it reads their answers");
  }

  get isServed(): boolean {
    return this.server !== undefined;
  }

  /** Whether its next call waits only for the thread's time, and not for a place or for memory. */
  get isStarting(): boolean {
    return this.inLine && this.server?.dispatcher.hasPlace === true;
  }

  /** The reason of each call that its caller aborts. */
  get abortReason(): UcxError {
    const message = `${this.peer.name}: the caller aborted the call`;
    return (this.callerAborted ??= new UcxError("UCS_ERR_CANCELED", message));
  }

  serve(dispatcher: Dispatcher, endpoint: Endpoint): void {
    this.server = { dispatcher, endpoint };
    if (this.serving !== Serving.Never) this.serving = Serving.Yes;
    const { maxCallBytes } = dispatcher.service;
    for (const account of [this.arguments, this.working, this.unsent])
      account.setLimit(maxCallBytes);
    this.window.account.setLimit(shedsLoad(dispatcher) ? maxCallBytes : Infinity);
    this.announce();
  }

  /** The peer's client owns the connection, and dials another for the next server. It has seen a server here. */
  onDialled(): void {
    this.isDialled = true;
    if (this.serving === Serving.No) this.serving = Serving.Never;
  }

  /** The caller has aborted a call, and is told when nothing of it runs any more. */
  onWatchedCancel(id: number): void {
    const call = this.calls.get(id);
    const onEnded = (): void => sendNotice(this.peer, CallKind.Ended, id);
    call?.cancel(this.abortReason);
    if (call) call.whenOver(onEnded);
    else onEnded();
  }

  /** Tells the peer whether it is served, if it ever was, and once there is a lane. */
  announce(): void {
    const lane = this.server && this.peer.isUcxjs ? this.peer.answerLane() : undefined;
    const isBehind = Number(this.unstarted > 0);
    lane?.begin(FrameId.Serving, 10).u8(this.serving).u64(this.lastTaken).u8(isBehind);
    lane?.commitAnswer();
  }

  /** Refuses new calls, and resolves once the others are answered. With `last`, no other server will follow. */
  drain(last: boolean): Promise<void> {
    this.serving = last || this.isDialled ? Serving.Never : Serving.No;
    this.announce();
    const steps = eachIn(this.calls.values(), (call) => call.onDrain());
    if (this.calls.size > 0) void runSteps(this.peer.host.scheduler.ready, steps);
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
    this.server = undefined;
    this.inLine = false;
  }

  find(id: number): ServedCall | undefined {
    return this.calls.get(id);
  }

  /** A request begins to arrive. Gives its call, unless that is refused. */
  begin(id: number, length: number, timeLeftMs: number | undefined): ServedCall | undefined {
    const { peer, server, calls, window } = this;
    if (!Number.isSafeInteger(id)) throw malformed("the id of a call is too large");
    if (calls.get(id) !== undefined) throw malformed("two calls have one id");
    window.expect(length);
    const serves =
      server !== undefined && this.serving === Serving.Yes && peer.lifecycle.refusal === undefined;
    if (!serves || server.dispatcher.isBusy) {
      sendNotice(peer, serves ? CallKind.Busy : CallKind.Refused, id);
      window.remove(length, 1);
      return undefined;
    }
    const deadline = timeLeftMs === undefined ? undefined : peer.host.scheduler.now() + timeLeftMs;
    const call = new ServedCall(this, server.dispatcher, server.endpoint, id, length, deadline);
    calls.add(id, call);
    this.lastTaken = Math.max(this.lastTaken, id);
    this.unstarted++;
    server.dispatcher.countWaiting(1);
    peer.refs.hold();
    return call;
  }

  /** The call's request is whole. */
  enqueue(call: ServedCall): void {
    const { window } = this;
    this.queued.push(call);
    if (shedsLoad(call.dispatcher)) {
      window.account.addInUse(call.length + OBJECT_WEIGHT);
      window.remove(call.length, 1);
    }
    this.joinLine(true);
  }

  /** Starts the first call, if there is room for it. */
  startNext(dispatcher: Dispatcher): void {
    const call = this.queued.first;
    if (dispatcher !== this.server?.dispatcher) return;
    this.inLine = false;
    if (call === undefined || !this.hasRoom()) return;
    if (call.tryStart()) this.joinLine(false);
    else this.working.whenRoom(this.review);
  }

  /** The call starts, or is not going to. */
  stopWaiting(call: ServedCall): void {
    const { window, queued } = this;
    const { length, dispatcher } = call;
    const isQueued = queued.has(call);
    if (isQueued) queued.remove(call);
    dispatcher.countWaiting(-1);
    if (isQueued && shedsLoad(dispatcher)) window.account.addInUse(-length - OBJECT_WEIGHT);
    else window.remove(length, 1);
    // The client of a closing server goes on to the next only once every call that was taken here has started.
    if (--this.unstarted === 0 && this.serving !== Serving.Yes) this.announce();
  }

  /** The call is owed no answer any more. */
  forget(call: ServedCall): void {
    this.calls.delete(call.id);
    this.peer.refs.release();
    if (this.calls.size === 0) this.onAnswered?.();
  }

  *describeUnanswered(): Iterable<PendingOperation> {
    for (const call of this.calls.values()) yield call.describe();
  }

  *describe(): Iterable<PendingOperation> {
    yield* this.describeUnanswered();
    for (const call of this.abandoned) yield call.describe();
  }

  /**
   * A value that a handler has made cannot wait, so its call fails if there is no room to keep it. A peer
   * that is over its share meets that first, and the others only when the worker is far past its limit.
   */
  checkRoom(length: number): void {
    const { unsent } = this;
    const { budget } = unsent;
    const overrun = budget.bytes > budget.limit && budget.headroom < length;
    if (unsent.isOverShare || (overrun && budget.isOverShare(unsent.bytes + length)))
      throw this.limitError("there is no room to keep this answer until it reads", undefined);
  }

  *onEnd(reason: UcxError): Steps {
    this.ended = true;
    this.window.close();
    for (const account of [this.working, this.unsent]) account.stopWaiting(this.review);
    yield* eachIn(this.calls.values(), (call) => call.cancel(reason));
    this.server?.dispatcher.service.onLost(this);
  }

  /** If there is none, `review` follows when there may be. */
  private hasRoom(): boolean {
    const { working, unsent } = this;
    if (this.ended || this.peer.lifecycle.isHurried) return false;
    const full = working.isFull ? working : unsent.isFull ? unsent : undefined;
    full?.whenRoom(this.review);
    return full === undefined;
  }

  private joinLine(now: boolean): void {
    if (this.queued.first === undefined || this.inLine || this.server === undefined) return;
    this.inLine = true;
    this.server.dispatcher.enqueue(this, now);
  }

  private readonly review = (): void => {
    const call = this.queued.first;
    if (call === undefined || !this.hasRoom()) return;
    // It waits on at once, so that the account sees one stall and not many short ones.
    if (call.mayFit) this.joinLine(false);
    else this.working.whenRoom(this.review);
  };

  private limitError(what: string, account: Account | undefined): UcxError {
    const { peer, server } = this;
    const limit = account?.isAtOwnLimit
      ? `maxCallBytes (${server?.dispatcher.service.maxCallBytes})`
      : `limits.maxWorkerBytes (${peer.host.memory.limit})`;
    return new UcxError(
      "UCS_ERR_EXCEEDS_LIMIT",
      `${peer.name}: the peer is held back by ${limit}: ${what}`,
    );
  }
}
