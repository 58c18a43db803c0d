import { dataViewOf } from "../../base/bytes.js";
import { malformed } from "../../base/errors.js";
import {
  familyOf,
  formatIp,
  ipBytes,
  isLoopback,
  loopbackHost,
  type SocketAddress,
} from "../../base/ip.js";
import { Reader } from "../../base/reader.js";
import { encode, type Writer } from "../../base/writer.js";
import type { HostIdentity } from "../../transports/transport.js";
import { nameChecksum, type AddressEntry, type PackedAddress } from "./packed-address.js";

export const TCP = nameChecksum("tcp");

/** Linux's numbers, whatever system we run on. */
const AF_INET = 2;
const AF_INET6 = 10;
const LOOPBACK = 1;
const HAS_NAMESPACE = 1n << 63n;

/** Where a worker's tcp transport listens. */
export interface TcpAddress extends SocketAddress {
  /** For loopback: whose it is. */
  readonly identity?: HostIdentity;
}

export function writeFamily(host: string): number {
  return familyOf(host) === 4 ? AF_INET : AF_INET6;
}

export function readFamily(family: number): 4 | 6 {
  if (family !== AF_INET && family !== AF_INET6)
    throw malformed(`unknown address family ${family}`);
  return family === AF_INET ? 4 : 6;
}

/** Ports are the only big-endian numbers on the wire. */
export function writePort(out: Writer, port: number): Writer {
  return out.u8(port >> 8).u8(port);
}

export function readPort(input: Reader): number {
  return input.view.getUint16(input.skip(2));
}

export function tcpEntry({ host, port }: SocketAddress, identity: HostIdentity): AddressEntry {
  const device = encode((out) => {
    out.u8(isLoopback(host) ? LOOPBACK : 0).u8(writeFamily(host));
    if (!isLoopback(host)) out.raw(ipBytes(host));
    // 1.22 shortened the namespace to 32 bits, but reads this longer form, as all others do.
    else
      out
        .u64(identity.id | (identity.namespace === 0n ? 0n : HAS_NAMESPACE))
        .u64(identity.namespace);
  });
  return { checksum: TCP, device, iface: encode((out) => writePort(out, port)), endpoints: [] };
}

/**
 * The entries of a worker's data ports. Put is advertised only for a worker that has published no
 * other port, since native would open a lane to each and spread a message over them.
 */
export function workerEntries(
  ports: readonly SocketAddress[],
  publishedCount: number,
  identity: HostIdentity,
): AddressEntry[] {
  return ports.map((port, index) => ({
    ...tcpEntry(port, identity),
    takesPuts: index === 0 && publishedCount <= 1,
  }));
}

/**
 * Whether the owner of an address with devices is UCX 1.17 or older, which answers a key with a put.
 * A listener offer does not say its release, and so cannot tell. Releases count modulo 16, so this
 * needs another sign before 1.32.
 */
export function putsOnRequest({ release = 0, entries }: PackedAddress): boolean {
  return entries.length > 0 && release <= 17 % 16;
}

export function readTcpEntry(entry: AddressEntry): TcpAddress {
  const port = readPort(new Reader(entry.iface));
  const device = new Reader(entry.device);
  const flags = device.u8();
  const family = readFamily(device.u8());
  if (!(flags & LOOPBACK)) return { host: formatIp(device.take(family === 4 ? 4 : 16)), port };
  const id = device.bigint();
  const namespace = id & HAS_NAMESPACE ? BigInt(dataViewOf(device.take(4)).getUint32(0, true)) : 0n;
  return { host: loopbackHost(family), port, identity: { id: id & ~HAS_NAMESPACE, namespace } };
}

export function tcpAddresses(address: PackedAddress): TcpAddress[] {
  return address.entries.filter((entry) => entry.checksum === TCP).map(readTcpEntry);
}
