import { UcxError, withContext, workerClosed } from "../base/errors.js";
import { familyOf } from "../base/ip.js";
import type { RandomSource } from "../base/scheduler.js";
import type { PeerTable } from "../protocols/peer/peer-table.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { Protocols } from "../protocols/protocols.js";
import type { Fragments } from "../protocols/transfer/fragments.js";
import type { Pipe, TransportName } from "../transports/pipe.js";
import type {
  LocalSockets,
  Shortcut,
  Network,
  NetworkDevice,
  SocketPipe,
  Transport,
  TransportOwner,
  Web,
} from "../transports/transport.js";
import { SECRET_BYTES } from "./address/own-entries.js";
import type { PackedAddress } from "./address/packed-address.js";
import { Attempts } from "./attempts.js";
import { canonicalHost, DataPorts, type DataPortOptions, type Lease } from "./data-ports.js";
import { allowedDevices, type DeviceFilter } from "./devices.js";
import { FewWarnings } from "./few-warnings.js";
import type { Handshake } from "./handshake.js";
import { Pairings } from "./pairings.js";
import { selectLanes, type Selection } from "./selection.js";

export interface WireupSettings extends DataPortOptions {
  readonly deviceFilter: DeviceFilter;
  /** False makes the worker behave as a native one, even towards ucxjs peers. */
  readonly extensions: boolean;
}

export interface WireupSetup {
  readonly protocols: Protocols;
  readonly settings: WireupSettings;
  readonly random: RandomSource;
  readonly openTransports: (owner: TransportOwner) => Transport[];
}

export interface WireupEvents {
  readonly onDataPipe: (pipe: SocketPipe) => void;
  readonly onShortcutPipe: (pipe: Pipe) => void;
  /** A peer has connected by address. */
  readonly onInbound: (peer: Peer) => void;
}

/** What every kind of wireup shares: who this worker is, what it can use, and who it expects. */
export class LocalWorker {
  readonly uuid: bigint;
  /** In the worker's address, and nowhere else. A ucxjs peer has to show it. */
  readonly secret = new Uint8Array(SECRET_BYTES);
  readonly peers: PeerTable;
  readonly fragments: Fragments;
  readonly settings: WireupSettings;
  readonly random: RandomSource;
  readonly network: Network | undefined;
  readonly local: LocalSockets | undefined;
  readonly web: Web | undefined;
  readonly shortcuts: readonly Shortcut[];
  readonly pairings = new Pairings();
  readonly outgoing: Attempts;
  readonly incoming: Attempts;
  /** Lanes that a peer has been told to open, by their unguessable key. */
  readonly expected = new Map<unknown, (handshake: Handshake) => void>();
  /** The data ports in this worker's address, once that has been asked for. */
  published: readonly Lease[] | undefined = undefined;
  /** Whether any native worker may become a peer by address, and not only those that we have dialled. */
  admitsNative = false;
  private readonly misfits: FewWarnings;
  private readonly protocols: Protocols;
  private readonly dataPorts: DataPorts | undefined;

  constructor(
    { protocols, settings, random, openTransports }: WireupSetup,
    readonly events: WireupEvents,
  ) {
    const { refs, reporter } = protocols.peers;
    const { timeouts } = protocols.peers.settings;
    this.protocols = protocols;
    this.peers = protocols.peers;
    this.fragments = protocols.tables.fragments;
    this.settings = settings;
    this.random = random;
    this.uuid = this.peers.uuid;
    random(this.secret);
    this.misfits = new FewWarnings(reporter);
    const transports = openTransports({
      uuid: this.uuid,
      refs,
      warn: (warning) => reporter.warn(warning),
    });
    this.network = transports.find(({ network }) => network)?.network;
    this.local = transports.find(({ local }) => local)?.local;
    this.web = transports.find(({ web }) => web)?.web;
    this.shortcuts = settings.extensions
      ? transports.flatMap(({ shortcut }) => shortcut ?? [])
      : [];
    this.dataPorts = this.network && new DataPorts(this.network, settings, events.onDataPipe);
    this.outgoing = new Attempts(this.peers, {
      ms: timeouts.connectMs,
      name: "timeouts.connectMs",
    });
    this.incoming = this.createGate();
  }

