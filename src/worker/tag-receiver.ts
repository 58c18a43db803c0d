import { invalid, UcxError, withContext } from "../base/errors.js";
import { quiet } from "../base/operation.js";
import { toBigInt } from "../base/u64.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { TagArrival } from "../protocols/tag/tag-arrival.js";
import { TagHandler } from "../protocols/tag/tag-handler.js";
import type { TagPattern } from "../protocols/tag/tag-index.js";
import { TagReceive } from "../protocols/tag/tag-receive.js";
import { TagReceives } from "../protocols/tag/tag-receives.js";
import {
  assertFunction,
  intoArgument,
  maskArgument,
  patternArgument,
  promised,
  signalArgument,
  u64Argument,
  type AbortOptions,
  type IntoOptions,
  type MaskOptions,
  type ObjectOptions,
  type Tag,
} from "./arguments.js";
import type { Core } from "./core.js";
import type { ObjectMessage, ProbedMessage, TagMessage } from "./messages.js";

/** Options for `tagProbe`. */
export interface ProbeOptions extends MaskOptions {
  /** Takes the message out of the queue, so that only the result's `receive` can get it. */
  readonly claim?: boolean;
}

/** The ways to receive tag messages. On a `Worker` they take any peer's; on an `Endpoint`, only that peer's. */
export abstract class TagReceiver {
  /** @internal */
  private readonly receives: TagReceives<TagMessage>;

  /** @internal */
  constructor(
    /** @internal */
    readonly core: Core,
    /** @internal */
    private readonly from: Peer | undefined,
  ) {
    this.receives = new TagReceives(core.context, from, core.tagPresenter);
  }

  /**
   * Receives the earliest message whose tag matches. Rejects with `UCS_ERR_MESSAGE_TRUNCATED` if it
   * is too long for `into`, and on an endpoint once its peer is gone and has left no such message.
   */
  tagRecv(tag: Tag, options?: MaskOptions & IntoOptions): Promise<TagMessage> {
    try {
      const signal = signalArgument(options);
      const wanted = u64Argument(tag, "tag");
      const mask = maskArgument(options?.mask);
      const into = intoArgument(options);
      this.core.assertOpen();
      return this.receives.start(wanted, mask, into, signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Receives as `tagRecv` does, and decodes. A message that is no MessagePack fails only this call. */
  tagRecvObject(
    tag: Tag,
    options?: MaskOptions & ObjectOptions & AbortOptions,
  ): Promise<ObjectMessage> {
    const decoded = this.tagRecv(tag, options).then(({ data, ...message }) => {
      const codec = this.core.objectCodec(options);
      try {
        return { ...message, value: codec.decode(data) };
      } catch (error) {
        throw withContext(message.endpoint?.name ?? "a native peer", error);
      }
    });
    return quiet(decoded);
  }

  /**
   * Yields matching messages, each peer's in the order they were sent. Ends when the worker or the
   * endpoint closes; on an endpoint that fails, throws after the last message.
   */
  tagMessages(
    tag: Tag,
    options?: MaskOptions & AbortOptions,
  ): AsyncGenerator<TagMessage, void, undefined> {
    return this.iterate(patternArgument(tag, options), options?.signal);
  }

  /**
   * Calls `handler` with every matching message, each peer's in the order they were sent, without a
   * promise per message. Returns a function that stops this.
   */
  onTag(tag: Tag, handler: (message: TagMessage) => unknown, options?: MaskOptions): () => void {
    const { core } = this;
    const pattern = patternArgument(tag, options);
    assertFunction(handler, "handler");
    core.assertOpen();
    const standing = new TagHandler(
      core.context,
      this.from,
      pattern.tag,
      pattern.mask,
      core.tagPresenter,
      handler,
    );
    standing.start();
    return () => standing.stop();
  }

  /** Looks for a matching message that has arrived and that no receive has taken. */
  tagProbe(tag: Tag, options?: ProbeOptions): ProbedMessage | undefined {
    const { core } = this;
    const pattern = patternArgument(tag, options);
    core.assertOpen();
    const arrival = core.context.tags
      .queuesOf(this.from)
      .unexpected.find(pattern.tag, pattern.mask);
    if (!arrival) return undefined;
    let claimed = options?.claim === true && arrival.dequeue();
    return {
      tag: toBigInt(arrival.tag),
      length: arrival.length,
      endpoint: core.senderOf(arrival.peer),
      receive: (receiveOptions) =>
        promised(() => {
          const signal = signalArgument(receiveOptions);
          const receive = new TagReceive(
            arrival.tag,
            undefined,
            intoArgument(receiveOptions),
            core.tagPresenter,
          );
          if (!claimed && !arrival.dequeue()) throw takenError(arrival);
          claimed = false;
          receive.takeArrival(arrival);
          return receive.promise(core.context.scheduler, signal);
        }),
    };
  }

  /** @internal */
  private async *iterate(
    pattern: TagPattern,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<TagMessage, void, undefined> {
    const { core, from } = this;
    const options = { mask: pattern.mask, signal };
    for (;;) {
      let message: TagMessage;
      try {
        message = await this.tagRecv(pattern.tag, options);
      } catch (error) {
        if (
          signal?.aborted ||
          !(error instanceof UcxError) ||
          error.code === "UCS_ERR_INVALID_PARAM"
        )
          throw error;
        if (core.closed) return;
        // One message that is too long or cut short is no reason to miss the others.
        if (error.length !== undefined) core.context.surroundings.onWarning(error);
        if (!from?.ended || from.tags.unexpected.find(pattern.tag, pattern.mask)) continue;
        if (from.error) throw from.error;
        return;
      }
      yield message;
    }
  }
}

function takenError(arrival: TagArrival): UcxError {
  return arrival.error ?? invalid("the probed message has been received already");
}
