import { toBytes, type Bytes } from "../../base/bytes.js";
import { invalid, UcxError } from "../../base/errors.js";
import { hex } from "../../base/text.js";
import { TRANSPORT_NAMES } from "../../transports/pipe.js";
import { entryNameOf, MARKER_NAME, protocolVersionOf } from "./own-entries.js";
import {
  nameChecksum,
  readWorkerAddress,
  type AddressEntry,
  type ParsedAddress,
} from "./packed-address.js";
import { readTcpEntry, TCP, tcpAddresses } from "./tcp-entry.js";

/** One transport on one device of a worker. */
export interface DecodedAddressEntry {
  /** Its name, such as `"tcp"`; for one that ucxjs does not know, the name's checksum in hex. */
  readonly transport: string;
  /** The device address, in the transport's own format. */
  readonly deviceAddress: Uint8Array;
  /** The interface address, in the transport's own format. */
  readonly ifaceAddress: Uint8Array;
  /** For tcp: the IP address. */
  readonly host?: string;
  /** For tcp: the data port. */
  readonly port?: number;
  /** For tcp on loopback: the host whose loopback it is. */
  readonly hostId?: bigint;
}

/** What a packed worker address says. */
export interface DecodedAddress {
  /** The address format. */
  readonly version: 1 | 2;
  /** The worker's random identity. */
  readonly uuid: bigint;
  /** The client id, if the worker was given one. */
  readonly clientId?: bigint;
  /** The debug name, escaped, if the worker was set to include one. */
  readonly name?: string;
  /** UCX's minor version modulo 16. Undefined before 1.16 (in v2, before 1.17), and for ucxjs. */
  readonly release?: number;
  /** The version of ucxjs's own protocol. Undefined for native UCX. */
  readonly ucxjs?: number;
  /** The worker's transports. */
  readonly entries: readonly DecodedAddressEntry[];
}

const KNOWN_NAMES = [
  ...["tcp", "self", "sysv", "posix", "cma", "knem", "xpmem", "cuda_copy", "cuda_ipc", "gdr_copy"],
  ...["rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5", "srd", "rocm_copy", "rocm_ipc"],
  MARKER_NAME,
  ...TRANSPORT_NAMES.map(entryNameOf),
];

function describeEntry(entry: AddressEntry): DecodedAddressEntry {
  const transport = KNOWN_NAMES.find((name) => nameChecksum(name) === entry.checksum);
  const common = {
    transport: transport ?? hex(entry.checksum),
    deviceAddress: entry.device,
    // What is decoded gets printed, so the secret that follows the version is left out.
    ifaceAddress: transport === MARKER_NAME ? entry.iface.slice(0, 1) : entry.iface,
  };
  if (entry.checksum !== TCP) return common;
  const { host, port, identity } = readTcpEntry(entry);
  return { ...common, host, port, hostId: identity?.id };
}

export type WorkerAddress = ParsedAddress & { readonly uuid: bigint };

/** Parses an address that the user passed in. */
export function parseWorkerAddress(bytes: unknown): WorkerAddress {
  // The usual error would quote the text, and with it the secret.
  if (typeof bytes === "string")
    throw invalid(
      'address must be bytes, not a string; decode it, as with Buffer.from(text, "hex")',
    );
  const input = toBytes(bytes, "address");
  try {
    const address = readWorkerAddress(input);
    tcpAddresses(address);
    return { ...address, uuid: address.uuid ?? 0n };
  } catch (error) {
    const message = `not a UCX worker address (${(error as Error).message}); UCX_UNIFIED_MODE is not supported`;
    throw new UcxError("UCS_ERR_INVALID_ADDR", message);
  }
}

/** Decodes bytes from `worker.getAddress()` or `ucp_worker_get_address`, but for their secret. */
export function decodeAddress(bytes: Bytes): DecodedAddress {
  const address = parseWorkerAddress(bytes);
  return {
    ...address,
    ucxjs: protocolVersionOf(address),
    entries: address.entries.map(describeEntry),
  };
}
