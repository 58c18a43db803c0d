import type { LocalTransport } from "../../transports/transport.js";
import { extraEntry, findEntry, type AddressEntry, type PackedAddress } from "./packed-address.js";

/** The version of ucxjs's own handshakes and frames. Two peers speak the lower of theirs. */
export const PROTOCOL_VERSION = 1;

/** The names under which ucxjs appears in an address. The first says only "this is ucxjs". */
export const OWN_NAMES = { marker: "ucxjs", self: "js_self", shm: "js_shm" } as const;

export function ownEntries(transports: readonly LocalTransport[]): AddressEntry[] {
  return [
    extraEntry(OWN_NAMES.marker, Uint8Array.of(PROTOCOL_VERSION)),
    ...transports.map(({ name, locator }) => extraEntry(OWN_NAMES[name], locator)),
  ];
}

/** Undefined for a native worker. */
export function protocolVersionOf(address: PackedAddress): number | undefined {
  return findEntry(address, OWN_NAMES.marker)?.iface[0];
}
