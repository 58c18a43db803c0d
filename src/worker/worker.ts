import { toBytes, type Bytes } from "../base/bytes.js";
import { ignore, invalid, UcxError } from "../base/errors.js";
import { abortable, Deferred, quiet } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { throwIfAborted } from "../base/signals.js";
import { hex, show } from "../base/text.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { ErrorMode, Timeouts } from "../protocols/peer/settings.js";
import type { NetworkDevice, Server } from "../transports/transport.js";
import { advertisedDevices } from "../wireup/devices.js";
import type { IncomingRequest } from "../wireup/incoming-request.js";
import { deferredHandler, immediateHandler } from "./active-messages.js";
import {
  amIdArgument,
  choiceArgument,
  handlerArgument,
  portArgument,
  promised,
  signalArgument,
  textArgument,
  u64Argument,
  type AbortOptions,
} from "./arguments.js";
import { assemble, type WorkerParts } from "./assemble.js";
import { closeWith, type CloseOptions } from "./closing.js";
import { checkFlush, type Endpoint } from "./endpoint.js";
import { Listener, RequestQueue } from "./listener.js";
import { MemoryRegion } from "./memory.js";
import type { AmMessage, DeferredAmMessage } from "./messages.js";
import type { WorkerOptions, WorkerSettings } from "./options.js";
import type { Platform } from "./platform.js";
import { workerStats, type WorkerStats } from "./stats.js";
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
  readonly host?: string | undefined;
  /** The port. Default: 0, which picks a free one. */
  readonly port?: number | string | undefined;
  /** In place of those: a Unix socket or a named pipe, for ucxjs clients on this host. */
  readonly socketPath?: string | undefined;
}

/** Options for every kind of `connect`. */
export interface DialOptions extends AbortOptions, WebConnectOptions {
  /** With `port`: the listener's host. Default: 127.0.0.1. */
  readonly host?: string | undefined;
  /** A 64-bit number for the listener to see in the request. */
  readonly clientId?: bigint | number | undefined;
  /** Default: `"peer"`. A native peer that names a mode of its own needs the same one. */
  readonly errorMode?: ErrorMode | undefined;
}

/** Options for `connect`: exactly one of `port`, `socketPath`, `address` and `url` says where to. */
export type ConnectOptions = DialOptions &
  (
    | {
        /** The listener's port. */
        readonly port: number | string;
        readonly address?: undefined;
        readonly url?: undefined;
        readonly socketPath?: undefined;
      }
    | {
        /** Bytes from the peer's `getAddress()` or `ucp_worker_get_address`. */
        readonly address: Bytes;
        readonly port?: undefined;
        readonly url?: undefined;
        readonly socketPath?: undefined;
      }
    | {
        /** A `ws:` or `wss:` URL. */
        readonly url: string | URL;
        readonly port?: undefined;
        readonly address?: undefined;
        readonly socketPath?: undefined;
      }
    | {
        /** The Unix socket or named pipe of a ucxjs listener. */
        readonly socketPath: string;
        readonly port?: undefined;
        readonly address?: undefined;
        readonly url?: undefined;
      }
  );

/** Options for `getAddress`. */
export interface AddressOptions extends AbortOptions {
  /**
   * From now on also admits native UCX, whose wire has no room for the address's secret: anyone who
   * reaches a data port can then become a peer. Default: false, or true with `extensions: false`.
   */
  readonly native?: boolean | undefined;
}

/** Options for `mapMemory`. */
export interface MapOptions {
  /** Peers may only get. */
  readonly readOnly?: boolean | undefined;
}

/** A worker's identity and setup. */
export interface WorkerInfo {
  /** The random identity in its address. */
  readonly uuid: bigint;
  /** The network addresses that it would advertise. */
  readonly devices: readonly NetworkDevice[];
  /** The options in effect. */
  readonly settings: WorkerSettings;
  /** Why it cannot share memory with any other process. Undefined if it will try to. */
  readonly sharedMemoryObstacle: string | undefined;
}

const DEFAULT_HOST = "127.0.0.1";

const checkListen = optionCheck<ListenOptions & WebListenOptions>("listen", {
  host: "value",
  port: "value",
  socketPath: "value",
  server: "value",
  path: "value",
  authorize: "value",
  origins: "value",
  grantMemory: "flag",
  signal: "value",
});
const checkConnect = optionCheck<ConnectOptions>("connect", {
  host: "value",
  port: "value",
  socketPath: "value",
  address: "value",
  url: "value",
  clientId: "value",
  errorMode: "value",
  headers: "value",
  tls: "value",
  grantMemory: "flag",
  signal: "value",
});
const checkGetAddress = optionCheck<AddressOptions>("getAddress", {
  native: "flag",
  signal: "value",
});
const checkOnAm = optionCheck<{ deferred?: boolean }>("onAm", { deferred: "flag" });
const checkMapMemory = optionCheck<MapOptions>("mapMemory", { readOnly: "flag" });

