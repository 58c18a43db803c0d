import type { UcxError } from "../base/errors.js";
import type { SocketAddress } from "../base/ip.js";
import type { Reader } from "../base/reader.js";
import type { Refs } from "../base/refs.js";
import type { Pipe, TransportName } from "./pipe.js";

export interface SocketPipe extends Pipe {
  readonly local: SocketAddress;
  readonly remote: SocketAddress;
  /** Sends a FIN and goes on reading. */
  shutdown(): void;
}

/** One address of a network interface. */
export interface NetworkDevice {
  /** The interface, such as `"lo"` or `"eth0"`. */
  readonly name: string;
  /** Its IP address. */
  readonly host: string;
  /** The length of its subnet's prefix, in bits. */
  readonly prefixLength: number;
  /** Whether it is a bridge, such as Docker's, which other hosts can rarely reach. */
  readonly bridge: boolean;
}

/** What makes two loopback interfaces the same one. */
export interface HostIdentity {
  /** 63 bits that differ between hosts and between boots. */
  readonly id: bigint;
  /** The network namespace, or 0 for the host's own. */
  readonly namespace: bigint;
  /** The id that a process on this host gives itself if it cannot read the real one. */
  readonly guess?: bigint;
  /** This process was not allowed to read them, so `id` is that guess. */
  readonly denied?: boolean;
}

export interface Server extends SocketAddress {
  close(): void;
}

/** TCP, as wireup needs it. */
export interface Network {
  readonly identity: HostIdentity;
  devices(): NetworkDevice[];
  /** Rejects with `UCS_ERR_BUSY` if the port is taken. The processes of a cluster may share a `shared` one. */
  listen(
    address: SocketAddress,
    onPipe: (pipe: SocketPipe) => void,
    shared?: boolean,
  ): Promise<Server>;
  connect(address: SocketAddress, signal: AbortSignal): Promise<SocketPipe>;
}

/** A way to ucxjs workers nearby, which are found by uuid. */
export interface Shortcut {
  readonly name: TransportName;
  /** The expected one-way latency in microseconds, by which lanes are ranked. */
  readonly latencyUs: number;
  /** Says which peers it reaches, such as "the peer is in this process". */
  readonly reach: string;
  /** Tells peers where this worker is. It travels in the worker's address. */
  readonly locator: Uint8Array;
  /** Why the worker with this uuid and locator is out of reach, or undefined if it is not. */
  obstacle(uuid: bigint, locator: Uint8Array): string | undefined;
  /** Starts to accept, if it has not yet. */
  listen(onPipe: (pipe: Pipe) => void): Promise<void>;
  connect(uuid: bigint, signal: AbortSignal): Promise<Pipe>;
  close(): void;
}

/** The few messages in which the two ends of a socket agree on memory. */
export interface Conversation {
  send(message: Uint8Array): void;
  receive(): Promise<Reader>;
}

/** Moves a local socket's traffic to shared memory. Each call gives the new pipe, or why there is none. */
export interface MemorySharing {
  /** What is known to stand in the way on this side, whoever the peer is. */
  readonly obstacle: string | undefined;
  /** For the side that has accepted the socket. */
  invite(socket: Pipe, conversation: Conversation): Promise<Pipe | string>;
  /** For the side that has dialled it. */
  answer(socket: Pipe, conversation: Conversation, invitation: Reader): Promise<Pipe | string>;
}

/** Sockets that are known by a path. */
export interface LocalSockets {
  readonly memory: MemorySharing;
  /** The processes of a cluster may share a `shared` one. */
  listen(path: string, onPipe: (pipe: Pipe) => void, shared: boolean): Promise<Server>;
  connect(path: string, signal: AbortSignal): Promise<Pipe>;
}

/** What a ws peer may do. */
export interface WebGrant {
  readonly grantMemory: boolean;
}

export interface WebAdmission extends WebGrant {
  /** What `authorize` wants the program to know of the client. */
  readonly context: unknown;
}

export type OnWebClient = (pipe: Pipe, client: SocketAddress, context: unknown) => void;

export interface WebDial extends WebGrant {
  readonly url: URL;
  readonly headers: Readonly<Record<string, string>> | undefined;
  readonly tls: object | undefined;
}

/** Where a client's page comes from. A transport adds what else it knows of the request. */
export interface WebRequest {
  readonly origin: string | undefined;
  readonly sameOrigin: boolean;
}

/** Where to take ws clients, and which. */
export interface WebSite {
  /** The runtime's HTTP server, which only the transport can check. */
  readonly server: unknown;
  readonly path: string | undefined;
  /** Undefined refuses the client. Never rejects. */
  admit(request: WebRequest): Promise<WebAdmission | undefined>;
}

/** Connections that are made by URL. */
export interface Web {
  connect(dial: WebDial, signal: AbortSignal): Promise<Pipe>;
  listen(site: WebSite, onClient: OnWebClient): Promise<Server>;
}

/** The worker that a transport is opened for. */
export interface TransportOwner {
  readonly uuid: bigint;
  /** Has to know every handle that the transport keeps open. */
  readonly refs: Refs;
  readonly warn: (warning: UcxError) => void;
}

/** One worker's instance of a transport. It has the ways in that suit it, and wireup uses those. */
export interface Transport {
  readonly shortcut?: Shortcut;
  readonly network?: Network;
  readonly local?: LocalSockets;
  readonly web?: Web;
}

/** What a transport's folder gives an entry point. `Setup` is what it needs of the worker. */
export interface TransportKind<Setup> {
  readonly name: TransportName;
  /** Other names that turn it on in `UCX_TLS`, and those of them that turn it off after a `^`. */
  readonly aliases?: { readonly include: readonly string[]; readonly exclude: readonly string[] };
  readonly open: (setup: Setup) => Transport;
}
