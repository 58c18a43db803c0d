import { toBytes } from "../base/bytes.js";
import { invalid } from "../base/errors.js";
import { abortable, DONE } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import { backlogDelivered, handleAmId } from "../bridge/am-id.js";
import { AsyncQueue } from "../bridge/async-queue.js";
import { endOf, hasUnreportedLoss } from "../bridge/outcomes.js";
import { onAbort, withDeadline } from "../bridge/waiting.js";
import {
  UcxError,
  type AbortOptions,
  type Bytes,
  type CloseOptions,
  type Endpoint,
  type ErrorMode,
  type MapOptions,
  type MemoryRegion,
  type SocketAddress,
  type Worker,
} from "../index.js";
import {
  choiceArgument,
  portArgument,
  signalArgument,
  signalOnly,
  textArgument,
} from "../worker/arguments.js";
import {
  decodeMetadata,
  decodeNotification,
  encodeMetadata,
  showAgent,
  type Metadata,
  type NixlNotification,
} from "./messages.js";
import { converse, encodeCommand, showSocket } from "./metadata-socket.js";
import { NixlRemote } from "./remote.js";

/** Options for `addRemote`. */
export interface NixlRemoteOptions extends AbortOptions {
  /** The other agent's `ucx_error_handling_mode`. Default: `"peer"`, as in NIXL. */
  readonly errorMode?: ErrorMode | undefined;
}

/** Where a NIXL agent's listen thread is. */
export interface NixlSocketOptions extends NixlRemoteOptions {
  /** Default: 127.0.0.1. */
  readonly host?: string | undefined;
  /** Its `listen_port`. */
  readonly port: number | string;
}

const REMOTE_OPTIONS = { errorMode: "value", signal: "value" } as const;
const check = {
  register: optionCheck<MapOptions>("register", { readOnly: "flag" }),
  metadata: signalOnly("metadata"),
  addRemote: optionCheck<NixlRemoteOptions>("addRemote", REMOTE_OPTIONS),
  socket: optionCheck<NixlSocketOptions>("addRemote", {
    host: "value",
    port: "value",
    ...REMOTE_OPTIONS,
  }),
  notifications: signalOnly("notifications"),
  close: optionCheck<Omit<CloseOptions, "discard">>("close", { force: "flag", signal: "value" }),
};

