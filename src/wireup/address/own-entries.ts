import type { Shortcut } from "../../transports/transport.js";
import { extraEntry, findEntry, type AddressEntry, type PackedAddress } from "./packed-address.js";

/** The version of ucxjs's own handshakes and frames. Two peers speak the lower of theirs. */
export const PROTOCOL_VERSION = 2;

/** The entry that says only "this is ucxjs". */
export const MARKER_NAME = "ucxjs";

/** The name under which one of our transports appears in an address. */
export function entryNameOf(transport: string): string {
  return `js_${transport}`;
}

export function ownEntries(shortcuts: readonly Shortcut[]): AddressEntry[] {
  return [
    extraEntry(MARKER_NAME, Uint8Array.of(PROTOCOL_VERSION)),
    ...shortcuts.map(({ name, locator }) => extraEntry(entryNameOf(name), locator)),
  ];
}

/** Undefined for a native worker. */
export function protocolVersionOf(address: PackedAddress): number | undefined {
  return findEntry(address, MARKER_NAME)?.iface[0];
}
