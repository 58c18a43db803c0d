import { Context } from "../protocols/context.js";
import { ObjectCodec } from "../protocols/objects.js";
import type { Peer } from "../protocols/peer/peer.js";
import { workerClosed } from "../wireup/local-worker.js";
import { Wireup } from "../wireup/wireup.js";
import type { ObjectOptions } from "./arguments.js";
import { Endpoint } from "./endpoint.js";
import { TagMessages } from "./messages.js";
import type { WorkerOptions, WorkerSettings } from "./options.js";
import type { Platform } from "./platform.js";

/** The inside of a worker, which its endpoints and listeners share. */
export class Core {
  readonly context: Context;
  readonly wireup: Wireup;
  readonly tagPresenter: TagMessages = new TagMessages(this);
  closed = false;
  private readonly objectCodecs: { plain?: ObjectCodec; rich?: ObjectCodec } = {};
  private readonly endpointHandlers = new Set<(endpoint: Endpoint) => unknown>();
  /** Peers that connected by address before there was a handler to tell. */
  private readonly unannounced = new Set<Peer>();

  constructor(
    readonly platform: Platform,
    readonly settings: WorkerSettings,
    { onError, onWarning }: WorkerOptions,
  ) {
    const { scheduler, random, tracer, openTransports, warn } = platform;
    const { tcp, devices, extensions } = settings;
    const guard =
      <T>(handler: (problem: T) => void = warn) =>
      (problem: T): void => {
        try {
          handler(problem);
        } catch (error) {
          warn(error);
        }
      };
    this.context = new Context(
      { ...settings, ...tcp },
      { scheduler, random, tracer, onHandlerError: guard(onError), onWarning: guard(onWarning) },
    );
    const deviceFilter = { names: devices, families: tcp.families, bridges: tcp.bridges };
    this.wireup = new Wireup(
      this.context,
      { ...tcp, deviceFilter, extensions },
      openTransports,
      (peer) => this.announce(peer),
    );
  }

  assertOpen(): void {
    if (this.closed) throw workerClosed();
  }

  endpointOf(peer: Peer): Endpoint {
    return (peer.endpoint ??= new Endpoint(this, peer)) as Endpoint;
  }

  senderOf(peer: Peer): Endpoint | undefined {
    return peer.anonymous ? undefined : this.endpointOf(peer);
  }

  objectCodec(options: ObjectOptions | undefined): ObjectCodec {
    const rich = options?.richTypes === true;
    return (this.objectCodecs[rich ? "rich" : "plain"] ??= new ObjectCodec(
      this.platform.loadMessagePack(),
      rich,
    ));
  }

  onEndpoint(handler: (endpoint: Endpoint) => unknown): () => void {
    // A wrapper of its own, so that one function can be registered twice.
    const entry = (endpoint: Endpoint): unknown => handler(endpoint);
    this.endpointHandlers.add(entry);
    void Promise.resolve().then(() => {
      for (const peer of [...this.unannounced])
        if (this.unannounced.delete(peer)) this.announce(peer);
    });
    return () => void this.endpointHandlers.delete(entry);
  }

  private announce(peer: Peer): void {
    for (const handler of this.endpointHandlers)
      void this.context.call(handler, this.endpointOf(peer));
    if (this.endpointHandlers.size > 0) return;
    this.unannounced.add(peer);
    void peer.closed.promise.then(() => this.unannounced.delete(peer));
  }
}
