import type { AsyncContext } from "../base/context.js";
import { invalid, UcxError } from "../base/errors.js";
import { abortable, Deferred } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { Queue } from "../base/queue.js";
import { IDLE, Job, runSteps, type Work } from "../base/ready-queue.js";
import { show } from "../base/text.js";
import type { PeerTable } from "../protocols/peer/peer-table.js";
import type { Peer } from "../protocols/peer/peer.js";
import { isThenable } from "../protocols/peer/reporter.js";
import { integerArgument } from "../worker/arguments.js";
import { Endpoint } from "../worker/endpoint.js";
import { Listener } from "../worker/listener.js";
import { Worker } from "../worker/worker.js";
import type { Callee, Service } from "./callee.js";
import { whyUnsupported } from "./caller.js";
import { CLOSED_BY_FORCE } from "./failures.js";
import { Gate } from "./gate.js";
import type { Handler } from "./incoming-call.js";
import { CallProtocol } from "./protocol.js";
import type { CallTracer } from "./tracing.js";
import { stopOptionCheck, type StopOptions } from "./types.js";

/** Whose calls a server answers: a listener's clients, a worker's peers by address, or one peer. */
export type Served = Listener | Worker | Endpoint;

/** Options for `serve`. */
export interface ServeOptions {
  /** The methods that peers may call. An instance needs this list. Default: a plain object's own functions. */
  readonly methods?: readonly string[] | undefined;
  /** Handlers that run at one time, for all peers together. Further calls wait. Default: no limit. */
  readonly maxConcurrentCalls?: number | undefined;
  /** For each peer: the memory of its calls under way, from which further ones wait. Default: 256 MiB. */
  readonly maxCallBytes?: number | undefined;
  /**
   * Whether errors, thrown or returned, travel with their stack, cause and all fields, and not just their
   * name, message and code. Default: only within this process.
   */
  readonly sendStacks?: boolean | undefined;
}

const checkServe = optionCheck<ServeOptions>("serve", {
  methods: "value",
  maxConcurrentCalls: "value",
  maxCallBytes: "value",
  sendStacks: "flag",
});
const checkClose = stopOptionCheck("server.close");

const DEFAULT_CALL_BYTES = 256 * 1024 * 1024;
/**
 * What a call counts as against the budget, in bytes. The clock is read after each slow one, and
 * after every dozen quick ones.
 */
const [QUICK_CALL_WEIGHT, SLOW_CALL_WEIGHT] = [2048, 64 * 1024];
/** Handlers count as slow until so many in a row have kept to the budget. */
const PROBATION_CALLS = 1024;

function limitArgument(value: unknown, name: string): number {
  return value === Infinity ? value : integerArgument(value, name, 1);
}

/** At run time nothing tells an instance's private methods from its public ones. */
function ownMethods(api: object): string[] {
  const parent = Object.getPrototypeOf(api) as object | null;
  if (parent !== null && Object.getPrototypeOf(parent) !== null)
    throw invalid(
      'api is an instance, so list the methods that peers may call: serve(served, api, { methods: ["first", "second"] })',
    );
  return Object.keys(api).filter((name) => typeof Reflect.get(api, name) === "function");
}

function handlersOf(api: unknown, methods: unknown): Map<string, Handler> {
  if (typeof api !== "object" || api === null)
    throw invalid(`api must be an object with methods, not ${show(api)}`);
  if (isThenable(api)) throw invalid("api is a promise; await it first");
  const names = methods ?? ownMethods(api);
  if (!Array.isArray(names)) throw invalid(`methods must be a list of names, not ${show(names)}`);
  const handlers = new Map<string, Handler>();
  for (const name of names as unknown[]) {
    const method: unknown = typeof name === "string" ? Reflect.get(api, name) : undefined;
    if (typeof method !== "function")
      throw invalid(`methods lists ${show(name)}, which is no method of api`);
    handlers.set(name as string, (method as Handler).bind(api));
  }
  return handlers;
}

/** Starts the calls of all peers in turn, as far as `maxConcurrentCalls` and the budget allow. */
class Dispatcher implements Service, Work {
  readonly handlers: ReadonlyMap<string, Handler>;
  readonly maxCallBytes: number;
  readonly sendStacks: boolean | undefined;
  readonly gate: Gate;
  private readonly context: AsyncContext;
  private readonly maxRunning: number;
  private readonly line = new Queue<Callee>();
  private readonly job: Job;
  private running = 0;
  private stepping = false;
  private atGate = false;
  private probation = PROBATION_CALLS;
  private onIdle: (() => void) | undefined = undefined;

  constructor(
    private readonly peers: PeerTable,
    api: object,
    options: ServeOptions | undefined,
    readonly tracer: CallTracer,
    readonly onLost: (callee: Callee) => void,
  ) {
    checkServe(options);
    const { maxConcurrentCalls = Infinity, maxCallBytes = DEFAULT_CALL_BYTES } = options ?? {};
    this.handlers = handlersOf(api, options?.methods);
    this.maxRunning = limitArgument(maxConcurrentCalls, "maxConcurrentCalls");
    this.maxCallBytes = limitArgument(maxCallBytes, "maxCallBytes");
    this.sendStacks = options?.sendStacks;
    this.gate = Gate.of(peers.scheduler);
    this.job = new Job(peers.scheduler.ready, this);
    this.context = peers.reporter.captureContext();
  }

  /** One context for all calls would pass on a store that a handler has entered. */
  newContext(): AsyncContext {
    return this.context.run(this.peers.reporter.captureContext, undefined);
  }

