import { EMPTY, lengthOf, toBuffers, toBytes, type Bytes, type Data } from "../base/bytes.js";
import { invalid, UcxError } from "../base/errors.js";
import { optionCheck } from "../base/options.js";
import { sendAm } from "../protocols/am/am-send.js";
import { MAX_AM_HEADER_BYTES } from "../protocols/flow/flows.js";
import type { State } from "../protocols/peer/lifecycle.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { ErrorMode } from "../protocols/peer/settings.js";
import { sendStream } from "../protocols/stream/stream-protocol.js";
import { TagSender } from "../protocols/tag/tag-send.js";
import { headerRoom } from "../protocols/transfer/message-send.js";
import type { TransferTables } from "../protocols/transfer/transfer-tables.js";
import type { TransportName } from "../transports/pipe.js";
import {
  amIdArgument,
  choiceArgument,
  integerArgument,
  intoArgument,
  promised,
  signalArgument,
  signalOnly,
  u64Argument,
  type AbortOptions,
  type IntoOptions,
  type Tag,
} from "./arguments.js";
import { closeWith, type CloseOptions } from "./closing.js";
import { explain } from "./explain.js";
import { RemoteMemory, type RegionDescriptor } from "./memory.js";
import type { CloseNotice } from "./messages.js";
import type { NodeOnly } from "./node-only.js";
import { encodeFor, type ObjectOptions } from "./objects.js";
import type { Platform } from "./platform.js";
import { endpointStats, type EndpointStats } from "./stats.js";
import { TagReceiver, type ReceiverParts } from "./tag-receiver.js";

/** @internal */
export type EndpointParts = ReceiverParts & Pick<Platform, "createDuplex">;

/** Where an endpoint is in its life. Only a `"connecting"` or an `"open"` one takes new sends. */
export type EndpointState = "connecting" | "open" | "closing" | "closed";

/** What a lane is used for. */
export type LaneRole = "tag" | "am" | "stream" | "rendezvous" | "rma" | "atomic" | "keepalive";

/** A path to the peer. */
export interface LaneInfo {
  /** Its transport. */
  readonly transport: TransportName;
  /** The network interface, or else `"memory"`, `"socket"` or `"websocket"`. */
  readonly device: string;
  /** What it carries. */
  readonly roles: readonly LaneRole[];
}

/** Options for `tagSend`. */
export interface TagSendOptions extends AbortOptions {
  /** Resolves only once a receive has matched the message. */
  readonly sync?: boolean | undefined;
  /** Overrides the choice by size. */
  readonly protocol?: "eager" | "rendezvous" | undefined;
}

/** Options for `amSend`. */
export interface AmSendOptions extends AbortOptions {
  /** Bytes that reach the handler before the data does; at most 32 KiB. */
  readonly header?: Bytes | undefined;
  /** Whether a native handler is given an endpoint to reply on. Default: true. */
  readonly reply?: boolean | undefined;
  /** Overrides the choice by size. */
  readonly protocol?: "eager" | "rendezvous" | undefined;
}

/** Options for `streamRecv`. */
export interface StreamRecvOptions extends IntoOptions {
  /** How many bytes to wait for. Default: as many as `into` holds; with neither, what is there. */
  readonly length?: number | undefined;
}

const PUBLIC_STATES: Readonly<Record<State, EndpointState>> = {
  connecting: "connecting",
  open: "open",
  draining: "closing",
  answering: "closing",
  leaving: "closing",
  awaiting: "closing",
  departing: "closing",
  closed: "closed",
};
const DATA_ROLES: readonly LaneRole[] = ["tag", "am", "stream", "rendezvous", "rma", "atomic"];
const PROTOCOLS = [undefined, "eager", "rendezvous"] as const;

const TAG_SEND = { sync: "flag", protocol: "value", signal: "value" } as const;
const checkTagSend = optionCheck<TagSendOptions>("tagSend", TAG_SEND);
const checkTagSendObject = optionCheck<TagSendOptions & ObjectOptions>("tagSendObject", {
  ...TAG_SEND,
  richTypes: "flag",
});
const checkAmSend = optionCheck<AmSendOptions>("amSend", {
  header: "value",
  reply: "flag",
  protocol: "value",
  signal: "value",
});
const checkStreamSend = signalOnly("streamSend");
const checkStreamRecv = optionCheck<StreamRecvOptions>("streamRecv", {
  length: "value",
  into: "value",
  signal: "value",
});
/** @internal */
export const checkFlush = signalOnly("flush");

