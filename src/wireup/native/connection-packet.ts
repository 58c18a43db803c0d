import { malformed } from "../../base/errors.js";
import { familyOf, formatIp, ipBytes, type SocketAddress } from "../../base/ip.js";
import type { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import { encode, type Writer } from "../../base/writer.js";
import { FrameId } from "../../protocols/wire/frame-ids.js";
import { readFamily, readPort, writeFamily, writePort } from "../address/tcp-entry.js";
import { encodeFrame } from "../handshake.js";

/** The first bytes from whoever dials a data port. */
export const MAGIC = 0xcafebabe12345678n;

export const ConnectionEvent = { Request: 1, Ack: 2, AckWithRequest: 3, Fin: 4 } as const;

export interface ConnectionRequest {
  /** The lane is for one endpoint of a listener connection, and not for the worker at large. */
  readonly toEndpoint: boolean;
  /** That endpoint's lane key, or else the sender's serial number for the lane. */
  readonly key: U64;
  /** The sender's own data port. */
  readonly sender: SocketAddress;
}

export function encodeMagic(): Uint8Array {
  return encode((out) => out.u64(MAGIC));
}

/** The opening of a lane: the magic number and the request. */
export function encodeConnectionRequest({
  toEndpoint,
  key,
  sender,
}: ConnectionRequest): Uint8Array {
  const frame = encodeFrame(FrameId.Connection, (out) => {
    writeSockaddr(
      out
        .u32(ConnectionEvent.Request)
        .u8(toEndpoint ? 1 : 0)
        .u64(key),
      sender,
    );
  });
  return encode((out) => out.u64(MAGIC).raw(frame));
}

export function encodeConnectionAck(): Uint8Array {
  return encodeFrame(FrameId.Connection, (out) => out.u32(ConnectionEvent.Ack));
}

export function readConnectionRequest(frame: Reader): ConnectionRequest {
  if (frame.u32() !== ConnectionEvent.Request)
    throw malformed("a lane does not start with a request");
  return { toEndpoint: (frame.u8() & 1) !== 0, key: frame.u64(), sender: readSockaddr(frame) };
}

/** Linux's `sockaddr_in` or `sockaddr_in6`. */
function writeSockaddr(out: Writer, { host, port }: SocketAddress): void {
  writePort(out.u16(writeFamily(host)), port);
  if (familyOf(host) === 4) out.raw(ipBytes(host)).u64(0);
  else out.u32(0).raw(ipBytes(host)).u32(0);
}

function readSockaddr(input: Reader): SocketAddress {
  const family = readFamily(input.u16());
  const port = readPort(input);
  if (family === 6) input.skip(4);
  return { host: formatIp(input.take(family === 4 ? 4 : 16)), port };
}
