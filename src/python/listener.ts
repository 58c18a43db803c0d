import { afterwards, quiet } from "../base/operation.js";
import { AsyncQueue } from "../bridge/async-queue.js";
import {
  UcxError,
  type AbortOptions,
  type ConnectionRequest,
  type Listener,
  type WorkerSettings,
} from "../index.js";
import { signalArgument, signalOnly } from "../worker/arguments.js";
import type { AmRouter } from "./am-router.js";
import { greet } from "./greet.js";
import type { PythonLibrary } from "./handshake.js";
import type { PythonPeer } from "./peer.js";

/** Options for `listenPython`. */
export interface PythonListenOptions extends AbortOptions {
  /** What the clients use. A listener speaks first, so it cannot find that out. */
  readonly library: PythonLibrary;
  /** Default: 127.0.0.1. */
  readonly host?: string | undefined;
  /** Default: 0, for a free one. */
  readonly port?: number | string | undefined;
  /** Gets the reason for each client that is turned away. Default: a process warning, for the first of each code. */
  readonly onWarning?: ((warning: UcxError) => void) | undefined;
}

const checkAccept = signalOnly("accept");
const checkPeers = signalOnly("peers");

/** Takes Python clients. Iterate over it for each; leaving the loop leaves it open. */
export class PythonListener implements AsyncIterable<PythonPeer>, AsyncDisposable {
  readonly #listener: Listener;
  readonly #router: AmRouter;
  readonly #settings: WorkerSettings;
  readonly #library: PythonLibrary;
  readonly #onWarning: (warning: UcxError) => void;
  readonly #handshakes = new Set<AbortController>();
  readonly #greeted: AsyncQueue<PythonPeer>;
  readonly #served: Promise<void>;
  #open = true;

  /** @internal */
  constructor(
    listener: Listener,
    router: AmRouter,
    settings: WorkerSettings,
    { library, onWarning = warnOnce() }: PythonListenOptions,
  ) {
    this.#listener = listener;
    this.#router = router;
    this.#greeted = new AsyncQueue(router.worker);
    this.#settings = settings;
    this.#library = library;
    this.#onWarning = onWarning;
    this.#served = quiet(this.serve());
  }

  /** The address that it is bound to. */
  get host(): string {
    return this.#listener.host;
  }

  /** Its port, which the system has picked if 0 was asked for. */
  get port(): number {
    return this.#listener.port;
  }

  /** The next client that has finished its handshake. Rejects if the listener closes first. */
  async accept(options?: AbortOptions): Promise<PythonPeer> {
    checkAccept(options);
    const peer = await this.#greeted.take(signalArgument(options));
    if (peer) return peer;
    throw new UcxError("UCS_ERR_CANCELED", "the listener is closed");
  }

  /** Yields each client that finishes its handshake before the listener closes. */
  peers(options?: AbortOptions): AsyncGenerator<PythonPeer, void, undefined> {
    checkPeers(options);
    return this.#greeted.values(options);
  }

  /** The same as `peers()`. */
  [Symbol.asyncIterator](): AsyncGenerator<PythonPeer, void, undefined> {
    return this.peers();
  }

  /** Stops listening. A loop under way still gets the clients that wait; without one they are dropped. */
  async close(): Promise<void> {
    await this.#listener.close();
    await this.#served;
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private async serve(): Promise<void> {
    try {
      for await (const request of this.#listener) void this.admit(request);
    } finally {
      this.#open = false;
      for (const handshake of this.#handshakes) handshake.abort();
      this.#router.release();
      this.#greeted.end();
      this.#greeted.afterLoops(() => this.dropWaiting());
    }
  }

  /** Their connects have succeeded, and perhaps their sends, so only we can tell of this. */
  private dropWaiting(): void {
    for (const peer of this.#greeted.discard()) {
      void drop(peer);
      const message = `${peer.endpoint.name} is dropped, as the listener closed before it was accepted`;
      afterwards(() => this.#onWarning(new UcxError("UCS_ERR_CANCELED", message)));
    }
  }

  /** Handshakes run side by side, so that a silent client holds up no other. */
  private async admit(request: ConnectionRequest): Promise<void> {
    const handshake = new AbortController();
    try {
      this.makeRoomFor(request);
      this.#handshakes.add(handshake);
      const options = { library: this.#library, signal: handshake.signal };
      const peer = await greet(request.accept(), this.#router, this.#settings, options);
      if (this.#open) void this.#greeted.put(peer);
      else await drop(peer);
    } catch (error) {
      if (this.#open) this.#onWarning(error as UcxError);
    } finally {
      this.#handshakes.delete(handshake);
    }
  }

  private makeRoomFor(request: ConnectionRequest): void {
    const { maxPendingRequests } = this.#settings.limits;
    if (this.#greeted.size + this.#handshakes.size < maxPendingRequests) return;
    const full = new UcxError(
      "UCS_ERR_EXCEEDS_LIMIT",
      `a client was turned away, as limits.maxPendingRequests (${maxPendingRequests}) are waiting`,
    );
    const [oldest] = this.#handshakes;
    if (oldest) {
      this.#handshakes.delete(oldest);
      oldest.abort(full);
    } else {
      request.reject();
      throw full;
    }
  }
}

function drop(peer: PythonPeer): Promise<void> {
  return peer.close({ force: true, discard: true });
}

function warnOnce(): (warning: UcxError) => void {
  const told = new Set<string>();
  return (warning) => {
    if (!told.has(warning.code)) process.emitWarning(warning);
    told.add(warning.code);
  };
}
