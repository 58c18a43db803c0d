import { EMPTY } from "../../base/bytes.js";
import type { Shortcut } from "../../transports/transport.js";
import { extraEntry, findEntry, type AddressEntry, type PackedAddress } from "./packed-address.js";

/** The version of ucxjs's own handshakes and frames. Two peers need the same one. */
export const PROTOCOL_VERSION = 2;

/** The entry that says "this is ucxjs": the version, and in a worker's published address its secret. */
export const MARKER_NAME = "ucxjs";

export const SECRET_BYTES = 16;

/** The name under which one of our transports appears in an address. */
export function entryNameOf(transport: string): string {
  return `js_${transport}`;
}

/** Only the address that the program is given has the `secret`, and none in a handshake. */
export function ownEntries(shortcuts: readonly Shortcut[], secret = EMPTY): AddressEntry[] {
  return [
    extraEntry(MARKER_NAME, Uint8Array.of(PROTOCOL_VERSION, ...secret)),
    ...shortcuts.map(({ name, locator }) => extraEntry(entryNameOf(name), locator)),
  ];
}

/** Undefined for a native worker. */
export function protocolVersionOf(address: PackedAddress): number | undefined {
  return findEntry(address, MARKER_NAME)?.iface[0];
}

export function secretOf(address: PackedAddress): Uint8Array {
  return findEntry(address, MARKER_NAME)?.iface.subarray(1, 1 + SECRET_BYTES) ?? EMPTY;
}

/** Takes the same time wherever the two differ. */
export function isSameSecret(ours: Uint8Array, shown: Uint8Array): boolean {
  const difference = ours.reduce((bits, byte, index) => bits | (byte ^ (shown[index] ?? 0)), 0);
  return difference === 0 && shown.length === ours.length;
}
