// The serving side: which calls start, and when.

import type { AsyncContext } from "../base/context.js";
import { malformed, UcxError } from "../base/errors.js";
import { IdTable } from "../base/id-table.js";
import { List } from "../base/list.js";
import { Queue } from "../base/queue.js";
import { eachIn, IDLE, Job, type Steps, type Work } from "../base/ready-queue.js";
import { Account } from "../protocols/flow/budget.js";
import { Flow } from "../protocols/flow/flows.js";
import { PATIENCE_MS } from "../protocols/flow/inflow.js";
import { Window } from "../protocols/flow/window.js";
import type { PeerTable } from "../protocols/peer/peer-table.js";
import type { Peer } from "../protocols/peer/peer.js";
import { CallKind, FrameId, Serving } from "../protocols/wire/frame-ids.js";
import type { Endpoint } from "../worker/endpoint.js";
import { sendNotice } from "./framing.js";
import { Gate } from "./gate.js";
import { expectIn } from "./items.js";
import { ServedCall, type Handler } from "./served-call.js";
import type { CallTracer } from "./tracing.js";

/** What a call counts as against the thread's time, in bytes. A handler may be slow, so the clock is read after each. */
const CALL_WEIGHT = 64 * 1024;

/** What one server does with its calls. */
export interface Service {
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly maxConcurrentCalls: number;
  readonly maxCallBytes: number;
  readonly sendStacks: boolean | undefined;
  readonly tracer: CallTracer;
  readonly onLost: (callee: Callee) => void;
}

/** Starts one server's calls, from all peers in turn, as far as `maxConcurrentCalls` and the thread's time allow. */
export class Dispatcher implements Work {
  readonly gate: Gate;
  private readonly context: AsyncContext;
  private readonly line = new Queue<Callee>();
  private readonly job: Job;
  private running = 0;
  private stepping = false;
  private atGate = false;
  private onIdle: (() => void) | undefined = undefined;

  constructor(
    private readonly peers: PeerTable,
    readonly service: Service,
  ) {
    this.gate = Gate.of(peers.scheduler);
    this.job = new Job(peers.scheduler.ready, this);
    this.context = peers.reporter.captureContext();
  }

  /** One context for all calls would pass on a store that a handler has entered. */
  newContext(): AsyncContext {
    return this.context.run(this.peers.reporter.captureContext, undefined);
  }

  /** With `now`, a handler may be called at once. */
  enqueue(callee: Callee, now: boolean): void {
    this.line.push(callee);
    if (now && !this.atGate) this.job.run();
    else this.wake();
  }

  onHandlerDone(): void {
    if (--this.running === 0) this.onIdle?.();
    this.wake();
  }

  /** Resolves once no handler runs. */
  whenIdle(): Promise<void> {
    return new Promise((resolve) => {
      if (this.running === 0) resolve();
      else this.onIdle = resolve;
    });
  }

  step(): number {
    if (!this.canStart) return IDLE;
    if (!this.gate.isOpen) {
      this.wake();
      return IDLE;
    }
    void this.peers.scheduler.nextTurn(); // The thread's time runs from here, at the latest.
    this.stepping = true;
    try {
      const call = this.line.shift()?.takeNext(this);
      if (call) this.running++;
      call?.start();
    } finally {
      this.stepping = false;
    }
    return CALL_WEIGHT;
  }

  fail(error: unknown): void {
    this.peers.reporter.warn(error as UcxError);
  }

  private get canStart(): boolean {
    return this.line.length > 0 && this.running < this.service.maxConcurrentCalls;
  }

  /** Its caller may be a continuation, with a handler's result waiting in the next. */
  private wake(): void {
    if (this.stepping || this.atGate || this.job.waiting || !this.canStart) return;
    this.atGate = true;
    this.gate.wait(this.onGateOpen);
  }

  private readonly onGateOpen = (): void => {
    this.atGate = false;
    this.job.run();
  };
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
  private readonly queued = new List<ServedCall>();
  /** Those that are owed an answer. */
  private readonly calls = new IdTable<ServedCall>();
  private server: { readonly dispatcher: Dispatcher; readonly endpoint: Endpoint } | undefined =
    undefined;
  private serving: Serving = Serving.No;
  /** The id of the last call that a server has taken. */
  private lastTaken = 0;
  /** Whether it is in its dispatcher's line. */
  private inLine = false;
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

