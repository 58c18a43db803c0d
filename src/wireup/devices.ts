import { familyOf, isLoopback } from "../base/ip.js";
import type { NetworkDevice } from "../transports/transport.js";

export interface DeviceFilter {
  /** Interface names. Undefined allows all; a first name with `^` turns the list into exclusions. */
  readonly names: readonly string[] | undefined;
  /** In order of preference. */
  readonly families: readonly (4 | 6)[];
  readonly bridges: boolean;
}

function isLinkLocal(host: string): boolean {
  return host.startsWith("169.254.") || /^fe[89ab]/i.test(host);
}

/** `lo` stands for loopback on systems that have another name for it. */
function isNamed(device: NetworkDevice, names: readonly string[]): boolean {
  return names.some((entry) => {
    const name = entry.replace(/^\^/, "");
    return name === device.name || (name === "lo" && isLoopback(device.host));
  });
}

function excludes(names: readonly string[]): boolean {
  return names[0]?.startsWith("^") ?? false;
}

/** The addresses that traffic may use. A link-local one means nothing to a peer without its scope. */
export function allowedDevices(
  all: readonly NetworkDevice[],
  { names, families }: DeviceFilter,
): NetworkDevice[] {
  return all
    .filter(({ host }) => !isLinkLocal(host) && families.includes(familyOf(host)))
    .filter((device) => !names || isNamed(device, names) !== excludes(names))
    .sort((a, b) => families.indexOf(familyOf(a.host)) - families.indexOf(familyOf(b.host)));
}

/** The addresses to put in a worker's address: one per interface, and no bridge unless asked for. */
export function advertisedDevices(
  all: readonly NetworkDevice[],
  filter: DeviceFilter,
): NetworkDevice[] {
  const chosenByName = filter.names !== undefined && !excludes(filter.names);
  return allowedDevices(all, filter)
    .filter(({ bridge }) => !bridge || filter.bridges || chosenByName)
    .filter((device, index, list) => list.findIndex(({ name }) => name === device.name) === index);
}
