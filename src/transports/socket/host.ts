import { createHash } from "node:crypto";
import { existsSync, readFileSync, statSync } from "node:fs";
import { hostname, networkInterfaces } from "node:os";
import type { HostIdentity, NetworkDevice } from "../transport.js";

/** What the operating system says of this machine. */
export interface Host {
  identity(): HostIdentity;
  devices(): NetworkDevice[];
}

/** The inode that Linux gives its initial network namespace, as UCX has it. */
const DEFAULT_NAMESPACE = 0xf0000080n;

/** UCX folds the boot id's 16 bytes into 8, reading the first four groups as numbers. */
export function hostIdFromBootId(bootId: string): bigint {
  const groups = bootId
    .trim()
    .split("-")
    .map((group) => Buffer.from(group, "hex"));
  const bytes = Buffer.concat(groups.map((group, index) => (index < 4 ? group.reverse() : group)));
  return BigInt.asUintN(63, bytes.readBigUInt64LE(0) ^ bytes.readBigUInt64LE(8));
}

export function readHostIdentity(procRoot = "/proc"): HostIdentity {
  const guess = BigInt.asUintN(
    63,
    createHash("sha256").update(hostname()).digest().readBigUInt64LE(),
  );
  try {
    const id = hostIdFromBootId(readFileSync(`${procRoot}/sys/kernel/random/boot_id`, "ascii"));
    const inode = statSync(`${procRoot}/self/ns/net`, { bigint: true, throwIfNoEntry: false })?.ino;
    return {
      id,
      namespace: inode === undefined || inode === DEFAULT_NAMESPACE ? 0n : inode,
      guess,
    };
  } catch (error) {
    // Without /proc there is no native UCX either, so only ucxjs workers have to agree.
    return { id: guess, namespace: 0n, denied: (error as NodeJS.ErrnoException).code !== "ENOENT" };
  }
}

function isBridge(name: string): boolean {
  try {
    return existsSync(`/sys/class/net/${name}/bridge`);
  } catch {
    return false; // The permission model hides /sys.
  }
}

function listDevices(): NetworkDevice[] {
  return Object.entries(networkInterfaces()).flatMap(([name, addresses = []]) => {
    const bridge = isBridge(name);
    return addresses.map(({ address, cidr }) => ({
      name,
      host: address,
      prefixLength: Number(cidr?.split("/")[1] ?? 128),
      bridge,
    }));
  });
}

let identity: HostIdentity | undefined;

export const thisHost: Host = {
  identity: () => (identity ??= readHostIdentity()),
  devices: listDevices,
};
