import { EMPTY } from "../../base/bytes.js";
import { malformed } from "../../base/errors.js";
import { Reader } from "../../base/reader.js";
import { decodeText } from "../../base/text.js";
import type { Writer } from "../../base/writer.js";

/** One transport on one device. */
export interface AddressEntry {
  /** The checksum of the transport's name. */
  readonly checksum: number;
  readonly device: Uint8Array;
  readonly iface: Uint8Array;
  /** For lanes that connect endpoint to endpoint, as those of a listener connection do. */
  readonly endpoints: readonly { readonly lane: number; readonly address: Uint8Array }[];
  /** In an entry of ours: whether to advertise the transport's own put. */
  readonly takesPuts?: boolean;
  /** The longest frame that the transport sends by copy, and asks to be sent. Only v2 has it. */
  readonly segmentBytes?: number;
}

export interface PackedAddress {
  readonly uuid?: bigint;
  readonly clientId?: bigint;
  /** In an address that was read: UCX's minor version modulo 16, from 1.16 on. */
  readonly release?: number;
  readonly entries: readonly AddressEntry[];
}

export interface ParsedAddress extends PackedAddress {
  readonly version: 1 | 2;
  readonly name?: string;
}

/** Which optional parts an address has depends on where it travels; nothing in it says so. */
export interface AddressForm {
  readonly uuidAndName: boolean;
  readonly resourceIndex: boolean;
}

export const WORKER_FORM: AddressForm = { uuidAndName: true, resourceIndex: false };
export const WIREUP_FORM: AddressForm = { uuidAndName: true, resourceIndex: true };
/** A listener handshake gained the resource index in 1.14. */
export const LISTENER_FORM: AddressForm = { uuidAndName: false, resourceIndex: true };
export const OLD_LISTENER_FORM: AddressForm = { uuidAndName: false, resourceIndex: false };

const HAS_NAME = 1;
const HAS_UUID = 2;
const HAS_CLIENT_ID = 4;
const NO_DEVICES = 0xff;
const LAST = 0x80;
const NO_TRANSPORTS = 0x80;
const HAS_PATHS = 0x40;
const HAS_SYSTEM_DEVICE = 0x20;
const HAS_ENDPOINTS = 0x40;
const DOMAIN_MASK = 0x7f;
const DEVICE_LENGTH_MASK = 0x1f;
const IFACE_LENGTH_MASK = 0x3f;
const LANE_MASK = 0x3f;
const SEGMENT_UNIT_BYTES = 64;
const MAX_ENTRIES = 128;

/** CRC-16/X-25, by which an address names a transport. */
export function nameChecksum(name: string): number {
  let crc = 0xffff;
  for (const byte of new TextEncoder().encode(name)) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? (crc >>> 1) ^ 0x8408 : crc >>> 1;
  }
  return ~crc & 0xffff;
}

export function readAddress(input: Reader, form: AddressForm): ParsedAddress {
  const first = input.u8();
  if ((first & 0xf) > 1) throw malformed(`an address of unknown version ${(first & 0xf) + 1}`);
  const version = first & 1 ? 2 : 1;
  const flags = version === 1 ? first >> 4 : input.u8();
  const uuid = flags & HAS_UUID || (form.uuidAndName && version === 1) ? input.bigint() : undefined;
  const clientId = flags & HAS_CLIENT_ID ? input.bigint() : undefined;
  const name =
    flags & HAS_NAME && form.uuidAndName ? decodeText(input.take(input.u8())) : undefined;
  const { entries, trailer } = readDevices(input, version, form);
  // In v2, releases up to 1.16 all say 0.
  const release = version === 1 ? trailer : first >> 4 || undefined;
  return { version, uuid, clientId, name, release, entries };
}

function readDevices(
  input: Reader,
  version: 1 | 2,
  form: AddressForm,
): { entries: AddressEntry[]; trailer?: number } {
  const entries: AddressEntry[] = [];
  for (let index = 0; ; index++) {
    const domain = input.u8();
    if (index === 0 && domain === NO_DEVICES) return { entries };
    readField(input, domain, DOMAIN_MASK, version);
    const flags = input.u8();
    const length = readField(input, flags, DEVICE_LENGTH_MASK, version);
    input.skip((flags & HAS_PATHS ? 1 : 0) + (flags & HAS_SYSTEM_DEVICE ? 1 : 0));
    const device = input.take(length);
    const empty = (domain & NO_TRANSPORTS) !== 0;
    if (!empty) readTransports(input, version, form, device, entries);
    // v1 has no field for the release, so it rides as the domain of a last, empty device.
    if (flags & LAST) return { entries, trailer: empty && length === 0 ? domain & 0xf : undefined };
  }
}

function readTransports(
  input: Reader,
  version: 1 | 2,
  form: AddressForm,
  device: Uint8Array,
  entries: AddressEntry[],
): void {
  for (let flags = 0; !(flags & LAST);) {
    if (entries.length === MAX_ENTRIES)
      throw malformed(`an address with over ${MAX_ENTRIES} entries`);
    const checksum = input.u16();
    const segmentBytes = readSegmentBytes(input, version);
    if (form.resourceIndex) input.skip(1);
    flags = input.u8();
    const iface = input.take(readField(input, flags, IFACE_LENGTH_MASK, version));
    entries.push({
      checksum,
      device,
      iface,
      segmentBytes,
      endpoints: flags & HAS_ENDPOINTS ? readEndpoints(input) : [],
    });
  }
}