/**
 * The deadlines of the worker whose `connect` has failed. A client that is given only a function to
 * dial with has no other way to them.
 * @internal
 */
export const failedDials = new WeakMap<object, Timeouts>();

/** One party to communication: it owns endpoints, listeners, mapped memory and a tag space. */
export class Worker extends TagReceiver implements AsyncDisposable {
  /** @internal */
  readonly parts: WorkerParts;
  /** @internal */
  readonly settings: WorkerSettings;
  private readonly listeners = new Set<Listener>();
  private closing: Promise<UcxError | undefined> | undefined = undefined;
  /** @internal */
  private readonly ended = new Deferred<undefined>();

  /** @internal */
  constructor(platform: Platform, settings: WorkerSettings, options: WorkerOptions) {
    const parts = assemble(platform, settings, options);
    super(parts, undefined);
    this.parts = parts;
    this.settings = settings;
  }

  /** The name that it was created with, if any. */
  get name(): string | undefined {
    return this.settings.name;
  }

  /** Resolves when a `close()` has finished. Never rejects. */
  get closed(): Promise<void> {
    return this.ended.promise;
  }

  /** Opens a listener: on a port for ucxjs and native clients, or on an HTTP server for WebSockets. */
  async listen(options: ListenOptions | WebListenOptions = {}): Promise<Listener> {
    const { protocols, wireup } = this.parts;
    const onWeb = isForWeb(options);
    checkListen(options);
    const signal = signalArgument(options);
    protocols.assertOpen();
    if (!onWeb)
      refuseOptions(options, ["path", "authorize", "origins", "grantMemory"], "needs server");
    const queue = new RequestQueue(this.parts, () => this.listeners.delete(listener));
    const onRequest = (request: IncomingRequest): void => queue.add(request);
    const server = await (onWeb
      ? wireup.listenOnWeb(siteArgument(options, protocols.peers.reporter), onRequest)
      : this.listenOnSocket(options, onRequest));
    const listener = new Listener(server, queue);
    this.listeners.add(listener);
    if (protocols.closed || signal?.aborted) await listener.close();
    throwIfAborted(signal);
    protocols.assertOpen();
    return listener;
  }

  /**
   * Connects to a peer. By port or URL, resolves once accepted. By address, resolves without
   * waiting for the peer: sends queue, and `endpoint.ready` reports wireup.
   */
  async connect(options: ConnectOptions): Promise<Endpoint> {
    try {
      this.parts.protocols.assertOpen();
      const peer = await this.dial(options);
      peer.learn({ dialled: true });
      return this.parts.endpoints.of(peer);
    } catch (error) {
      if (error instanceof UcxError) failedDials.set(error, this.settings.timeouts);
      throw error;
    }
  }

  /** This worker's address. It holds a secret, without which nobody becomes a peer. The first call opens its data ports. */
  async getAddress(options?: AddressOptions): Promise<Uint8Array> {
    checkGetAddress(options);
    this.parts.protocols.assertOpen();
    const signal = signalArgument(options);
    return abortable(this.parts.wireup.getAddress(options?.native), signal);
  }

  /**
   * Calls `handler` for each peer that connects by address. Returns a function that stops this.
   * A native peer identifies itself only when it first needs an answer, which short tag messages do not.
   */
  onEndpoint(handler: (endpoint: Endpoint) => unknown): () => void {
    const { endpoints, protocols } = this.parts;
    return endpoints.onInbound(handlerArgument(protocols.peers.reporter, handler));
  }

  /**
   * Calls `handler` with each active message for `id`, and with any that came before it. A promise
   * that it returns counts against the backlog limit. Returns a function that removes the handler.
   */
  onAm(
    id: number,
    handler: (message: AmMessage) => unknown,
    options?: { readonly deferred?: false | undefined },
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
    options?: { readonly deferred?: boolean | undefined },
  ): () => void {
    const { protocols, endpoints } = this.parts;
    amIdArgument(id);
    checkOnAm(options);
    const bound = handlerArgument(protocols.peers.reporter, handler);
    protocols.assertOpen();
    const entry = options?.deferred
      ? deferredHandler(endpoints, id, bound as (message: DeferredAmMessage) => unknown)
      : immediateHandler(endpoints, id, bound as (message: AmMessage) => unknown);
    return protocols.ams.handle(id, entry);
  }

  /** Opens `bytes` to put, get and atomics by any peer that is told the region's address. */
  mapMemory(bytes: Bytes, options?: MapOptions): MemoryRegion {
    const { protocols } = this.parts;
    checkMapMemory(options);
    protocols.assertOpen();
    return new MemoryRegion(
      protocols,
      protocols.rma.map(toBytes(bytes, "bytes"), options?.readOnly === true),
    );
  }