/**
 * A connection to one peer. A send resolves when its buffer is free again, which is not to say that
 * it has arrived: `flush()` says that.
 */
export class Endpoint extends TagReceiver<Endpoint> implements AsyncDisposable {
  /** For the program's own use. It starts as the `context` of the request that was accepted. */
  context: unknown = undefined;
  /** @internal */
  readonly parts: EndpointParts;
  private readonly tables: TransferTables;
  private readonly tagSender: TagSender;
  /** @internal */
  readonly peer: Peer;
  private stream: NodeOnly<"Duplex"> | undefined = undefined;

  /** @internal */
  constructor(parts: EndpointParts, peer: Peer) {
    super(parts, peer);
    this.parts = parts;
    this.tables = parts.protocols.tables;
    this.tagSender = new TagSender(this.tables, peer);
    this.peer = peer;
  }

  /** Resolves when wireup is done, and rejects if it fails. Sends need not wait for it. */
  get ready(): Promise<void> {
    return this.peer.lifecycle.ready;
  }

  /** Resolves when the endpoint has ended, for whatever reason. Never rejects. */
  get closed(): Promise<CloseNotice> {
    this.peer.loss.noteReported();
    return this.peer.lifecycle.closed;
  }

  /** Where it is in its life. It is `"closing"` once this side closes, or hears that the peer has finished. */
  get state(): EndpointState {
    return PUBLIC_STATES[this.peer.lifecycle.state];
  }

  /** How error messages and statistics name the peer. */
  get name(): string {
    return this.peer.name;
  }

  /** The error mode, which on the accepting side is the client's. */
  get errorMode(): ErrorMode {
    return this.peer.profile.errorMode;
  }

  /** The lanes in use: none before `ready`, and final after it. */
  get lanes(): LaneInfo[] {
    const { laneChoice } = this.peer;
    if (!laneChoice) return [];
    return [
      {
        ...laneChoice.pipe,
        roles: this.errorMode === "peer" ? [...DATA_ROLES, "keepalive"] : [...DATA_ROLES],
      },
    ];
  }

  /** Says why those lanes were chosen, and which protocol each size of message takes. */
  explain(): string {
    return explain(this.peer, this.tables.loans.of(this.peer).possible);
  }

  /** This peer's share of `worker.stats()`. It can still be read after the end. */
  stats(): EndpointStats {
    return endpointStats(this.peer);
  }

