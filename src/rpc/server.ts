import { invalid, UcxError } from "../base/errors.js";
import { abortable, Deferred } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { Queue } from "../base/queue.js";
import { runSteps } from "../base/ready-queue.js";
import type { Cancel } from "../base/scheduler.js";
import { show } from "../base/text.js";
import type { PeerTable } from "../protocols/peer/peer-table.js";
import type { Peer } from "../protocols/peer/peer.js";
import { isThenable } from "../protocols/peer/reporter.js";
import { Endpoint } from "../worker/endpoint.js";
import { Listener } from "../worker/listener.js";
import { Worker } from "../worker/worker.js";
import { checkInterceptor, limitArgument, stopOptionCheck } from "./arguments.js";
import type { Callee } from "./callee.js";
import { whyUnsupported } from "./caller.js";
import { Dispatcher, type Handler } from "./dispatcher.js";
import { CLOSED_BY_FORCE, nameOfCall } from "./failures.js";
import { copyOfValue, isAsyncIterable, sendsWholeErrors } from "./parcels.js";
import { CallProtocol } from "./protocol.js";
import type { CallTracer } from "./tracing.js";
import type {
  AnyApi,
  Call,
  CallOf,
  Handlers,
  ServeOptions,
  ServerInterceptor,
  StopOptions,
} from "./types.js";

/** Whose calls a server answers: a listener's clients, a worker's peers by address, or one peer. */
export type Served = Listener | Worker | Endpoint;

/** The type of `serve`. */
export interface Serve {
  /** Answers calls to a plain object's own functions. */
  <Api extends AnyApi>(
    served: Served,
    api: Api & Handlers<Api>,
    options?: ServeOptions & { readonly methods?: undefined },
  ): Server;
  /** Answers calls to the listed methods of `api`, which may be an instance. */
  <Api extends object, Name extends keyof Api & string>(
    served: Served,
    api: Api & Handlers<Pick<Api, Name>>,
    options: ServeOptions & { readonly methods?: readonly Name[] | undefined },
  ): Server;
  /** The same, for handlers that need more of their call than it has. The interceptor has to add that. */
  <Api extends object, Name extends keyof Api & string = keyof Api & string>(
    served: Served,
    api: Api & Handlers<Pick<Api, Name>, never>,
    options: ServeOptions<CallOf<Pick<Api, Name>>> & {
      readonly methods?: readonly Name[] | undefined;
      readonly intercept: ServerInterceptor<CallOf<Pick<Api, Name>>>;
    },
  ): Server;
}

const checkServe = optionCheck<ServeOptions>("serve", {
  methods: "value",
  maxConcurrentCalls: "value",
  maxWaitingCalls: "value",
  maxCallBytes: "value",
  intercept: "value",
  sendStacks: "flag",
});
const checkClose = stopOptionCheck("server.close");

const DEFAULT_CALL_BYTES = 256 * 1024 * 1024;

/** At run time nothing tells an instance's private methods from its public ones. */
function ownMethods(api: object): string[] {
  const parent = Object.getPrototypeOf(api) as object | null;
  if (parent !== null && Object.getPrototypeOf(parent) !== null)
    throw invalid(
      'api is an instance, so list the methods that peers may call: serve(served, api, { methods: ["first", "second"] })',
    );
  return Object.keys(api).filter((name) => typeof Reflect.get(api, name) === "function");
}

function intercepted(handler: Handler, { intercept, sendStacks }: ServeOptions): Handler {
  if (!intercept) return handler;
  return (argument, call) =>
    intercept(argument, call, (value, given: Call = call) => {
      const result = handler(value, given);
      const keep = (settled: unknown): unknown =>
        resultAsItIs(settled, call.endpoint.peer, sendStacks);
      return isThenable(result) ? Promise.resolve(result).then(keep) : keep(result);
    });
}

/** An interceptor may wait before it gives the result on, and other handlers run meanwhile. */
function resultAsItIs(result: unknown, caller: Peer, sendStacks: boolean | undefined): unknown {
  const briefErrors = !sendsWholeErrors(caller, sendStacks);
  try {
    return isAsyncIterable(result) ? result : copyOfValue(result, caller, { briefErrors });
  } catch {
    return result; // The interceptor may yet turn it into something that can be sent.
  }
}