  /** The reason of each call that its caller aborts. */
  get abortReason(): UcxError {
    const message = `${this.peer.name}: the caller aborted the call`;
    return (this.callerAborted ??= new UcxError("UCS_ERR_CANCELED", message));
  }

  serve(dispatcher: Dispatcher, endpoint: Endpoint): void {
    this.server = { dispatcher, endpoint };
    this.serving = Serving.Yes;
    for (const account of [this.arguments, this.working, this.unsent])
      account.setLimit(dispatcher.service.maxCallBytes);
    this.announce();
  }

  /** Tells the peer whether it is served, if it ever was, and once there is a lane. */
  announce(): void {
    const lane = this.server && this.peer.isUcxjs ? this.peer.answerLane() : undefined;
    const isBehind = Number(this.window.messages > 0);
    lane?.begin(FrameId.Serving, 10).u8(this.serving).u64(this.lastTaken).u8(isBehind);
    lane?.commitAnswer();
  }

  /** Refuses new calls, and resolves once the others are answered. With `last`, no other server will follow. */
  drain(last: boolean): Promise<void> {
    this.serving = last ? Serving.Never : Serving.No;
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
    this.server = undefined;
    this.inLine = false;
  }

  find(id: number): ServedCall | undefined {
    return this.calls.get(id);
  }

  /** A request begins to arrive. Gives its call, unless that is refused. */
  begin(id: number, length: number): ServedCall | undefined {
    const { peer, server, calls, window } = this;
    if (!Number.isSafeInteger(id)) throw malformed("the id of a call is too large");
    if (calls.get(id)) throw malformed("two calls have one id");
    expectIn(window, length);
    if (!server || this.serving !== Serving.Yes || peer.lifecycle.refusal) {
      sendNotice(peer, CallKind.Refused, id);
      window.remove(length, 1);
      return undefined;
    }
    const call = new ServedCall(this, server.dispatcher, server.endpoint, id, length);
    calls.add(id, call);
    this.lastTaken = Math.max(this.lastTaken, id);
    peer.refs.hold();
    return call;
  }

  /** The call's request is whole. */
  enqueue(call: ServedCall): void {
    this.queued.push(call);
    this.joinLine(true);
  }

  /** Gives the call that `dispatcher` is to start now, if there is room for one. */
  takeNext(dispatcher: Dispatcher): ServedCall | undefined {
    const call = this.queued.first;
    if (dispatcher !== this.server?.dispatcher) return undefined;
    this.inLine = false;
    if (call === undefined || !this.hasRoom()) return undefined;
    if (!call.decode()) {
      this.working.whenRoom(this.review);
      return undefined;
    }
    this.queued.remove(call);
    this.leaveWindow(call);
    this.joinLine(false);
    return call;
  }

  /** The call is owed no answer any more. */
  forget(call: ServedCall): void {
    if (this.calls.get(call.id) !== call) return;
    this.calls.delete(call.id);
    this.peer.refs.release();
    if (this.calls.size === 0) this.onAnswered?.();
    if (call.hasStarted) return;
    if (this.queued.has(call)) this.queued.remove(call);
    this.leaveWindow(call);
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
    this.window.close();
    for (const account of [this.working, this.unsent]) account.stopWaiting(this.review);
    yield* eachIn(this.calls.values(), (call) => call.cancel(reason));
    this.server?.dispatcher.service.onLost(this);
  }

  /** The client of a closing server goes on to the next only once every call that was taken here has started. */
  private leaveWindow({ length }: ServedCall): void {
    this.window.remove(length, 1);
    if (this.serving !== Serving.Yes && this.window.messages === 0) this.announce();
  }

  /** If there is none, `review` follows when there may be. */
  private hasRoom(): boolean {
    const { working, unsent } = this;
    if (this.peer.ended) return false;
    const full = working.isFull ? working : unsent.isFull ? unsent : undefined;
    full?.whenRoom(this.review);
    return full === undefined;
  }

  private joinLine(now: boolean): void {
    if (!this.server || this.inLine || this.queued.first === undefined) return;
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
