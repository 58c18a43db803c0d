import type { AsyncContext } from "../base/context.js";
import type { UcxError } from "../base/errors.js";
import { Queue } from "../base/queue.js";
import { IDLE, Job, type Work } from "../base/ready-queue.js";
import type { PeerTable } from "../protocols/peer/peer-table.js";
import type { Callee } from "./callee.js";
import { Gate } from "./gate.js";
import type { CallTracer } from "./tracing.js";
import type { Call } from "./types.js";

/** What a call counts as against the thread's time, in bytes. A handler may be slow, so the clock is read after each. */
const CALL_WEIGHT = 64 * 1024;

export type Handler = (argument: unknown, call: Call) => unknown;

/** A server's settings. */
export interface Service {
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly maxConcurrentCalls: number;
  readonly maxWaitingCalls: number;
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
  private waiting = 0;
  private running = 0;
  private stepping = false;
  private atGate = false;
  private onIdle: (() => void) | undefined = undefined;
  #drainReason: UcxError | undefined = undefined;

  constructor(
    private readonly peers: PeerTable,
    readonly service: Service,
  ) {
    this.gate = Gate.of(peers.scheduler);
    this.job = new Job(peers.scheduler.ready, this);
    this.context = peers.reporter.captureContext();
  }

  /** Undefined until the server closes. */
  get drainReason(): UcxError | undefined {
    return this.#drainReason;
  }

  /** Whether a further call is beyond `maxWaitingCalls`. Calls for which a place is free do not count. */
  get isBusy(): boolean {
    const { maxConcurrentCalls, maxWaitingCalls } = this.service;
    if (maxConcurrentCalls === Infinity) return this.waiting > maxWaitingCalls;
    return this.waiting + this.running >= maxWaitingCalls + maxConcurrentCalls;
  }

  get hasPlace(): boolean {
    return this.running < this.service.maxConcurrentCalls;
  }

  beginDrain(reason: UcxError): void {
    this.#drainReason = reason;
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

  /** Counts the calls that are taken and have not started. */
  countWaiting(change: 1 | -1): void {
    this.waiting += change;
  }

  onHandlerStart(): void {
    this.running++;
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
    this.line.shift()?.startNext(this);
    this.stepping = false;
    return CALL_WEIGHT;
  }

  fail(error: unknown): void {
    this.stepping = false;
    this.peers.reporter.warn(error as UcxError);
  }

  private get canStart(): boolean {
    return this.line.length > 0 && this.hasPlace;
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
