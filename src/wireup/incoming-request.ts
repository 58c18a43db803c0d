import type { SocketAddress } from "../base/ip.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { ErrorMode } from "../protocols/peer/settings.js";
import type { Handshake } from "./handshake.js";
import type { LocalWorker } from "./local-worker.js";

/** A client at a listener, native or ucxjs, that waits for an answer. */
export interface IncomingRequest {
  readonly handshake: Handshake;
  readonly clientAddress: SocketAddress;
  readonly clientId: bigint | undefined;
  readonly errorMode: ErrorMode;
  readonly context?: unknown;
  /** The peer is usable at once; its wireup goes on behind it. */
  accept(here: LocalWorker): Peer;
  /** `passing` says that it is the listener that takes nobody just now, and not this client that is refused. */
  reject(reason: string, passing?: boolean): void;
}
