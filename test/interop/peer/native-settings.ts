// Ways in which users configure native UCX that change what it puts on the wire.
import type { Settings } from "./start.js";

/** With a low threshold, since some releases would otherwise never use rendezvous. */
const scheme = (name: string) => ({ UCX_RNDV_SCHEME: name, UCX_RNDV_THRESH: "8192" });

export const COMMON_SETTINGS: readonly Settings[] = [
  { UCX_PROTO_ENABLE: "n" },
  { UCX_RNDV_THRESH: "0" },
  { UCX_RNDV_THRESH: "inf" },
  scheme("put_zcopy"),
  scheme("get_zcopy"),
  scheme("am"),
  { UCX_ADDRESS_VERSION: "v2" },
  { UCX_CM_USE_ALL_DEVICES: "n" },
  // Leaves the shared-memory transports on.
  { UCX_TLS: "all" },
  { UCX_TCP_TX_SEG_SIZE: "64k", UCX_TCP_RX_SEG_SIZE: "64k" },
];

export const RARE_SETTINGS: readonly Settings[] = [
  scheme("auto"),
  scheme("put_ppln"),
  scheme("get_ppln"),
  scheme("rkey_ptr"),
  { UCX_PROTO_ENABLE: "y" },
  { UCX_SA_DATA_VERSION: "v1" },
  { UCX_SA_DATA_VERSION: "v2", UCX_ADDRESS_VERSION: "v2", UCX_ADDRESS_DEBUG_INFO: "y" },
];

/** ucxjs cannot learn a peer's frame limit, so it is told of one that is below the default. */
export const UNEQUAL_SEGMENTS: readonly { settings: Settings; ucxjsSettings: Settings }[] = [
  {
    settings: { UCX_TCP_TX_SEG_SIZE: "4k", UCX_TCP_RX_SEG_SIZE: "16k" },
    ucxjsSettings: { UCX_TCP_RX_SEG_SIZE: "16k" },
  },
  {
    settings: { UCX_TCP_TX_SEG_SIZE: "256k", UCX_TCP_RX_SEG_SIZE: "1m" },
    ucxjsSettings: {},
  },
];

export function titleOfSettings(settings: Settings): string {
  return Object.entries(settings)
    .map((pair) => pair.join("="))
    .join(" ");
}