/** A NIXL agent with the UCX backend and host memory. */
export class NixlAgent implements AsyncDisposable {
  /** The name by which other agents know it. */
  readonly name: string;
  readonly #worker: Worker;
  readonly #regions = new Set<MemoryRegion>();
  readonly #remotes = new Set<NixlRemote>();
  /** The metadata sockets that have been told of this agent. */
  readonly #told = new Map<string, SocketAddress>();
  /** By the other agent's name, the end of the latest `addRemote` by socket. */
  readonly #adding = new Map<string, Promise<unknown>>();
  readonly #notifications: AsyncQueue<NixlNotification>;
  readonly #removeHandler: () => void;
  readonly #forced = new AbortController();
  /** A remote that has ended with a loss, of which our close may have to tell. */
  #lossy: NixlRemote | undefined = undefined;
  #closing: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(worker: Worker, name: string) {
    this.name = name;
    this.#worker = worker;
    this.#notifications = new AsyncQueue(worker);
    this.#removeHandler = handleAmId(worker, ({ data, endpoint }) =>
      this.#notifications.put(decodeNotification(data, endpoint?.name ?? "a native peer")),
    );
    void worker.closed.then(() => this.endWithWorker());
  }

  /** Opens `bytes` to other agents. The metadata lists the region until it is unmapped. */
  register(bytes: Bytes, options?: MapOptions): MemoryRegion {
    check.register(options);
    this.assertOpen();
    const region = this.#worker.mapMemory(bytes, options);
    this.#regions.add(region);
    region.onUnmap(() => this.#regions.delete(region));
    return region;
  }

  /** The bytes for another agent's `add_remote_agent`, with the regions that are registered now. */
  async metadata(options?: AbortOptions): Promise<Uint8Array> {
    check.metadata(options);
    this.assertOpen();
    const workerAddress = await this.#worker.getAddress({ signal: options?.signal, native: true });
    return encodeMetadata({ name: this.name, workerAddress, regions: [...this.#regions] });
  }

  /**
   * Connects to the agent that some metadata describes, without waiting for it. Given the address of
   * a metadata socket, it fetches the metadata there, and hands over this agent's own.
   */
  async addRemote(
    source: Bytes | NixlSocketOptions,
    options?: NixlRemoteOptions,
  ): Promise<NixlRemote> {
    check.addRemote(options);
    this.assertOpen();
    if (!isSocket(source)) {
      const metadata = decodeMetadata(new Uint8Array(toBytes(source, "metadata")));
      return this.connect(metadata, remoteArgument(options));
    }
    const address = socketArgument(source);
    for (const name of ["signal", "errorMode"] as const)
      if (source[name] && options?.[name]) throw invalid(`addRemote takes only one ${name}`);
    const { errorMode, signal } = remoteArgument({
      errorMode: source.errorMode ?? options?.errorMode,
      signal: source.signal ?? options?.signal,
    });
    const ms = this.#worker.info().settings.timeouts.connectMs;
    const late = `${showSocket(address)} sent no metadata within timeouts.connectMs (${ms})`;
    return withDeadline({ ms, late, signal }, (signal) =>
      this.meet(address, { errorMode, signal }),
    );
  }

  /**
   * Yields every notification that arrives before the agent or its worker closes. Unread ones count against
   * `limits.maxAmBacklogBytes`.
   */
  notifications(options?: AbortOptions): AsyncGenerator<NixlNotification, void, undefined> {
    check.notifications(options);
    return this.#notifications.values(options);
  }

  /**
   * Closes its remotes, has the metadata sockets that know it forget it, and unmaps its regions. The
   * worker stays open. Rejects if a remote's close does, or for an earlier loss that nothing has reported.
   */
  async close(options?: Omit<CloseOptions, "discard">): Promise<void> {
    check.close(options);
    const force = (): void => this.#forced.abort();
    if (options?.force) force();
    const stopWatching = onAbort(options?.signal, force);
    try {
      await abortable((this.#closing ??= this.shutDown(this.#forced.signal)), options?.signal);
    } finally {
      stopWatching();
    }
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private get forgetMe(): Uint8Array {
    return encodeCommand("INVL", Buffer.from(this.name));
  }

  private get unreported(): NixlRemote | undefined {
    return this.#lossy && hasUnreportedLoss(this.#lossy.endpoint) ? this.#lossy : undefined;
  }

  /**
   * NIXL keeps what it has under our name, be that an earlier run's address or an endpoint that has
   * ended, so it is told to forget that first. But forgetting would break a remote that is open.
   */
  private async meet(
    address: SocketAddress,
    options: NixlRemoteOptions & { signal: AbortSignal },
  ): Promise<NixlRemote> {
    const { signal } = options;
    const load = encodeCommand("LOAD", await this.metadata({ signal }));
    return converse(address, signal, async (ask) => {
      const { name } = await ask();
      return this.inTurn(name, signal, async () => {
        const closing = this.endpointsTo(name).filter(({ state }) => state === "closing");
        await abortable(Promise.all(closing.map(endOf)), signal);
        this.assertOpen();
        this.#told.set(showSocket(address), address);
        const isKnown = this.endpointsTo(name).some(({ state }) => state !== "closed");
        return this.connect(await (isKnown ? ask(load) : ask(this.forgetMe, load)), options);
      });
    });
  }

  private endpointsTo(name: string): Endpoint[] {
    return [...this.#remotes].flatMap((remote) => (remote.name === name ? remote.endpoint : []));
  }

  /** Runs `add` after the earlier ones for that agent, whose remotes it has to see. */
  private inTurn<T>(name: string, signal: AbortSignal, add: () => Promise<T>): Promise<T> {
    const earlier = this.#adding.get(name) ?? DONE;
    const adding = abortable(earlier, signal).then(add);
    const done = Promise.allSettled([earlier, adding]).then(() => {
      if (this.#adding.get(name) === done) this.#adding.delete(name);
    });
    this.#adding.set(name, done);
    return adding;
  }

  private async connect(metadata: Metadata, options: NixlRemoteOptions): Promise<NixlRemote> {
    if (metadata.name === this.name)
      throw invalid(`the metadata is of ${showAgent(this.name)}, which is this agent's own name`);
    const endpoint = await this.#worker.connect({ address: metadata.workerAddress, ...options });
    try {
      this.assertOpen();
      const remote = new NixlRemote(
        endpoint,
        metadata,
        this.name,
        this.#worker.info().settings.timeouts.closeMs,
      );
      this.#remotes.add(remote);
      void endOf(endpoint).then(() => {
        this.#remotes.delete(remote);
        if (!this.unreported && hasUnreportedLoss(endpoint)) this.#lossy = remote;
      });
      return remote;
    } catch (error) {
      await endpoint.close({ force: true });
      throw error;
    }
  }

  private async shutDown(forced: AbortSignal): Promise<void> {
    const remotes = [this.unreported ?? [], ...this.#remotes].flat();
    const closes = remotes.map((remote) => remote.close({ signal: forced }));
    await Promise.allSettled(closes);
    // NIXL refuses new metadata under a name that it knows. One that has left needs no telling.
    const ms = this.#worker.info().settings.timeouts.closeMs;
    await withDeadline({ ms, late: "no answer", signal: forced }, (signal) =>
      Promise.allSettled(
        [...this.#told.values()].map((at) => converse(at, signal, (ask) => ask(this.forgetMe))),
      ),
    );
    await this.takeBacklog();
    this.#removeHandler();
    this.#notifications.end();
    await Promise.all([...this.#regions].map((region) => region.unmap()));
    this.#closing = DONE; // Closing again is harmless.
    if (!forced.aborted) await Promise.all(closes);
  }

  /** The notifications that wait in the worker have arrived too, though their sender may have left. */
  private takeBacklog(): Promise<boolean> {
    this.#notifications.releaseSender();
    return backlogDelivered(this.#worker);
  }

  /** A close by force calls no more handlers, so what was behind the unread ones stays in the worker. */
  private async endWithWorker(): Promise<void> {
    const isCut = await this.takeBacklog();
    const message = "the worker's close may have dropped later notifications";
    this.#notifications.end(isCut ? new UcxError("UCS_ERR_CANCELED", message) : undefined);
  }

  private assertOpen(): void {
    if (this.#closing) throw new UcxError("UCS_ERR_CANCELED", "the agent is closed");
  }
}

function isSocket(source: unknown): source is NixlSocketOptions {
  return typeof source === "object" && source !== null && ("port" in source || "host" in source);
}

function socketArgument(options: NixlSocketOptions): SocketAddress {
  check.socket(options);
  const { host = "127.0.0.1", port } = options;
  return { host: textArgument(host, "host"), port: portArgument(port, 1) };
}

function remoteArgument(options: NixlRemoteOptions | undefined): NixlRemoteOptions {
  const mode = choiceArgument(options?.errorMode ?? "peer", "errorMode", ["peer", "none"] as const);
  return { errorMode: mode, signal: signalArgument(options) };
}