  /** Sends a tag message. From `rendezvousThreshold` on, it waits for a receive to match it. */
  tagSend(tag: Tag, data: Data, options?: TagSendOptions): Promise<void> {
    try {
      if (options === undefined)
        return this.tagSender.send(u64Argument(tag, "tag"), toBuffers(data, "data"));
      checkTagSend(options);
      return this.sendByTag(tag, data, options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Sends `value` as one MessagePack document in one tag message. It is encoded before this returns. */
  tagSendObject(tag: Tag, value: unknown, options?: TagSendOptions & ObjectOptions): Promise<void> {
    try {
      checkTagSendObject(options);
      return this.sendByTag(tag, encodeFor(this.peer, value, options), options);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Sends an active message to the peer's handler for `id`, which is from 0 to 65535. */
  amSend(id: number, data: Data, options?: AmSendOptions): Promise<void> {
    try {
      if (options !== undefined) checkAmSend(options);
      const envelope = {
        id: amIdArgument(id),
        header: options?.header === undefined ? EMPTY : this.headerArgument(options.header),
        reply: options?.reply !== false,
        protocol:
          options?.protocol === undefined
            ? undefined
            : choiceArgument(options.protocol, "protocol", PROTOCOLS),
      };
      return sendAm(
        this.tables,
        this.peer,
        envelope,
        toBuffers(data, "data"),
        signalArgument(options),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Appends to this endpoint's byte stream. */
  streamSend(data: Data, options?: AbortOptions): Promise<void> {
    try {
      if (options !== undefined) checkStreamSend(options);
      if (this.stream !== undefined) this.peer.lifecycle.sendBuffered();
      return sendStream(this.peer, toBuffers(data, "data"), signalArgument(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * Reads from the peer's byte stream; gives null at its end. A read that fails or is aborted
   * consumes nothing.
   */
  streamRecv(options?: StreamRecvOptions): Promise<Uint8Array | null> {
    try {
      checkStreamRecv(options);
      const into = intoArgument(options);
      const room = into && lengthOf(into);
      const length =
        options?.length === undefined ? room : integerArgument(options.length, "length", 0, room);
      const { maxMessageBytes } = this.peer.host.settings.limits;
      if (!into && length !== undefined && length > maxMessageBytes) {
        throw new UcxError(
          "UCS_ERR_EXCEEDS_LIMIT",
          `a read of ${length} bytes is over limits.maxMessageBytes (${maxMessageBytes})`,
        );
      }
      return this.parts.protocols.streams.readers
        .of(this.peer)
        .read(length, into, signalArgument(options));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /**
   * The byte stream as a Node `Duplex`. The wire has no half-close, so `end()` only flushes; the
   * peer sees the end when the endpoint closes.
   */
  duplex(): NodeOnly<"Duplex"> {
    const { createDuplex } = this.parts;
    if (!createDuplex)
      throw new UcxError(
        "UCS_ERR_UNSUPPORTED",
        "duplex() needs Node; use streamSend and streamRecv",
      );
    if (this.stream && !this.stream.destroyed) return this.stream;
    const { peer } = this;
    const reader = this.parts.protocols.streams.readers.of(peer);
    this.stream = createDuplex({
      send: (chunks, signal) => promised(() => sendStream(peer, chunks, signal)),
      read: (signal, onTaken) => reader.read(undefined, undefined, signal, onTaken),
      unread: (bytes) => reader.unread(bytes),
      flush: (signal) => peer.flush(signal),
      onOvertaking: (sendBuffered) => peer.lifecycle.setSendBuffered(sendBuffered),
      hasUnreadBytes: () => reader.hasUnreadBytes,
      wasForced: () => peer.lifecycle.forced,
      closed: this.closed,
    });
    return this.stream;
  }

  /** A handle on a region that the peer has mapped. */
  remoteMemory(descriptor: RegionDescriptor): RemoteMemory {
    return new RemoteMemory(this.parts.protocols, this.peer, descriptor);
  }

  /** Makes every earlier put, get and atomic take effect before any later one. */
  fence(): void {
    this.parts.protocols.rma.fence(this.peer);
  }

  /** Resolves when the peer's worker has everything sent before, and remote writes are applied. */
  flush(options?: AbortOptions): Promise<void> {
    return promised(() => {
      checkFlush(options);
      return this.peer.flushAll(signalArgument(options));
    });
  }

  /**
   * Flushes and closes. Rejects if something that was sent may not have arrived, however long ago
   * the endpoint ended. It is closed either way, and closing again is harmless.
   */
  close(options?: CloseOptions): Promise<void> {
    const { peer } = this;
    return closeWith(options, peer.host, {
      force: () => peer.lifecycle.raise("force"),
      close: () => peer.closing.close().finally(() => options?.discard && peer.discard()),
    });
  }

  /** The same as `close()`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  private sendByTag(tag: Tag, data: Data, options: TagSendOptions | undefined): Promise<void> {
    const key = u64Argument(tag, "tag");
    const buffers = toBuffers(data, "data");
    const sync = options?.sync === true;
    const signal = signalArgument(options);
    if (!sync && options?.protocol === undefined) return this.tagSender.send(key, buffers, signal);
    const protocol = choiceArgument(options.protocol, "protocol", PROTOCOLS);
    return this.tagSender.submit(key, buffers, sync, signal, protocol);
  }

  private headerArgument(value: Bytes): Uint8Array {
    const header = toBytes(value, "header");
    const most = Math.min(
      MAX_AM_HEADER_BYTES,
      headerRoom(this.peer.host.settings.maxSendFrameBytes),
    );
    if (header.length > most)
      throw invalid(`header has ${header.length} bytes; the most is ${most}`);
    return header;
  }
}
