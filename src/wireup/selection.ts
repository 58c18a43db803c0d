import {
  familyOf,
  formatSocketAddress,
  inSameSubnet,
  isLoopback,
  type SocketAddress,
} from "../base/ip.js";
import type { HostIdentity, LocalTransport, NetworkDevice } from "../transports/transport.js";
import { OWN_NAMES } from "./address/own-entries.js";
import { findEntry, type PackedAddress } from "./address/packed-address.js";
import { tcpAddresses, type TcpAddress } from "./address/tcp-entry.js";

/** What this worker can use. */
export interface LocalLanes<T extends Reachable = LocalTransport> {
  readonly transports: readonly T[];
  /** Undefined if tcp is turned off. */
  readonly tcp:
    { readonly devices: readonly NetworkDevice[]; readonly identity: HostIdentity } | undefined;
}

type Reachable = Pick<LocalTransport, "name" | "obstacle">;

export interface TcpCandidate {
  readonly kind: "tcp";
  readonly device: NetworkDevice;
  readonly remote: SocketAddress;
}

export type Candidate<T = LocalTransport> =
  TcpCandidate | { readonly kind: "local"; readonly transport: T };

export interface Selection<T = LocalTransport> {
  /** Best first. Wireup tries each until one answers. */
  readonly candidates: readonly Candidate<T>[];
  /** A line for each pair that was considered. */
  readonly reasons: readonly string[];
}

/** A lane's score is its expected one-way latency, in microseconds. */
const LATENCY_US = { self: 0.1, shm: 0.5, loopback: 10, subnet: 50, routed: 200 } as const;
/** Bridges are a last resort: their addresses repeat from host to host. */
const BRIDGE_PENALTY_US = 1000;

interface Verdict<T> {
  readonly label: string;
  readonly note: string;
  readonly usable?: { readonly candidate: Candidate<T>; readonly latencyUs: number };
}

/** Ranks every pair of a local transport and an entry of the peer's address. A pure function. */
export function selectLanes<T extends Reachable>(
  local: LocalLanes<T>,
  remote: PackedAddress,
): Selection<T> {
  const verdicts = [
    ...local.transports.map((transport) => judgeLocal(transport, remote)),
    ...judgeTcp<T>(local.tcp, remote),
  ];
  const latency = (verdict: Verdict<T>): number => verdict.usable?.latencyUs ?? Number.MAX_VALUE;
  verdicts.sort((a, b) => latency(a) - latency(b));
  return {
    candidates: verdicts.flatMap(({ usable }) => usable?.candidate ?? []),
    reasons: verdicts.map(({ label, note, usable }) =>
      usable ? `${label}: about ${usable.latencyUs} µs, ${note}` : `${label}: not usable, ${note}`,
    ),
  };
}

function judgeLocal<T extends Reachable>(transport: T, remote: PackedAddress): Verdict<T> {
  const label = transport.name;
  const entry = findEntry(remote, OWN_NAMES[label]);
  const obstacle = entry
    ? transport.obstacle(remote.uuid ?? 0n, entry.iface)
    : "the peer does not offer it";
  if (obstacle !== undefined) return { label, note: obstacle };
  const note = label === "self" ? "the peer is this worker" : "the peer is in this process";
  return {
    label,
    note,
    usable: { candidate: { kind: "local", transport }, latencyUs: LATENCY_US[label] },
  };
}

function judgeTcp<T>(tcp: LocalLanes["tcp"], remote: PackedAddress): Verdict<T>[] {
  const addresses = tcpAddresses(remote);
  if (!tcp) return [{ label: "tcp", note: "it is turned off here" }];
  if (addresses.length === 0) return [{ label: "tcp", note: "the peer does not offer it" }];
  return addresses.map((address) => judgeTcpAddress(tcp.devices, tcp.identity, address));
}

function judgeTcpAddress<T>(
  devices: readonly NetworkDevice[],
  identity: HostIdentity,
  address: TcpAddress,
): Verdict<T> {
  const { host, port } = address;
  const label = `tcp to ${formatSocketAddress(address)}`;
  if (address.identity && address.identity.id !== identity.id)
    return { label, note: "it is another host's loopback" };
  if (address.identity && address.identity.namespace !== identity.namespace) {
    return { label, note: "it is the loopback of another network namespace" };
  }
  const fitting = devices.filter(
    (device) =>
      familyOf(device.host) === familyOf(host) && isLoopback(device.host) === isLoopback(host),
  );
  const near = fitting.find((device) => inSameSubnet(device.host, host, device.prefixLength));
  const device = near ?? fitting.find(({ bridge }) => !bridge) ?? fitting[0];
  if (!device) {
    const kind = `${isLoopback(host) ? "loopback" : "non-loopback"} IPv${familyOf(host)}`;
    return { label, note: `no ${kind} device is allowed here (devices, UCX_NET_DEVICES)` };
  }
  const path = isLoopback(host) ? "loopback" : near ? "subnet" : "routed";
  const note = `${{ loopback: "on loopback", subnet: "in the subnet of", routed: "routed from" }[path]} ${device.name}`;
  const latencyUs = LATENCY_US[path] + (device.bridge ? BRIDGE_PENALTY_US : 0);
  return {
    label,
    note,
    usable: { candidate: { kind: "tcp", device, remote: { host, port } }, latencyUs },
  };
}
