import {
  familyOf,
  formatSocketAddress,
  inSameSubnet,
  isLoopback,
  type SocketAddress,
} from "../base/ip.js";
import type { HostIdentity, Shortcut, NetworkDevice } from "../transports/transport.js";
import { entryNameOf } from "./address/own-entries.js";
import { findEntry, type PackedAddress } from "./address/packed-address.js";
import { tcpAddresses, type TcpAddress } from "./address/tcp-entry.js";

/** What this worker can use. */
export interface LocalLanes {
  readonly shortcuts: readonly Shortcut[];
  /** Undefined if tcp is turned off. */
  readonly tcp:
    { readonly devices: readonly NetworkDevice[]; readonly identity: HostIdentity } | undefined;
}

export interface SocketCandidate {
  readonly kind: "socket";
  readonly device: NetworkDevice;
  readonly remote: SocketAddress;
}

export interface ShortcutCandidate {
  readonly kind: "shortcut";
  readonly shortcut: Shortcut;
}

export type Candidate = SocketCandidate | ShortcutCandidate;

export interface Selection<C = Candidate> {
  /** Best first. Wireup tries each until one answers. */
  readonly candidates: readonly C[];
  /** A line for each pair that was considered. */
  readonly reasons: readonly string[];
}

/** A lane's score is its expected one-way latency, in microseconds. */
const LATENCY_US = { loopback: 10, subnet: 50, routed: 200 } as const;
/** For an address that may be another host's, as those of bridges repeat from host to host. */
const LAST_RESORT_US = 1000;

interface Verdict<C> {
  readonly label: string;
  readonly note: string;
  readonly usable?: { readonly candidate: C; readonly latencyUs: number };
}

/** Ranks every pair of a local transport and an entry of the peer's address. A pure function. */
export function selectLanes(local: LocalLanes, remote: PackedAddress): Selection {
  return rank<Candidate>([
    ...local.shortcuts.map((shortcut) => judgeShortcut(shortcut, remote)),
    ...judgeTcp(local.tcp, remote),
  ]);
}

/** The same, for a peer that a socket reaches already. */
export function selectShortcuts(
  shortcuts: readonly Shortcut[],
  remote: PackedAddress,
): Selection<ShortcutCandidate> {
  return rank(shortcuts.map((shortcut) => judgeShortcut(shortcut, remote)));
}

function rank<C>(verdicts: Verdict<C>[]): Selection<C> {
  const latency = (verdict: Verdict<C>): number => verdict.usable?.latencyUs ?? Number.MAX_VALUE;
  verdicts.sort((a, b) => latency(a) - latency(b));
  return {
    candidates: verdicts.flatMap(({ usable }) => (usable ? [usable.candidate] : [])),
    reasons: verdicts.map(({ label, note, usable }) =>
      usable ? `${label}: about ${usable.latencyUs} µs, ${note}` : `${label}: not usable, ${note}`,
    ),
  };
}

function judgeShortcut(shortcut: Shortcut, remote: PackedAddress): Verdict<ShortcutCandidate> {
  const { name: label, reach, latencyUs } = shortcut;
  const entry = findEntry(remote, entryNameOf(label));
  const obstacle = entry
    ? shortcut.obstacle(remote.uuid ?? 0n, entry.iface)
    : "the peer does not offer it";
  if (obstacle !== undefined) return { label, note: obstacle };
  return { label, note: reach, usable: { candidate: { kind: "shortcut", shortcut }, latencyUs } };
}

function judgeTcp(tcp: LocalLanes["tcp"], remote: PackedAddress): Verdict<SocketCandidate>[] {
  const addresses = tcpAddresses(remote);
  if (!tcp) return [{ label: "tcp", note: "it is turned off here" }];
  if (addresses.length === 0) {
    const note = "the peer offers no tcp; check its UCX_TLS and UCX_NET_DEVICES";
    return [{ label: "tcp", note }];
  }
  return addresses.map((address) => judgeTcpAddress(tcp.devices, tcp.identity, address));
}

function judgeTcpAddress(
  devices: readonly NetworkDevice[],
  identity: HostIdentity,
  address: TcpAddress,
): Verdict<SocketCandidate> {
  const { host, port } = address;
  const label = `tcp to ${formatSocketAddress(address)}`;
  // If either side was not allowed to read which host it is on, only a dial can tell.
  const unsure =
    address.identity !== undefined &&
    (identity.denied === true || address.identity.id === identity.guess);
  const theirs = unsure ? undefined : address.identity;
  if (theirs && theirs.id !== identity.id) return { label, note: "it is another host's loopback" };
  if (theirs && theirs.namespace !== identity.namespace) {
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
    return {
      label,
      note: `no ${kind} device is allowed here (devices, UCX_NET_DEVICES, tcp.families)`,
    };
  }
  const path = isLoopback(host) ? "loopback" : near ? "subnet" : "routed";
  const note = {
    loopback: `on loopback ${device.name}`,
    subnet: `in the subnet of ${device.name}`,
    routed: "routed",
  }[path];
  const latencyUs = LATENCY_US[path] + (device.bridge || unsure ? LAST_RESORT_US : 0);
  return {
    label,
    note,
    usable: { candidate: { kind: "socket", device, remote: { host, port } }, latencyUs },
  };
}
