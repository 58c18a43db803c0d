import { withContext } from "../base/errors.js";
import { leavable, quiet } from "../base/operation.js";
import { optionCheck } from "../base/options.js";
import type { Pacer } from "../base/pacer.js";
import { toBigInt } from "../base/u64.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { Protocols } from "../protocols/protocols.js";
import type { TagIterator } from "../protocols/tag/subscriptions.js";
import { PlainReceive } from "../protocols/transfer/receive.js";
import {
  checkReceive,
  handlerArgument,
  intoArgument,
  maskArgument,
  patternArgument,
  promised,
  signalArgument,
  u64Argument,
  type AbortOptions,
  type IntoOptions,
  type MaskOptions,
  type Tag,
} from "./arguments.js";
import type { Endpoint } from "./endpoint.js";
import type { ObjectMessage, ProbedMessage, TagMessage, TagMessages } from "./messages.js";
import { decodeFrom, type ObjectOptions } from "./objects.js";

/** @internal */
export interface ReceiverParts {
  readonly protocols: Protocols;
  readonly presenter: TagMessages;
  readonly decoding: Pacer;
}

/** Options for `tagProbe`. */
export interface ProbeOptions extends MaskOptions {
  /** Takes the message out of the queue, so that only the result's `receive` can get it. */
  readonly claim?: boolean | undefined;
}

const WAITING = { mask: "value", signal: "value" } as const;
const checkTagRecv = optionCheck<MaskOptions & IntoOptions>("tagRecv", {
  ...WAITING,
  into: "value",
});
const checkTagRecvObject = optionCheck<MaskOptions & ObjectOptions & AbortOptions>(
  "tagRecvObject",
  {
    ...WAITING,
    richTypes: "flag",
  },
);
const checkTagMessages = optionCheck<MaskOptions & AbortOptions>("tagMessages", WAITING);
const checkOnTag = optionCheck<MaskOptions>("onTag", { mask: "value" });
const checkTagProbe = optionCheck<ProbeOptions>("tagProbe", { mask: "value", claim: "flag" });

/** The ways to receive tag messages. On a `Worker` they take any peer's; on an `Endpoint`, only that peer's. */
export abstract class TagReceiver<From extends Endpoint | undefined = Endpoint | undefined> {
  /** @internal */
  private readonly protocols: Protocols;
  /** @internal */
  private readonly presenter: TagMessages<From>;
  /** @internal */
  private readonly decoding: Pacer;
  /** @internal */
  private readonly from: Peer | undefined;

  /** @internal */
  constructor(parts: ReceiverParts, from: Peer | undefined) {
    this.protocols = parts.protocols;
    // Only a message without a sender lacks an endpoint, and no endpoint receives one of those.
    this.presenter = parts.presenter as TagMessages<From>;
    this.decoding = parts.decoding;
    this.from = from;
  }

  /**
   * Receives the earliest message whose tag matches. Rejects with `UCS_ERR_MESSAGE_TRUNCATED` if it
   * is too long for `into`, and on an endpoint once its peer is gone and has left no such message.
   */
  tagRecv(tag: Tag, options?: MaskOptions & IntoOptions): Promise<TagMessage<From>> {
    try {
      if (options !== undefined) checkTagRecv(options);
      return this.receive(tag, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Receives as `tagRecv` does, and decodes. A message that is no MessagePack fails only this call. */
  tagRecvObject<T = unknown>(
    tag: Tag,
    options?: MaskOptions & ObjectOptions & AbortOptions,
  ): Promise<ObjectMessage<T, From>> {
    try {
      if (options !== undefined) checkTagRecvObject(options);
      const richTypes = options?.richTypes;
      return quiet(
        this.receive(tag, options).then((message) =>
          this.decoding.run(message.length, () => this.decode<T>(message, richTypes)),
        ),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Yields matching messages, each peer's in the order they were sent. Once the worker or the
   * endpoint has closed, it yields what has arrived and ends; on an endpoint that failed, it then throws.
   */
  tagMessages(
    tag: Tag,
    options?: MaskOptions & AbortOptions,
  ): AsyncGenerator<TagMessage<From>, void, undefined> {
    checkTagMessages(options);
    const pattern = patternArgument(tag, options);
    const messages = this.protocols.tags.iterate(this.from, pattern, this.presenter);
    return leavable(this.iterate(messages, options), () => messages.stop());
  }

  /**
   * Calls `handler` with every matching message, each peer's in the order they were sent, without a
   * promise per message. A promise that it returns counts against the limits on unexpected
   * messages. Returns a function that stops this.
   */
  onTag(
    tag: Tag,
    handler: (message: TagMessage<From>) => unknown,
    options?: MaskOptions,
  ): () => void {
    checkOnTag(options);
    const pattern = patternArgument(tag, options);
    const bound = handlerArgument(this.protocols.peers.reporter, handler);
    this.protocols.assertOpen();
    return this.protocols.tags.handle(this.from, pattern, this.presenter, bound);
  }

  /** Looks for a matching message that has arrived and that no receive has taken. */
  tagProbe(tag: Tag, options?: ProbeOptions): ProbedMessage<From> | undefined {
    const { protocols, presenter } = this;
    checkTagProbe(options);
    const pattern = patternArgument(tag, options);
    const found = protocols.tags.probe(this.from, pattern, options?.claim === true);
    if (!found) return undefined;
    return {
      tag: toBigInt(found.tag),
      length: found.length,
      endpoint: presenter.senders.senderOf(found.peer),
      drop: found.drop,
      receive: (receiveOptions) =>
        promised(() => {
          checkReceive(receiveOptions);
          const [signal, into] = [signalArgument(receiveOptions), intoArgument(receiveOptions)];
          const present = (data: Uint8Array, from: Peer): TagMessage<From> =>
            presenter.present(found.tag, data, from);
          return new PlainReceive(into, signal, present).start(found);
        }),
    };
  }

  /** @internal */
  private receive(
    tag: Tag,
    options: (MaskOptions & IntoOptions) | undefined,
  ): Promise<TagMessage<From>> {
    const signal = signalArgument(options);
    const wanted = u64Argument(tag, "tag");
    const mask = maskArgument(options?.mask);
    const into = intoArgument(options);
    return this.protocols.tags.receive(this.from, wanted, mask, into, signal, this.presenter);
  }

  /** @internal */
  private decode<T>(
    { tag, data, length, endpoint }: TagMessage<From>,
    richTypes: boolean | undefined,
  ): ObjectMessage<T, From> {
    const { maxWorkerBytes } = this.protocols.peers.settings.limits;
    try {
      const value = decodeFrom(endpoint?.peer, data, richTypes, maxWorkerBytes) as T;
      return { tag, length, endpoint, value };
    } catch (error) {
      throw withContext(endpoint?.name ?? "a native peer", error);
    }
  }

  /** @internal */
  private async *iterate(
    messages: TagIterator<TagMessage<From>>,
    options: AbortOptions | undefined,
  ): AsyncGenerator<TagMessage<From>, void, undefined> {
    try {
      while (!messages.left) {
        const message = await messages.take(signalArgument(options));
        if (message === undefined) break;
        yield message;
      }
      // The signal may also be that of the close which has ended the loop.
      if (!messages.left) options?.signal?.throwIfAborted();
    } finally {
      messages.stop();
    }
  }
}