  claimTurn(): boolean {
    const free = this.line.length === 0 && this.running < this.maxRunning && !this.job.waiting;
    if (!free) return false;
    if (this.peers.scheduler.overdue(this.weighCall())) {
      this.afterSteps();
      this.job.runNextTurn();
      return false;
    }
    if (!this.gate.isOpen) return false;
    this.running++;
    return true;
  }

  requestTurn(callee: Callee): void {
    this.line.push(callee);
    this.wake();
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
    const callee = this.line.shift() as Callee;
    this.stepping = true;
    try {
      if (callee.takeTurn(this)) {
        this.running++;
        void this.peers.scheduler.nextTurn(); // The budget's time runs from here, at the latest.
        callee.startNext();
      }
    } finally {
      this.stepping = false;
    }
    return this.weighCall();
  }

  afterSteps(): void {
    if (this.peers.scheduler.exhausted) this.probation = PROBATION_CALLS;
  }

  fail(error: unknown): void {
    this.peers.reporter.warn(error as UcxError);
  }

  private get canStart(): boolean {
    return this.line.length > 0 && this.running < this.maxRunning;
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

  private weighCall(): number {
    if (this.probation === 0) return QUICK_CALL_WEIGHT;
    this.probation--;
    return SLOW_CALL_WEIGHT;
  }
}

function peersOf(served: unknown): PeerTable {
  if (served instanceof Listener) return served.queue.parts.protocols.peers;
  if (served instanceof Worker || served instanceof Endpoint) return served.parts.protocols.peers;
  throw invalid(
    `serve takes a Listener, a Worker or an Endpoint of this copy of ucxjs, not ${show(served)}`,
  );
}

/** Answers calls until it is closed. */
export class Server implements AsyncDisposable {
  /** @internal */
  private readonly peers: PeerTable;
  /** @internal */
  private readonly protocol: CallProtocol;
  /** @internal */
  private readonly dispatcher: Dispatcher;
  /** @internal */
  private readonly callees = new Set<Callee>();
  /** @internal */
  private readonly forced = new Deferred<undefined>();
  /** @internal */
  private readonly watcher: ((peer: Peer) => void) | undefined;
  private readonly listener: Listener | undefined;
  private closing: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(served: Served, api: object, options: ServeOptions | undefined, tracer: CallTracer) {
    const peers = (this.peers = peersOf(served));
    this.protocol = CallProtocol.of(peers);
    this.dispatcher = new Dispatcher(peers, api, options, tracer, (callee) =>
      this.callees.delete(callee),
    );
    if (served instanceof Worker) this.watcher = this.serveWorker(served);
    else if (served instanceof Endpoint) this.serveEndpoint(served);
    else (this.listener = served).queue.acceptAll((endpoint) => this.admit(endpoint));
  }

  /**
   * Takes no new call, and resolves once those under way are answered. A server of a listener also
   * closes that, and the endpoints that it has accepted.
   */
  async close(options?: StopOptions): Promise<void> {
    checkClose(options);
    const force = (): void => this.forced.resolve(undefined);
    this.closing ??= this.drain();
    if (options?.force) force();
    await abortable(this.closing, options?.signal, force).finally(() => this.closing);
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  private serveWorker({ parts }: Worker): (peer: Peer) => void {
    const { watchers } = this.protocol;
    parts.protocols.assertOpen();
    if (watchers.size > 0) throw new UcxError("UCS_ERR_BUSY", "the worker is served already");
    const watcher = (peer: Peer): void => {
      if (peer.profile.byAddress && !this.closing) this.admit(parts.endpoints.of(peer));
    };
    watchers.add(watcher);
    this.peers.all().forEach(watcher);
    return watcher;
  }

  /** @internal */
  private serveEndpoint(endpoint: Endpoint): void {
    const { peer } = endpoint;
    const unsupported = whyUnsupported(peer);
    if (unsupported) throw unsupported;
    if (this.protocol.sessions.of(peer).callee.isServed)
      throw new UcxError("UCS_ERR_BUSY", `${peer.name}: the endpoint is served already`);
    this.admit(endpoint);
  }

  /** @internal */
  private admit(endpoint: Endpoint): void {
    const { callee } = this.protocol.sessions.of(endpoint.peer);
    if (callee.isServed || endpoint.peer.ended) return;
    this.callees.add(callee);
    callee.serve(this.dispatcher, endpoint);
  }

  /** @internal */
  private async drain(): Promise<void> {
    const { scheduler, settings, refs } = this.peers;
    void this.listener?.close();
    await Promise.all([...this.callees].map((callee) => this.dismiss(callee)));
    if (this.watcher) this.protocol.watchers.delete(this.watcher);
    // Only the handlers of aborted calls are left, and one of those may never finish.
    const stopWaiting = (): void => this.forced.resolve(undefined);
    const cancel = scheduler.after(settings.timeouts.closeMs, stopWaiting);
    refs.hold();
    await Promise.race([this.dispatcher.whenIdle(), this.forced.promise]);
    refs.release();
    cancel();
  }

  /** @internal */
  private async dismiss(callee: Callee): Promise<void> {
    const { peer } = callee;
    const answered = callee.drain();
    const delivered = answered
      .then(() => (this.listener ? peer.lifecycle.close() : peer.flush(undefined)))
      .catch((error: unknown) => {
        if ((error as UcxError).code !== "UCS_ERR_CANCELED") peer.warn(error as UcxError);
      });
    if (!(await Promise.race([delivered.then(() => true), this.forced.promise]))) {
      const reason = new UcxError("UCS_ERR_CANCELED", CLOSED_BY_FORCE);
      if (this.listener) peer.lifecycle.raise("force");
      else await runSteps(this.peers.scheduler.ready, callee.cutShort(reason));
    }
    this.callees.delete(callee);
    callee.release();
  }
}
