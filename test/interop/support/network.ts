// The hosts that peers run on: loopback, or network namespaces that a test makes for itself.
import { execFileSync, spawnSync } from "node:child_process";
import { onTestFinished, type TestContext } from "vitest";
import type { UcxInstallation } from "./installations.js";
import { type Child, start, type StartOptions } from "./processes.js";
import { canUseLoopback } from "./versions.js";

export interface Host {
  readonly ip: string;
  /** Its value of UCX_NET_DEVICES. */
  readonly devices: string;
  readonly namespace?: string;
}

export const LOOPBACK: Host = { ip: "127.0.0.1", devices: "lo" };
export const LOOPBACK_V6: Host = { ip: "::1", devices: "lo" };

export function startOn(host: Host, command: string[], options: StartOptions = {}): Child {
  // `ip netns exec` replaces itself with the command, so signals reach the right process.
  const prefix = host.namespace ? ["ip", "netns", "exec", host.namespace] : [];
  const [program, ...args] = [...prefix, ...command];
  const env = { ...options.env, UCX_NET_DEVICES: host.devices };
  const child = start(program!, args, { ...options, env });
  onTestFinished(async () => void (await child.stop()));
  return child;
}

/** Two hosts between which this release can connect. */
export function hostsFor(ucx: UcxInstallation, context: TestContext): readonly [Host, Host] {
  return canUseLoopback(ucx.version) ? [LOOPBACK, LOOPBACK] : createNetwork(context).hosts;
}

export interface Network {
  readonly hosts: readonly [Host, Host];
  /** From now on packets vanish both ways, with no error to tell either side. */
  partition(): void;
  /** From now on only connections to these TCP ports get through, as behind a firewall or NAT. */
  allowOnlyPorts(...ports: number[]): void;
  /** From now on IPv4 packets to this TCP port vanish, with no error to tell their sender. */
  dropPort(port: number): void;
}

let namespaceCount = 0;

/**
 * Two namespaces joined by `links` veth pairs, each its own subnet; removed when the test ends.
 * Skips the test where it may not make them.
 */
export function createNetwork(context: TestContext, { family = 4, links = 1 } = {}): Network {
  const namespaces = [createNamespace(context), createNamespace(context)] as const;
  const devices = Array.from({ length: links }, (_, link) => `veth${link}`);
  const addressOf = (side: number, link: number) =>
    family === 4 ? `10.77.${link}.${side + 1}` : `fd77:${link + 1}::${side + 1}`;
  const onEachEnd = (command: (side: number, link: number) => string) => {
    for (const [side, namespace] of namespaces.entries()) {
      devices.forEach((_, link) => ip(`-n ${namespace} ${command(side, link)}`));
    }
  };

  for (const [link, device] of devices.entries()) {
    // With equal indexes at its two ends, the kernel takes up to a second to bring a pair up.
    const end = (side: 0 | 1) =>
      `${device} index ${10 + 2 * link + side} netns ${namespaces[side]}`;
    ip(`link add ${end(0)} type veth peer ${end(1)}`);
  }
  const suffix = family === 4 ? "/24" : "/64 nodad";
  onEachEnd((side, link) => `address add ${addressOf(side, link)}${suffix} dev ${devices[link]}`);
  onEachEnd((_, link) => `link set ${devices[link]} up`);
  for (const namespace of namespaces) waitForCarrier(namespace);

  const host = (side: 0 | 1): Host => ({
    ip: addressOf(side, 0),
    devices: devices.join(","),
    namespace: namespaces[side],
  });
  const neighbour = (side: number, link: number) =>
    `${addressOf(1 - side, link)} dev ${devices[link]}`;
  return {
    hosts: [host(0), host(1)],
    // Frames for a hardware address that nobody has are dropped in silence.
    partition: () =>
      onEachEnd((side, link) => `neigh replace ${neighbour(side, link)} lladdr 02:00:00:00:00:99`),
    dropPort(port) {
      onEachEnd(() => "neigh replace 10.77.0.99 dev veth0 lladdr 02:00:00:00:00:99");
      onEachEnd(() => "route replace default via 10.77.0.99 table 99");
      onEachEnd(() => `rule add ipproto tcp dport ${port} lookup 99`);
    },
    allowOnlyPorts(...ports) {
      // Routing rules, since they need no tool besides `ip`.
      for (const namespace of namespaces) {
        const rule = (text: string) => ip(`-n ${namespace} -${family} rule add ${text}`);
        for (const port of ports) {
          rule(`priority 1 ipproto tcp dport ${port} lookup main`);
          rule(`priority 1 ipproto tcp sport ${port} lookup main`);
        }
        rule("priority 2 ipproto tcp blackhole");
      }
    },
  };
}

/**
 * A host with two interfaces, and one in another subnet that is routed to the second of them only.
 * Nothing in their addresses says which that is.
 */
export function createRoutedNetwork(context: TestContext): { twoHomed: Host; routed: Host } {
  const { hosts } = createNetwork(context, { links: 2 });
  const [near, far] = hosts.map(({ namespace }) => namespace);
  ip(`-n ${far} address flush dev veth0`);
  ip(`-n ${far} address flush dev veth1`);
  ip(`-n ${far} address add 10.78.0.2/24 dev veth1`);
  ip(`-n ${far} route add 10.77.1.0/24 dev veth1`);
  ip(`-n ${near} route add 10.78.0.0/24 dev veth1`);
  return {
    twoHomed: { ...hosts[0], ip: "10.77.1.1" },
    routed: { ...hosts[1], ip: "10.78.0.2", devices: "veth1" },
  };
}

function createNamespace(context: TestContext): string {
  const name = `ucxjs-${process.pid}-${namespaceCount++}`;
  if (spawnSync("ip", ["netns", "add", name]).status !== 0) {
    context.skip("cannot make a network namespace: that takes root, and `ip` from iproute2");
  }
  onTestFinished(() => void ip(`netns delete ${name}`));
  ip(`-n ${name} link set lo up`);
  return name;
}

/** UCX ignores a device until the kernel has marked it as running, which happens a little later. */
function waitForCarrier(namespace: string): void {
  const deadline = Date.now() + 5000;
  while (/^veth\S+ +(?!UP )\S/m.test(ip(`-n ${namespace} -brief link show`))) {
    if (Date.now() > deadline) throw new Error(`the devices of ${namespace} did not come up`);
  }
}

function ip(command: string): string {
  return execFileSync("ip", command.split(" "), { encoding: "utf8" });
}
