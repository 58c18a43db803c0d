import { describe, expect, test } from "vitest";
import { ownEntries } from "../../src/wireup/address/own-entries.js";
import { tcpEntry } from "../../src/wireup/address/tcp-entry.js";
import { advertisedDevices } from "../../src/wireup/devices.js";
import { selectLanes } from "../../src/wireup/selection.js";

// These addresses are only compared; nothing is ever sent to them.
const device = (name, host, prefixLength, bridge = false) => ({ name, host, prefixLength, bridge });
const lo = device("lo", "127.0.0.1", 8);
const lo6 = device("lo", "::1", 128);
const eth0 = device("eth0", "192.0.2.5", 24);
const eth0v6 = device("eth0", "2001:db8::5", 64);
const eth1 = device("eth1", "198.51.100.5", 25);
const docker = device("docker0", "203.0.113.1", 24, true);
const linkLocal = [device("eth0", "fe80::1", 64), device("eth2", "169.254.0.9", 16)];

const here = { id: 11n, namespace: 0n };
const OUR_UUID = 1n;
const transportsOf = (process) => [
  {
    name: "self",
    latencyUs: 0.1,
    locator: Uint8Array.of(0),
    obstacle: (uuid) => (uuid === OUR_UUID ? undefined : "another worker"),
  },
  {
    name: "shm",
    latencyUs: 0.5,
    locator: Uint8Array.of(process),
    obstacle: (_, [theirs]) => (theirs === process ? undefined : "another process"),
  },
];

function select({
  devices = [lo, eth0],
  hosts = [],
  identity = here,
  uuid = 2n,
  process,
  tcp = true,
}) {
  const entries = [
    ...hosts.map((host) => tcpEntry({ host, port: 9 }, identity)),
    ...(process ? ownEntries(transportsOf(process)) : []),
  ];
  return selectLanes(
    { shortcuts: transportsOf(1), tcp: tcp ? { devices, identity: here } : undefined },
    { uuid, entries },
  );
}

describe("lane selection", () => {
  test.each([
    [
      "the worker itself",
      { uuid: OUR_UUID, process: 1, hosts: ["127.0.0.1"] },
      ["self", "shm", "lo 127.0.0.1"],
    ],
    ["another thread", { process: 1, hosts: ["127.0.0.1"] }, ["shm", "lo 127.0.0.1"]],
    [
      "another process",
      { process: 2, hosts: ["192.0.2.5", "127.0.0.1"] },
      ["lo 127.0.0.1", "eth0 192.0.2.5"],
    ],
    ["a native peer on this host", { hosts: ["127.0.0.1"] }, ["lo 127.0.0.1"]],
    [
      "another host",
      { hosts: ["127.0.0.1", "192.0.2.9"], identity: { id: 12n, namespace: 0n } },
      ["eth0 192.0.2.9"],
    ],
    ["another namespace", { hosts: ["127.0.0.1"], identity: { id: 11n, namespace: 77n } }, []],
    [
      "a subnet before a route",
      { devices: [eth0, eth1], hosts: ["198.51.100.200", "198.51.100.100"] },
      ["eth1 198.51.100.100", "eth0 198.51.100.200"],
    ],
    [
      "a bridge last",
      { devices: [docker, eth0], hosts: ["203.0.113.1", "198.51.100.9"] },
      ["eth0 198.51.100.9", "docker0 203.0.113.1"],
    ],
    [
      "IPv6",
      { devices: [lo, lo6, eth0v6], hosts: ["2001:db8::9", "::1"] },
      ["lo ::1", "eth0 2001:db8::9"],
    ],
    ["another family", { hosts: ["2001:db8::9"] }, []],
    ["only loopback allowed", { devices: [lo], hosts: ["192.0.2.9"] }, []],
    ["tcp turned off", { tcp: false, process: 1, hosts: ["127.0.0.1"] }, ["shm"]],
  ])("%s", (_, situation, expected) => {
    const names = select(situation).candidates.map((lane) =>
      lane.kind === "shortcut" ? lane.shortcut.name : `${lane.device.name} ${lane.remote.host}`,
    );
    expect(names).toEqual(expected);
  });

  test("gives a reason for every pair, the best first", () => {
    expect(select({ process: 2, hosts: ["2001:db8::9", "127.0.0.1"] }).reasons).toEqual([
      "tcp to 127.0.0.1:9: about 10 µs, on loopback lo",
      "self: not usable, another worker",
      "shm: not usable, another process",
      "tcp to [2001:db8::9]:9: not usable, no non-loopback IPv6 device is allowed here (devices, UCX_NET_DEVICES, tcp.families)",
    ]);
  });
});

describe("advertised devices", () => {
  const all = [lo6, lo, docker, ...linkLocal, eth0v6, eth0];
  test.each([
    ["by default skip bridges and link-local addresses", {}, [lo, eth0]],
    ["follow the order of families", { families: [6, 4] }, [lo6, eth0v6]],
    ["take bridges when told to", { bridges: true }, [lo, docker, eth0]],
    ["take a bridge that is named", { names: ["docker0"] }, [docker]],
    ["obey exclusions", { names: ["^lo"] }, [eth0]],
  ])("%s", (_, filter, expected) => {
    expect(advertisedDevices(all, { families: [4, 6], bridges: false, ...filter })).toEqual(
      expected,
    );
  });
});
