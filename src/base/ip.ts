import { compareBytes, dataViewOf } from "./bytes.js";

/** An IP address and a TCP port. */
export interface SocketAddress {
  /** The IP address. */
  readonly host: string;
  /** The port. */
  readonly port: number;
}

const IPV4 = /^\d{1,3}(\.\d{1,3}){3}$/;

/** An IPv4 client of a dual-stack socket shows as `::ffff:a.b.c.d`; UCX needs the plain form. */
export function unmapped(host: string): string {
  return host.replace(/^::ffff:(?=\d+\.)/i, "");
}

/** The 4 or 16 bytes of an IP literal, or undefined for anything else. */
export function parseIp(host: string): Uint8Array | undefined {
  if (IPV4.test(host)) {
    const octets = host.split(".").map(Number);
    return octets.every((octet) => octet < 256) ? Uint8Array.from(octets) : undefined;
  }
  const url = `http://[${host.replace(/%.*/, "")}]`;
  if (!URL.canParse(url)) return undefined;
  const [head = [], tail = []] = new URL(url).hostname
    .slice(1, -1)
    .split("::")
    .map((half) => (half === "" ? [] : half.split(":")));
  const groups = [...head, ...Array<string>(8 - head.length - tail.length).fill("0"), ...tail];
  const bytes = new Uint8Array(16);
  groups.forEach((group, index) => dataViewOf(bytes).setUint16(index * 2, parseInt(group, 16)));
  return bytes;
}

/** The bytes of an address that the system gave us. */
export function ipBytes(host: string): Uint8Array {
  return parseIp(host) ?? new Uint8Array(4);
}

export function formatIp(bytes: Uint8Array): string {
  if (bytes.length === 4) return bytes.join(".");
  const view = dataViewOf(bytes);
  const groups = Array.from({ length: 8 }, (_, index) => view.getUint16(index * 2).toString(16));
  return new URL(`http://[${groups.join(":")}]`).hostname.slice(1, -1);
}

export function familyOf(host: string): 4 | 6 {
  return host.includes(":") ? 6 : 4;
}

export function isLoopback(host: string): boolean {
  return host.startsWith("127.") || host === "::1";
}

export function loopbackHost(family: 4 | 6): string {
  return family === 4 ? "127.0.0.1" : "::1";
}

export function inSameSubnet(a: string, b: string, prefixLength: number): boolean {
  const [left, right] = [ipBytes(a), ipBytes(b)];
  if (left.length !== right.length) return false;
  return left.every((byte, index) => {
    const ignoredBits = Math.min(8, Math.max(0, (index + 1) * 8 - prefixLength));
    return (byte ^ (right[index] ?? 0)) >> ignoredBits === 0;
  });
}

export function compareSocketAddresses(a: SocketAddress, b: SocketAddress): number {
  return compareBytes(ipBytes(a.host), ipBytes(b.host)) || a.port - b.port;
}

export function formatSocketAddress({ host, port }: SocketAddress): string {
  return familyOf(host) === 6 ? `[${host}]:${port}` : `${host}:${port}`;
}
