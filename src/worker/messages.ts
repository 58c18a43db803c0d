import type { UcxError } from "../base/errors.js";
import { toBigInt, type U64 } from "../base/u64.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { TagPresenter } from "../protocols/tag/posted.js";
import type { Endpoint } from "./endpoint.js";
import type { IntoOptions } from "./arguments.js";

/** A received tag message. */
export interface TagMessage<From = Endpoint | undefined> {
  /** The tag that it was sent with. */
  readonly tag: bigint;
  /** Its bytes: a view of `into` when that was one buffer. */
  readonly data: Uint8Array;
  /** Its length in bytes. */
  readonly length: number;
  /** Its sender. Only a worker's receive can meet a native one that cannot be identified. */
  readonly endpoint: From;
}

/** A received object. */
export interface ObjectMessage<T = unknown, From = Endpoint | undefined> extends Omit<
  TagMessage<From>,
  "data"
> {
  /** What the peer sent. Nothing checks it against `T`, so treat it as you would parsed JSON. */
  readonly value: T;
}

/** A tag message that `tagProbe` has found. */
export interface ProbedMessage<From = Endpoint | undefined> extends Omit<TagMessage<From>, "data"> {
  /** Receives this very message. Unless it was claimed, another receive can get it first. */
  readonly receive: (options?: IntoOptions) => Promise<TagMessage<From>>;
  /** Discards it, unless it has been received. The sender finishes as usual. */
  readonly drop: () => void;
}

/** A received active message. */
export interface AmMessage extends Omit<TagMessage, "tag"> {
  /** The id that it was sent to. */
  readonly id: number;
  /** The user header; empty if there was none. */
  readonly header: Uint8Array;
}

/** An active message whose data has yet to be asked for. Call `receive` or `drop`; after an aborted `receive`, again. */
export interface DeferredAmMessage extends Omit<AmMessage, "data"> {
  /** Fetches the data. */
  readonly receive: (options?: IntoOptions) => Promise<AmMessage>;
  /** Discards the data. The sender finishes as usual. */
  readonly drop: () => void;
}

/** How an endpoint ended. */
export interface CloseNotice {
  /** Absent after a clean close by either side. */
  readonly error?: UcxError;
}

export interface Senders<From = Endpoint | undefined> {
  /** Undefined for a native sender that has not said who it is. */
  senderOf(peer: Peer): From;
}

export class TagMessages<From = Endpoint | undefined> implements TagPresenter<TagMessage<From>> {
  constructor(readonly senders: Senders<From>) {}

  present(tag: U64, data: Uint8Array, from: Peer): TagMessage<From> {
    return { tag: toBigInt(tag), data, length: data.length, endpoint: this.senders.senderOf(from) };
  }

  /** V8 need not look for a `then` on an object that it has seen being made. */
  resolved(tag: U64, data: Uint8Array, from: Peer): Promise<TagMessage<From>> {
    const endpoint = this.senders.senderOf(from);
    return Promise.resolve({ tag: toBigInt(tag), data, length: data.length, endpoint });
  }
}