/** Reads a transport's attributes, of which only this one matters to us. */
function readSegmentBytes(input: Reader, version: 1 | 2): number | undefined {
  const start = input.skip(version === 1 ? 16 : 8);
  return version === 1 ? undefined : input.view.getUint16(start + 4, true) * SEGMENT_UNIT_BYTES;
}

function readEndpoints(input: Reader): AddressEntry["endpoints"] {
  const endpoints = [];
  for (let flags = 0; !(flags & LAST);) {
    if (endpoints.length > LANE_MASK) throw malformed("an address with too many lanes");
    const address = input.take(input.u8());
    flags = input.u8();
    endpoints.push({ lane: flags & LANE_MASK, address });
  }
  return endpoints;
}

/** A number that shares its byte with flags. In v2, all ones means that the next byte has it. */
function readField(input: Reader, byte: number, mask: number, version: 1 | 2): number {
  return version === 2 && (byte & mask) === mask ? input.u8() : byte & mask;
}

/**
 * Up to 1.13, a listener handshake has no resource index. Those versions take this one for "last
 * transport, with endpoints, 3 bytes of iface address", which skips exactly the flags and port
 * that follow it; they never use that address. So one form serves all.
 */
const TWO_WAY_RESOURCE_INDEX = LAST | HAS_ENDPOINTS | 3;

/** Active messages by copy, pending queue, connect to iface, callbacks and receive events. */
const CAPABILITIES = 0x00230300;
const PUT_CAPABILITY = 0x1000;
/** Up to 1.18 native puts only to a memory domain with this flag; later releases mask it off. */
const REGISTERS_MEMORY = 0x20;
const OVERHEAD_SECONDS = 50e-6;
const BYTES_PER_SECOND = 2.2e9;
const LATENCY_SECONDS = 10e-6;

/** The same in v2, whose one-byte floats are clamped: 2 µs, 512 MiB/s and 11 µs; then the priority. */
const V2_ESTIMATES = Uint8Array.of(0x0c, 0x01, 0x5a, 0);
const V2_CAPABILITIES = 0x83;
const V2_PUT_CAPABILITY = 0x08;

function writeAttributes(out: Writer, version: 1 | 2, entry: AddressEntry): void {
  const { takesPuts, segmentBytes = 0 } = entry;
  if (version === 1) {
    out.f32(OVERHEAD_SECONDS).f32(BYTES_PER_SECOND).f32(LATENCY_SECONDS);
    out.u32(CAPABILITIES | (takesPuts ? PUT_CAPABILITY : 0));
  } else {
    out.raw(V2_ESTIMATES).u16(segmentBytes / SEGMENT_UNIT_BYTES);
    out.u16(V2_CAPABILITIES | (takesPuts ? V2_PUT_CAPABILITY : 0));
  }
}

/**
 * Writes v1, or v2 if there is a segment size to state; every release reads both. With no release
 * given, native assumes the oldest.
 */
export function writeAddress(
  out: Writer,
  { uuid, clientId, entries }: PackedAddress,
  form: AddressForm,
): void {
  const version = entries.some(({ segmentBytes }) => segmentBytes !== undefined) ? 2 : 1;
  const flags = (uuid === undefined ? 0 : HAS_UUID) | (clientId === undefined ? 0 : HAS_CLIENT_ID);
  if (version === 1) out.u8(flags << 4);
  else out.u8(1).u8(flags);
  if (uuid !== undefined) out.u64(uuid);
  if (clientId !== undefined) out.u64(clientId);
  if (entries.length === 0) out.u8(NO_DEVICES);
  entries.forEach((entry, index) => {
    const { checksum, device, iface, endpoints, takesPuts } = entry;
    out
      .u8(takesPuts && version === 1 ? REGISTERS_MEMORY : 0)
      .u8((index === entries.length - 1 ? LAST : 0) | device.length)
      .raw(device);
    writeAttributes(out.u16(checksum), version, entry);
    if (form.resourceIndex) out.u8(TWO_WAY_RESOURCE_INDEX);
    out.u8(LAST | (endpoints.length > 0 ? HAS_ENDPOINTS : 0) | iface.length).raw(iface);
    endpoints.forEach(({ lane, address }, position) => {
      out
        .u8(address.length)
        .raw(address)
        .u8((position === endpoints.length - 1 ? LAST : 0) | lane);
    });
  });
}

/** An entry for one of our own transports. Native skips a name that it does not know. */
export function extraEntry(name: string, iface: Uint8Array): AddressEntry {
  return { checksum: nameChecksum(name), device: EMPTY, iface, endpoints: [] };
}

export function findEntry(address: PackedAddress, name: string): AddressEntry | undefined {
  const checksum = nameChecksum(name);
  return address.entries.find((entry) => entry.checksum === checksum);
}

export function readWorkerAddress(bytes: Uint8Array): ParsedAddress {
  return readAddress(new Reader(bytes), WORKER_FORM);
}
