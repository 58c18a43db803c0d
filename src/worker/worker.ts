import { toBytes, type Bytes } from "../base/bytes.js";
import { ignore, invalid, type UcxError } from "../base/errors.js";
import { abortable, quiet } from "../base/operation.js";
import { closeForcibly, closeGracefully } from "../protocols/peer/closing.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { ErrorMode } from "../protocols/settings.js";
import type { NetworkDevice } from "../transports/transport.js";
import { advertisedDevices } from "../wireup/devices.js";
import type { IncomingRequest } from "../wireup/incoming-request.js";
import { workerClosed } from "../wireup/local-worker.js";
import { deferredHandler, immediateHandler, MAX_AM_ID } from "./active-messages.js";
import {
  assertFunction,
  choiceArgument,
  integerArgument,
  promised,
  signalArgument,
  textArgument,
  u64Argument,
  type AbortOptions,
} from "./arguments.js";
import { Core } from "./core.js";
import type { CloseOptions, Endpoint } from "./endpoint.js";
import { Listener, RequestQueue } from "./listener.js";
import { MemoryRegion } from "./memory.js";
import type { AmMessage, DeferredAmMessage } from "./messages.js";
import type { WorkerOptions, WorkerSettings } from "./options.js";
import type { Platform } from "./platform.js";
import { collectStats, type WorkerStats } from "./stats.js";
import { TagReceiver } from "./tag-receiver.js";
import {
  dialArgument,
  refuseOptions,
  siteArgument,
  type WebConnectOptions,
  type WebListenOptions,
} from "./web-options.js";

/** Options for `listen`. */
export interface ListenOptions extends AbortOptions {
  /** The address to bind. Default: 127.0.0.1. */
  readonly host?: string;
  /** The port. Default: 0, which picks a free one. */
  readonly port?: number;
}

/** Options for `connect`: exactly one of `port`, `address` and `url` says where to. */
export interface ConnectOptions extends AbortOptions, WebConnectOptions {
  /** The listener's host. Default: 127.0.0.1. */
  readonly host?: string;
  /** The listener's port. */
  readonly port?: number;
  /** Bytes from the peer's `getAddress()` or `ucp_worker_get_address`. */
  readonly address?: Bytes;
  /** A `ws:` or `wss:` URL. */
  readonly url?: string | URL;
  /** A 64-bit number for the listener to see in the request. */
  readonly clientId?: bigint | number;
  /** Default: `"peer"`. A native peer that names a mode of its own needs the same one. */
  readonly errorMode?: ErrorMode;
}

/** Options for `mapMemory`. */
export interface MapOptions {
  /** Peers may only get. */
  readonly readOnly?: boolean;
}

/** A worker's identity and setup. */
export interface WorkerInfo {
  /** The random identity in its address. */
  readonly uuid: bigint;
  /** The network addresses that it would advertise. */
  readonly devices: readonly NetworkDevice[];
  /** The options in effect. */
  readonly settings: WorkerSettings;
}

const DEFAULT_HOST = "127.0.0.1";

/** One party to communication: it owns endpoints, listeners, mapped memory and a tag space. */
export class Worker extends TagReceiver implements AsyncDisposable {
  private readonly listeners = new Set<Listener>();
  private closing: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(platform: Platform, settings: WorkerSettings, options: WorkerOptions) {
    super(new Core(platform, settings, options), undefined);
  }

  /** Opens a listener: on a port for ucxjs and native clients, or on an HTTP server for WebSockets. */
  async listen(options: ListenOptions | WebListenOptions = {}): Promise<Listener> {
    const { core } = this;
    const signal = signalArgument(options);
    core.assertOpen();
    if (!("server" in options))
      refuseOptions(options, ["path", "authorize", "grantMemory"], "needs server");
    const queue = new RequestQueue(core, () => this.listeners.delete(listener));
    const onRequest = (request: IncomingRequest): void => queue.add(request);
    const server = await ("server" in options
      ? core.wireup.listenOnWeb(siteArgument(options, core.context), onRequest)
      : core.wireup.listen(
          {
            host: hostArgument(options.host),
            port: integerArgument(options.port ?? 0, "port", 0, 65535),
          },
          onRequest,
        ));
    const listener = new Listener(server, queue);
    this.listeners.add(listener);
    if (core.closed || signal?.aborted) await listener.close();
    signal?.throwIfAborted();
    core.assertOpen();
    return listener;
  }

  /**
   * Connects to a peer. By port or URL, resolves once accepted. By address, resolves without
   * waiting for the peer: sends queue, and `endpoint.ready` reports wireup.
   */
  async connect(options: ConnectOptions): Promise<Endpoint> {
    this.core.assertOpen();
    return this.core.endpointOf(await this.dial(options));
  }

  /** This worker's address, for peers of every kind. The first call opens its data ports. */
  async getAddress(options?: AbortOptions): Promise<Uint8Array> {
    this.core.assertOpen();
    const signal = signalArgument(options);
    return abortable(this.core.wireup.getAddress(), signal);
  }

  /** Calls `handler` for each peer that connects by address. Returns a function that stops this. */
  onEndpoint(handler: (endpoint: Endpoint) => unknown): () => void {
    assertFunction(handler, "handler");
    return this.core.onEndpoint(handler);
  }

