import { handleAmId } from "../bridge/am-id.js";
import { bytesArgument, invalid, signalArgument } from "../bridge/arguments.js";
import { Mailbox } from "../bridge/mailbox.js";
import { abortable, onAbort, withDeadline } from "../bridge/waiting.js";
import {
  UcxError,
  type AbortOptions,
  type Bytes,
  type CloseOptions,
  type MapOptions,
  type MemoryRegion,
  type SocketAddress,
  type Worker,
} from "../index.js";
import {
  decodeMetadata,
  decodeNotification,
  encodeMetadata,
  showAgent,
  type Metadata,
  type NixlNotification,
} from "./messages.js";
import { encodeCommand, exchange, showSocket } from "./metadata-socket.js";
import { NixlRemote } from "./remote.js";

/** Where a NIXL agent's listen thread is. */
export interface NixlSocketOptions extends AbortOptions {
  /** Default: 127.0.0.1. */
  readonly host?: string | undefined;
  /** Its `listen_port`. */
  readonly port: number | string;
}

/** A NIXL agent with the UCX backend and host memory. */
export class NixlAgent implements AsyncDisposable {
  /** The name by which other agents know it. */
  readonly name: string;
  readonly #worker: Worker;
  readonly #regions = new Set<MemoryRegion>();
  readonly #remotes = new Set<NixlRemote>();
  /** The metadata sockets that have been told of this agent. */
  readonly #told = new Map<string, SocketAddress>();
  readonly #notifications = new Mailbox<NixlNotification>();
  readonly #removeHandler: () => void;
  readonly #forced = new AbortController();
  #closing: Promise<void> | undefined = undefined;

  /** @internal */
  constructor(worker: Worker, name: string) {
    this.name = name;
    this.#worker = worker;
    this.#removeHandler = handleAmId(worker, ({ data, endpoint }) =>
      this.#notifications.put(decodeNotification(data, endpoint?.name ?? "a native peer")),
    );
    void worker.closed.then(() => this.#notifications.end());
  }

  /** Opens `bytes` to other agents. The metadata lists the region until it is unmapped. */
  register(bytes: Bytes, options?: MapOptions): MemoryRegion {
    this.assertOpen();
    const region = this.#worker.mapMemory(bytes, options);
    const unmap = region.unmap.bind(region);
    this.#regions.add(region);
    // Not enumerable, so that the region still survives `structuredClone`.
    return Object.defineProperty(region, "unmap", {
      value: () => {
        this.#regions.delete(region);
        return unmap();
      },
    });
  }

  /** The bytes for another agent's `add_remote_agent`, with the regions that are registered now. */
  async metadata(options?: AbortOptions): Promise<Uint8Array> {
    this.assertOpen();
    const workerAddress = await this.#worker.getAddress({ ...options, native: true });
    return encodeMetadata({ name: this.name, workerAddress, regions: [...this.#regions] });
  }

  /**
   * Connects to the agent that some metadata describes, without waiting for it. Given the address of
   * a metadata socket, it fetches the metadata there, and hands over this agent's own.
   */
  async addRemote(source: Bytes | NixlSocketOptions, options?: AbortOptions): Promise<NixlRemote> {
    this.assertOpen();
    const signal = signalArgument(options);
    const metadata = decodeMetadata(
      isSocket(source)
        ? await this.fetchMetadata(socketArgument(source), signal ?? signalArgument(source))
        : new Uint8Array(bytesArgument(source, "metadata")),
    );
    if (metadata.name === this.name)
      throw invalid(`the metadata is of ${showAgent(this.name)}, which is this agent's own name`);
    return this.connect(metadata, signal);
  }

  /**
   * Yields notifications until the agent or its worker closes. Unread ones count against
   * `limits.maxAmBacklogBytes`.
   */
  async *notifications(options?: AbortOptions): AsyncGenerator<NixlNotification, void, undefined> {
    const mailbox = this.#notifications;
    for (let next; (next = await mailbox.take(signalArgument(options)));) yield next;
  }

  /**
   * Closes its remotes, has the metadata sockets that know it forget it, and unmaps its regions. The
   * worker stays open.
   */
  async close(options?: Omit<CloseOptions, "discard">): Promise<void> {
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

  private async fetchMetadata(
    address: SocketAddress,
    signal: AbortSignal | undefined,
  ): Promise<Uint8Array> {
    const command = encodeCommand("LOAD", await this.metadata({ signal }));
    const ms = this.#worker.info().settings.timeouts.connectMs;
    const late = `${showSocket(address)} sent no metadata within timeouts.connectMs (${ms})`;
    const metadata = await withDeadline({ ms, late, signal }, (signal) =>
      exchange(address, command, signal),
    );
    this.#told.set(showSocket(address), address);
    return metadata;
  }

  private async connect(metadata: Metadata, signal: AbortSignal | undefined): Promise<NixlRemote> {
    const endpoint = await this.#worker.connect({ address: metadata.workerAddress, signal });
    try {
      this.assertOpen();
      const remote = new NixlRemote(
        endpoint,
        metadata,
        this.name,
        this.#worker.info().settings.timeouts.closeMs,
      );
      this.#remotes.add(remote);
      void endpoint.closed.then(() => this.#remotes.delete(remote));
      return remote;
    } catch (error) {
      await endpoint.close({ force: true });
      throw error;
    }
  }

  private async shutDown(forced: AbortSignal): Promise<void> {
    const closes = [...this.#remotes].map((remote) => remote.close({ signal: forced }));
    await Promise.allSettled(closes);
    // NIXL refuses new metadata under a name that it knows. One that has left needs no telling.
    const command = encodeCommand("INVL", Buffer.from(this.name));
    const ms = this.#worker.info().settings.timeouts.closeMs;
    await withDeadline({ ms, late: "no answer", signal: forced }, (signal) =>
      Promise.allSettled([...this.#told.values()].map((at) => exchange(at, command, signal))),
    );
    this.#removeHandler();
    this.#notifications.end();
    await Promise.all([...this.#regions].map((region) => region.unmap()));
    if (!forced.aborted) await Promise.all(closes);
  }

  private assertOpen(): void {
    if (this.#closing) throw new UcxError("UCS_ERR_CANCELED", "the agent is closed");
  }
}

function isSocket(source: unknown): source is NixlSocketOptions {
  return typeof source === "object" && source !== null && ("port" in source || "host" in source);
}

function socketArgument({ host = "127.0.0.1", port: given }: NixlSocketOptions): SocketAddress {
  const port = typeof given === "string" ? Number(given) : given;
  if (!Number.isInteger(port) || port < 1 || port > 0xffff)
    throw invalid("port must be an integer from 1 to 65535");
  if (typeof host !== "string" || host === "")
    throw invalid("host must be a string that is not empty");
  return { host, port };
}