  /** It takes on no new peer then, though those that are still wiring up may finish. */
  get closed(): boolean {
    return this.protocols.closed;
  }

  /** Bounds the handshakes at one port, in time and in number. */
  createGate(): Attempts {
    const { timeouts, limits } = this.peers.settings;
    const deadline = { ms: timeouts.handshakeMs, name: "timeouts.handshakeMs" };
    return new Attempts(this.peers, deadline, limits.maxPendingRequests);
  }

  /** A client speaks UCX's or ucxjs's protocol, but in a way that we cannot serve. */
  warnOfMisfit(client: string, reason: UcxError): void {
    this.misfits.warn(reason.message, withContext(`the client ${client} is rejected`, reason));
  }

  requireNetwork(): Network {
    return required(this.network, "tcp");
  }

  devices(): NetworkDevice[] {
    return allowedDevices(this.network?.devices() ?? [], this.settings.deviceFilter);
  }

  select(remote: PackedAddress): Selection {
    const { network, shortcuts } = this;
    return selectLanes(
      {
        shortcuts,
        tcp: network && { devices: this.devices(), identity: network.identity },
      },
      remote,
    );
  }

  /** Whether the device filter lets traffic use this local address. */
  allows(host: string): boolean {
    return this.devices().some((device) => canonicalHost(device.host) === canonicalHost(host));
  }

  /** Opens the data port on a local address, if the device filter allows that. */
  async leasePort(host: string): Promise<Lease> {
    if (this.allows(host) && this.dataPorts) return this.dataPorts.lease(host);
    const obstacle = this.settings.deviceFilter.families.includes(familyOf(host))
      ? "which is not on an allowed device (devices, UCX_NET_DEVICES)"
      : `but IPv${familyOf(host)} is turned off (tcp.families, UCX_TCP_AF_PRIO)`;
    throw new UcxError("UCS_ERR_UNREACHABLE", `the connection uses ${host}, ${obstacle}`);
  }

  /** Why no new peer can be taken on beside so many that wait, if that is so. */
  refusal(waiting = 0): UcxError | undefined {
    const { size, leftovers, settings } = this.peers;
    const { maxEndpoints } = settings.limits;
    const full = (why: string): UcxError => new UcxError("UCS_ERR_EXCEEDS_LIMIT", why);
    if (this.closed) return workerClosed();
    if (size + waiting >= maxEndpoints)
      return full(`the worker has limits.maxEndpoints peers (${maxEndpoints})`);
    if (leftovers.bytes <= leftovers.limit.bytes) return undefined;
    return full(`the unread messages of departed peers are over ${leftovers.limit.name}`);
  }

  close(): void {
    this.outgoing.close(workerClosed());
    this.incoming.close(workerClosed());
    this.dataPorts?.close();
    for (const shortcut of this.shortcuts) shortcut.close();
  }
}

export function required<T>(transport: T | undefined, name: TransportName): T {
  if (transport) return transport;
  const message = `this needs the "${name}" transport, which is turned off (transports, UCX_TLS)`;
  throw new UcxError("UCS_ERR_UNSUPPORTED", message);
}

export function unreachable({ reasons }: Selection): UcxError {
  return new UcxError("UCS_ERR_UNREACHABLE", `no lane reaches the peer (${reasons.join("; ")})`);
}

export function isUnsupported(error: unknown): error is UcxError {
  return error instanceof UcxError && error.code === "UCS_ERR_UNSUPPORTED";
}

/** The result for the first candidate that works, or else the best one's error. */
export async function firstThatWorks<C, T>(
  candidates: readonly C[],
  signal: AbortSignal,
  attempt: (candidate: C) => Promise<T>,
): Promise<T> {
  const errors: unknown[] = [];
  for (const candidate of candidates) {
    try {
      return await attempt(candidate);
    } catch (error) {
      signal.throwIfAborted();
      // The peer has been reached, and would say the same on every lane.
      if (isUnsupported(error)) throw error;
      errors.push(error);
    }
  }
  throw errors[0];
}
