import { invalid, UcxError } from "../base/errors.js";
import type { SocketAddress } from "../base/ip.js";
import { afterwards, leavable, Waiter } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { eachIn, runSteps } from "../base/ready-queue.js";
import type { ErrorMode } from "../protocols/peer/settings.js";
import type { Server } from "../transports/transport.js";
import type { IncomingRequest } from "../wireup/incoming-request.js";
import { signalArgument, signalOnly, type AbortOptions } from "./arguments.js";
import type { WorkerParts } from "./assemble.js";
import type { Endpoint } from "./endpoint.js";
import type { Worker } from "./worker.js";

/** Options for accepting a client. */
export interface AcceptOptions {
  /** Another worker of this thread, which then owns the endpoint. */
  readonly worker?: Worker | undefined;
}

const CLOSED = "the listener is closed";

const checkRequestAccept = optionCheck<AcceptOptions>("accept", { worker: "value" });
const checkAccept = optionCheck<AcceptOptions & AbortOptions>("accept", {
  worker: "value",
  signal: "value",
});
const checkRequests = signalOnly("requests");

/** The worker that is to own an endpoint. Throws unless it can. */
function acceptorOf(options: AcceptOptions | undefined, own: WorkerParts): WorkerParts {
  const parts =
    options?.worker === undefined ? own : (options.worker as Partial<Worker> | null)?.parts;
  if (!parts) throw invalid("worker must be a Worker of this thread");
  parts.protocols.assertOpen();
  return parts;
}

/** A client that waits to be accepted or rejected. Either can come later, and in any order. */
export class ConnectionRequest {
  /** The client's end of its connection to the listener. */
  readonly clientAddress: SocketAddress;
  /** The id that the client gave, or 0n. */
  readonly clientId: bigint;
  /** The client's error mode, which the endpoint takes. */
  readonly errorMode: ErrorMode;
  /** What `authorize` gave. The program may also set it. The endpoint starts with the same. */
  context: unknown;
  private readonly parts: WorkerParts;
  private incoming: IncomingRequest | undefined;
  private readonly onAnswered: () => void;

  /** @internal */
  constructor(parts: WorkerParts, incoming: IncomingRequest, onAnswered: () => void) {
    this.clientAddress = incoming.clientAddress;
    this.clientId = incoming.clientId ?? 0n;
    this.errorMode = incoming.errorMode;
    this.context = incoming.context;
    this.parts = parts;
    this.incoming = incoming;
    this.onAnswered = onAnswered;
  }

  /** Gives the endpoint at once. If the client has left meanwhile, that endpoint fails. */
  accept(options?: AcceptOptions): Endpoint {
    checkRequestAccept(options);
    const { endpoints, wireup } = acceptorOf(options, this.parts);
    const endpoint = endpoints.of(this.answer().accept(wireup.here));
    endpoint.context = this.context;
    return endpoint;
  }

  /** The client's `connect` rejects with `UCS_ERR_REJECTED`. */
  reject(): void {
    this.answer().reject("the listener rejected it");
  }

  private answer(): IncomingRequest {
    const { incoming } = this;
    if (!incoming) throw invalid("this connection request has been accepted or rejected already");
    this.incoming = undefined;
    incoming.handshake.onGone = undefined;
    this.onAnswered();
    return incoming;
  }
}

/** @internal */
type Offered = readonly [IncomingRequest, ConnectionRequest];

/**
 * The clients of one listener, from their request to its answer.
 * @internal
 */
export class RequestQueue {
  closed = false;
  /** Every request without an answer, whether or not the user has seen it. */
  private readonly unanswered = new Set<IncomingRequest>();
  private unseen = new Map<IncomingRequest, ConnectionRequest>();
  private readonly waits = new Set<Waiter<Offered | undefined>>();
  private closedError: UcxError | undefined = undefined;
  private onAccepted: ((endpoint: Endpoint) => void) | undefined = undefined;

  constructor(
    readonly parts: WorkerParts,
    /** Called once the queue is closed and holds nothing. */
    private readonly onSpent: () => void,
  ) {}

  get size(): number {
    return this.unanswered.size;
  }

  add(incoming: IncomingRequest): void {
    const refusal = this.refusal();
    if (refusal !== undefined || incoming.handshake.ended) {
      incoming.reject(refusal ?? "", true);
      return;
    }
    const request = new ConnectionRequest(this.parts, incoming, () => this.forget(incoming));
    this.unanswered.add(incoming);
    incoming.handshake.onGone = () => {
      incoming.handshake.close();
      this.forget(incoming);
    };
    if (!this.handToWaiter([incoming, request])) this.unseen.set(incoming, request);
    if (this.onAccepted) afterwards(() => this.acceptUnseen());
  }