  /**
   * Calls `handler` with each active message for `id`, and with any that came before it. A promise
   * that it returns counts against the backlog limit. Returns a function that removes the handler.
   */
  onAm(
    id: number,
    handler: (message: AmMessage) => unknown,
    options?: { readonly deferred?: false },
  ): () => void;
  /** As above, but the handler is called before the data is fetched, and decides where it goes. */
  onAm(
    id: number,
    handler: (message: DeferredAmMessage) => unknown,
    options: { readonly deferred: true },
  ): () => void;
  onAm(
    id: number,
    handler: (message: never) => unknown,
    options?: { readonly deferred?: boolean },
  ): () => void {
    const { core } = this;
    integerArgument(id, "id", 0, MAX_AM_ID);
    assertFunction(handler, "handler");
    core.assertOpen();
    const entry = options?.deferred
      ? deferredHandler(core, handler as (message: DeferredAmMessage) => unknown)
      : immediateHandler(core, id, handler as (message: AmMessage) => unknown);
    core.context.amHandlers.add(id, entry);
    return () => core.context.amHandlers.remove(id, entry);
  }

  /** Opens `bytes` to put, get and atomics by any peer that is told the region's address. */
  mapMemory(bytes: Bytes, options?: MapOptions): MemoryRegion {
    const { context } = this.core;
    this.core.assertOpen();
    return new MemoryRegion(
      context,
      context.regions.map(toBytes(bytes, "bytes"), options?.readOnly === true),
    );
  }

  /** Flushes every endpoint. If any fails, rejects with that error once all are done. */
  flush(options?: AbortOptions): Promise<void> {
    return promised(() => {
      const signal = signalArgument(options);
      const flushes = this.peers().map((peer) => peer.flusher.flush(signal));
      return quiet(
        Promise.allSettled(flushes)
          .then(() => Promise.all(flushes))
          .then(ignore),
      );
    });
  }

  /** Counters, and what each pending operation waits for. It takes time in proportion to those. */
  stats(): WorkerStats {
    const waiting = [...this.listeners].reduce((total, { queue }) => total + queue.size, 0);
    return collectStats(this.core.context, waiting);
  }

  /** The worker's identity, devices and effective settings. */
  info(): WorkerInfo {
    const { uuid, network, settings } = this.core.wireup.here;
    return {
      uuid,
      devices: advertisedDevices(network?.devices() ?? [], settings.deviceFilter),
      settings: this.core.settings,
    };
  }

  /**
   * Flushes and closes every endpoint, closes every listener, and settles all that is left. It does
   * not wait for a peer to match a send. A flush that times out goes to `onWarning`.
   */
  async close(options?: CloseOptions): Promise<void> {
    const force = (): void => this.peers().forEach(closeForcibly);
    this.closing ??= this.shutDown();
    if (options?.force) force();
    await abortable(this.closing, options?.signal, force);
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  private peers(): Peer[] {
    return [...this.core.context.peers.values()];
  }

  /** @internal */
  private dial(options: ConnectOptions): Peer | Promise<Peer> {
    const { wireup } = this.core;
    const {
      host,
      port,
      address,
      url,
      clientId,
      errorMode = "peer",
    } = (options as ConnectOptions | undefined) ?? {};
    const signal = signalArgument(options);
    if ([port, address, url].filter((target) => target !== undefined).length !== 1) {
      throw invalid("connect takes exactly one of port (with host), address and url");
    }
    const client = {
      errorMode: choiceArgument<ErrorMode>(errorMode, "errorMode", ["peer", "none"]),
      clientId: clientId === undefined ? undefined : BigInt(u64Argument(clientId, "clientId")),
    };
    if (url !== undefined) return wireup.connectToUrl(dialArgument(url, options), client, signal);
    refuseOptions(options, ["grantMemory", "headers", "tls"], "needs url");
    if (address !== undefined) return wireup.connectToAddress(address, client.errorMode);
    return wireup.connectToListener(
      { host: hostArgument(host), port: integerArgument(port, "port", 1, 65535) },
      client,
      signal,
    );
  }

  /** @internal */
  private async shutDown(): Promise<void> {
    const { core } = this;
    const { context, wireup } = core;
    const refusal = workerClosed();
    core.closed = true;
    wireup.here.stopAdmitting();
    for (const listener of [...this.listeners]) {
      void listener.close();
      listener.queue.close(true);
    }
    context.tags.anyPeer.cancelAll(refusal);
    const closing = this.peers()
      .filter((peer) => !peer.anonymous)
      .map(async (peer) => {
        const ours = !peer.closing;
        await closeGracefully(peer, { refusal, awaitMatches: false }).catch((error: unknown) => {
          if (ours && (error as UcxError).code === "UCS_ERR_TIMED_OUT")
            context.surroundings.onWarning(error as UcxError);
        });
      });
    await Promise.all(closing);
    for (const peer of this.peers()) peer.end();
    for (const stop of context.lingering) stop();
    wireup.here.close();
    context.regions.unmapAll();
    context.amHandlers.clear();
  }
}

function hostArgument(host: unknown): string {
  return textArgument(host ?? DEFAULT_HOST, "host").replace(/^\[(.*)\]$/, "$1");
}