  /** Flushes every endpoint. If any fails, rejects with that error once all are done. */
  flush(options?: AbortOptions): Promise<void> {
    return promised(() => {
      checkFlush(options);
      const signal = signalArgument(options);
      const flushes = this.parts.protocols.peers.all().map((peer) => peer.flushAll(signal));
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
    return workerStats(
      this.parts.protocols,
      waiting,
      this.parts.wireup.here.outgoing.describeConnects(),
    );
  }

  /** The worker's identity, devices and effective settings. */
  info(): WorkerInfo {
    const { uuid, network, local, settings } = this.parts.wireup.here;
    const info = {
      uuid,
      devices: advertisedDevices(network?.devices() ?? [], settings.deviceFilter),
      settings: this.settings,
      sharedMemoryObstacle: local ? local.memory.obstacle : "the ipc transport is turned off",
    };
    // JSON has no bigint.
    return Object.defineProperty(info, "toJSON", { value: () => ({ ...info, uuid: hex(uuid) }) });
  }

  /**
   * Flushes and closes every endpoint, closes every listener, and settles all that is left. Rejects if
   * something may not have arrived that was sent on an endpoint which it closes, or on one that was
   * dialled and whose loss nothing has reported. The worker is closed either way.
   */
  close(options?: CloseOptions): Promise<void> {
    const { protocols } = this.parts;
    return closeWith(options, protocols.peers, {
      force: () => protocols.closeByForce(),
      close: async () => {
        const peers = options?.discard ? protocols.peers.all() : [];
        const closing = (this.closing ??= this.shutDown());
        const [loss] = await Promise.all([closing, ...peers.map((peer) => peer.discard())]);
        if (loss) throw loss;
      },
    });
  }

  /** Undoes `unref()`. */
  ref(): this {
    this.parts.protocols.peers.refs.setReferenced(true);
    return this;
  }

  /**
   * From now on only an unsettled operation keeps the thread alive: not a listener, an idle endpoint
   * or a standing handler.
   */
  unref(): this {
    this.parts.protocols.peers.refs.setReferenced(false);
    return this;
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  private listenOnSocket(
    options: ListenOptions,
    onRequest: (request: IncomingRequest) => void,
  ): Promise<Server> {
    const { wireup } = this.parts;
    const { host, port, socketPath } = options;
    if (socketPath === undefined)
      return wireup.listen(
        { host: hostArgument(host), port: portArgument(port ?? 0, 0) },
        onRequest,
      );
    refuseOptions(options, ["host", "port"], "does not go with socketPath");
    return wireup.listenOnPath(textArgument(socketPath, "socketPath"), onRequest);
  }

  /** @internal */
  private dial(options: ConnectOptions): Peer | Promise<Peer> {
    const { wireup } = this.parts;
    const {
      host,
      port,
      address,
      url,
      socketPath,
      clientId,
      errorMode = "peer",
    } = (options as ConnectOptions | undefined) ?? ({} as Partial<ConnectOptions>);
    if ([port, address, url, socketPath].filter((target) => target !== undefined).length !== 1) {
      throw invalid("connect takes exactly one of port (with host), socketPath, address and url");
    }
    checkConnect(options);
    const signal = signalArgument(options);
    const client = {
      errorMode: choiceArgument<ErrorMode>(errorMode, "errorMode", ["peer", "none"]),
      clientId: clientId === undefined ? undefined : BigInt(u64Argument(clientId, "clientId")),
    };
    if (url !== undefined) return wireup.connectToUrl(dialArgument(url, options), client, signal);
    refuseOptions(options, ["grantMemory", "headers", "tls"], "needs url");
    if (port === undefined) refuseOptions(options, ["host"], "needs port");
    if (socketPath !== undefined)
      return wireup.connectToPath(textArgument(socketPath, "socketPath"), client, signal);
    if (address !== undefined) return wireup.connectToAddress(address, client.errorMode);
    return wireup.connectToListener(
      { host: hostArgument(host), port: portArgument(port, 1) },
      client,
      signal,
    );
  }

  /** @internal */
  private async shutDown(): Promise<UcxError | undefined> {
    const { protocols, wireup } = this.parts;
    const closing = protocols.close();
    for (const listener of [...this.listeners]) {
      void listener.close();
      listener.queue.close(true);
    }
    const loss = await closing;
    wireup.here.close();
    this.ended.resolve(undefined);
    this.closing = Promise.resolve(undefined); // Closing again is harmless.
    return loss;
  }
}

/** A `server` that is undefined by mistake must not open a port that nothing guards. */
function isForWeb(options: ListenOptions | WebListenOptions): options is WebListenOptions {
  if (typeof options !== "object" || (options as unknown) === null)
    throw invalid(`listen takes options such as { port }, not ${show(options)}`);
  const { server, port, socketPath } = options as ListenOptions & { server?: unknown };
  return server !== undefined || ("server" in options && (port ?? socketPath) === undefined);
}

function hostArgument(host: unknown): string {
  return textArgument(host ?? DEFAULT_HOST, "host").replace(/^\[(.*)\]$/, "$1");
}