  /** Accepts every client from now on. Like a handler, and unlike a loop, this is no pending work. */
  acceptAll(onAccepted: (endpoint: Endpoint) => void): void {
    if (this.closed) throw new UcxError("UCS_ERR_CANCELED", CLOSED);
    if (this.onAccepted) throw new UcxError("UCS_ERR_BUSY", "the listener is served already");
    this.onAccepted = onAccepted;
    this.acceptUnseen();
  }

  /** Accepts the next client. A call that fails leaves the request for the next. */
  async accept(options: (AcceptOptions & AbortOptions) | undefined): Promise<Endpoint> {
    checkAccept(options);
    const signal = signalArgument(options);
    if (options?.worker !== undefined) acceptorOf(options, this.parts);
    const offered = await this.next(signal);
    if (!offered) throw (this.closedError ??= new UcxError("UCS_ERR_CANCELED", CLOSED));
    const [incoming, request] = offered;
    try {
      return request.accept({ worker: options?.worker });
    } catch (error) {
      if (this.closed) request.reject();
      else if (this.unanswered.has(incoming) && !this.handToWaiter(offered))
        this.unseen = new Map([offered, ...this.unseen]);
      throw error;
    }
  }

  requests(options: AbortOptions | undefined): AsyncGenerator<ConnectionRequest, void, undefined> {
    checkRequests(options);
    let wait: Waiter<Offered | undefined> | undefined;
    const next = (): Promise<Offered | undefined> =>
      this.next(signalArgument(options), (wait = new Waiter(this.waits)));
    let left = false;
    async function* generate(): AsyncGenerator<ConnectionRequest, void, undefined> {
      for (let offered; !left && (offered = await next());) yield offered[1];
    }
    return leavable(generate(), () => {
      left = true;
      if (wait && this.waits.delete(wait)) wait.resolve(undefined);
    });
  }

  /** The next request, or undefined once the queue is closed. */
  private next(
    signal: AbortSignal | undefined,
    wait = new Waiter(this.waits),
  ): Promise<Offered | undefined> {
    const [first] = this.unseen;
    if (first) this.unseen.delete(first[0]);
    if (first || this.closed) wait.resolve(first);
    else this.waits.add(wait);
    return wait.promise(this.parts.protocols.peers, signal);
  }

  /** Requests that the user has seen stay open for an answer, unless `all` is set. */
  close(all: boolean): void {
    this.closed = true;
    for (const incoming of [...(all ? this.unanswered : this.unseen.keys())]) {
      incoming.reject(CLOSED, true);
      this.forget(incoming);
    }
    const { ready } = this.parts.protocols.peers.scheduler;
    void runSteps(
      ready,
      eachIn(this.waits, (wait) => this.waits.delete(wait) && wait.resolve(undefined)),
    );
    if (this.size === 0) this.onSpent();
  }

  private acceptUnseen(): void {
    for (const request of this.unseen.values()) this.onAccepted?.(request.accept());
  }

  private handToWaiter(offered: Offered): boolean {
    const [wait] = this.waits;
    if (wait && this.waits.delete(wait)) wait.resolve(offered);
    return wait !== undefined;
  }

  private forget(incoming: IncomingRequest): void {
    this.unanswered.delete(incoming);
    this.unseen.delete(incoming);
    if (this.closed && this.size === 0) this.onSpent();
  }

  private refusal(): string | undefined {
    if (this.closed) return CLOSED;
    if (this.size >= this.parts.protocols.peers.settings.limits.maxPendingRequests)
      return "the listener has limits.maxPendingRequests waiting";
    return this.parts.wireup.here.refusal(this.size)?.message;
  }
}

/** Takes connections. Iterate over it for each client's request; leaving the loop leaves it open. */
export class Listener implements AsyncIterable<ConnectionRequest>, AsyncDisposable {
  private readonly server: Server;
  /** @internal */
  readonly queue: RequestQueue;

  /** @internal */
  constructor(server: Server, queue: RequestQueue) {
    this.server = server;
    this.queue = queue;
  }

  /** The address or the `socketPath` that it is bound to. Empty while its HTTP server is not listening. */
  get host(): string {
    return this.server.host;
  }

  /** Its port, which the system has picked if 0 was asked for. 0 while its HTTP server has none. */
  get port(): number {
    return this.server.port;
  }

  /** Accepts the next client. Rejects if the listener closes first. */
  accept(options?: AcceptOptions & AbortOptions): Promise<Endpoint> {
    return this.queue.accept(options);
  }

  /** Yields each client's request until the listener closes. */
  requests(options?: AbortOptions): AsyncGenerator<ConnectionRequest, void, undefined> {
    return this.queue.requests(options);
  }

  /** The same as `requests()`. */
  [Symbol.asyncIterator](): AsyncGenerator<ConnectionRequest, void, undefined> {
    return this.requests();
  }

  /** Stops listening, and rejects the requests not yet yielded. Endpoints stay open. */
  close(): Promise<void> {
    if (!this.queue.closed) this.server.close();
    this.queue.close(false);
    return Promise.resolve();
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
