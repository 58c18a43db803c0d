/** Bounds on what a worker holds in memory. Their bookkeeping counts too. */
export interface Limits {
  /** The longest message to receive. Default: 4 GiB. */
  readonly maxMessageBytes: number;
  /** Connection requests that wait at one listener, and handshakes under way at one port. Default: 8192. */
  readonly maxPendingRequests: number;
  /** Peers at one time, from which further ones that connect to this worker are refused. Default: 65,536. */
  readonly maxEndpoints: number;
  /** What all peers together make the worker keep. Default: a third of the thread's old generation. */
  readonly maxWorkerBytes: number;
  /** For each peer: bytes of tag messages that no receive has matched. Default: 256 MiB. */
  readonly maxUnexpectedBytes: number;
  /** For each peer: unmatched tag messages, and likewise unhandled active messages. Default: 1,000,000. */
  readonly maxUnexpectedMessages: number;
  /** For each peer: stream bytes that have not been read. Default: 16 MiB. */
  readonly maxStreamBacklogBytes: number;
  /** For each peer: bytes of active messages that wait for a handler, or for the promise it returned. Default: 64 MiB. */
  readonly maxAmBacklogBytes: number;
  /** For each peer: bytes of small sends that are copied and kept while the transport is full. Default: 256 KiB. */
  readonly maxSendQueueBytes: number;
  /** For each peer: copies of aborted sends that it may still ask for. Default: 256 MiB. */
  readonly maxAbortedBytes: number;
  /** Unread messages of all departed peers, past which new peers are refused. Default: 1 GiB. */
  readonly maxDepartedBytes: number;
}

/** How soon a silent peer is given up, in peer error mode. */
export interface Keepalive {
  /** The silence after which the peer is probed; `Infinity` turns keepalive off. Default: 20 s. */
  readonly intervalMs: number;
  /** The further silence after which the endpoint fails. Default: 100 s. */
  readonly timeoutMs: number;
}

/** Deadlines. `Infinity` turns one off. */
export interface Timeouts {
  /** For a connection to be accepted and wired up. Default: 90 s. */
  readonly connectMs: number;
  /** For an incoming connection to say what it is. Default: 30 s. */
  readonly handshakeMs: number;
  /** For a close that makes no progress. Default: 5 s. */
  readonly closeMs: number;
}

/** `"peer"` watches the peer with keepalive; `"none"` relies on the connection alone. */
export type ErrorMode = "peer" | "none";

/** Every kind of frame fits in this, with some of its data. */
export const MIN_FRAME_BYTES = 128;

export interface ProtocolSettings {
  readonly name?: string | undefined;
  readonly limits: Limits;
  readonly keepalive: Keepalive;
  readonly timeouts: Timeouts;
  readonly rendezvousThreshold: number;
  readonly maxSendFrameBytes: number;
  readonly maxReceiveFrameBytes: number;
}