function handlersOf(api: unknown, options: ServeOptions): Map<string, Handler> {
  const { methods, intercept } = options;
  checkInterceptor(intercept);
  if (typeof api !== "object" || api === null)
    throw invalid(`api must be an object with methods, not ${show(api)}`);
  if (isThenable(api)) throw invalid("api is a promise; await it first");
  const names: unknown = methods ?? ownMethods(api);
  if (!Array.isArray(names)) throw invalid(`methods must be a list of names, not ${show(names)}`);
  const handlers = new Map<string, Handler>();
  for (const name of names as unknown[]) {
    const method: unknown = typeof name === "string" ? Reflect.get(api, name) : undefined;
    if (typeof method !== "function")
      throw invalid(`methods lists ${show(name)}, which is no method of api`);
    handlers.set(name as string, intercepted((method as Handler).bind(api), options));
  }
  return handlers;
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
  /**
   * Clients that have left messages behind, the oldest first.
   * @internal
   */
  private readonly departed = new Queue<WeakRef<Peer>>();
  /** @internal */
  private readonly forced = new Deferred<undefined>();
  /** @internal */
  private readonly watcher: ((peer: Peer) => void) | undefined;
  private readonly listener: Listener | undefined;
  private closing: Promise<void> | undefined = undefined;
  /**
   * Set once a close has no signal to bound it.
   * @internal
   */
  private watched: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(served: Served, api: object, options: ServeOptions | undefined, tracer: CallTracer) {
    const peers = (this.peers = peersOf(served));
    checkServe(options);
    const {
      maxConcurrentCalls,
      maxWaitingCalls,
      maxCallBytes = DEFAULT_CALL_BYTES,
    } = options ?? {};
    this.dispatcher = new Dispatcher(peers, {
      handlers: handlersOf(api, options ?? {}),
      maxConcurrentCalls: limitArgument(maxConcurrentCalls, "maxConcurrentCalls"),
      maxWaitingCalls: limitArgument(maxWaitingCalls, "maxWaitingCalls", 0),
      maxCallBytes: limitArgument(maxCallBytes, "maxCallBytes"),
      sendStacks: options?.sendStacks,
      tracer,
      onLost: (callee) => this.onLost(callee),
    });
    this.protocol = CallProtocol.of(peers);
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
    const closing = (this.closing ??= this.drain());
    if (options?.force) force();
    if (!options?.signal) this.watched ??= closing.finally(this.watchClose());
    await abortable(closing, options?.signal, force).finally(() => closing);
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

  /**
   * The program may never look at what a listener's clients have sent beside their calls. Before that
   * would make the worker refuse new clients, the oldest of it goes.
   * @internal
   */
  private onLost(callee: Callee): void {
    const { departed, peers } = this;
    const { limit } = peers.leftovers;
    this.callees.delete(callee);
    if (this.listener && callee.peer.inflow.leftoverBytes > 0)
      departed.push(new WeakRef(callee.peer));
    for (let bytes = peers.leftovers.bytes; departed.length > 0; departed.shift()) {
      const peer = departed.peek()?.deref();
      const left = peer?.inflow.leftoverBytes ?? 0;
      if (!peer || left === 0) continue;
      if (bytes <= limit.bytes / 2) return;
      bytes -= left;
      const message = `${peer.name}: it left messages that nothing has received, which are dropped as such messages fill half of ${limit.name} (${limit.bytes})`;
      peer.warn(new UcxError("UCS_ERR_EXCEEDS_LIMIT", message));
      void peer.discard();
    }
  }

  /**
   * A call may rightly take long. But it may also be waiting for this very close, and nothing else would say so.
   * @internal
   */
  private watchClose(): Cancel {
    const { scheduler, settings, refs } = this.peers;
    const { closeMs } = settings.timeouts;
    const warn = (): void => {
      for (const callee of this.callees)
        for (const { method, waitingFor } of callee.describeUnanswered()) {
          if (method === undefined) continue;
          const message = `${callee.peer.name}: server.close() still waits after ${closeMs} ms (timeouts.closeMs), as ${nameOfCall(method)} waits for ${waitingFor}; it never ends if a handler awaits it, or a stream ignores call.draining`;
          callee.peer.warn(new UcxError("UCS_ERR_TIMED_OUT", message));
          return;
        }
    };
    return scheduler.after(closeMs, warn, refs);
  }

  /** @internal */
  private async drain(): Promise<void> {
    const { scheduler, settings, refs } = this.peers;
    this.dispatcher.beginDrain(new UcxError("UCS_ERR_CANCELED", "the server is closing"));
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
    // A peer that has left needs no answers, though its last calls may still be starting.
    const closes = this.listener !== undefined || peer.ended;
    const answered = callee.drain(this.listener !== undefined);
    const delivered = answered
      .then(() => (closes ? peer.lifecycle.close() : peer.flush(undefined)))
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
