import { compareBytes, EMPTY } from "../../base/bytes.js";
import { malformed, UcxError } from "../../base/errors.js";
import { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import { encode } from "../../base/writer.js";
import type { ErrorMode } from "../../protocols/peer/settings.js";
import { PROTOCOL_VERSION } from "../address/own-entries.js";
import {
  LISTENER_FORM,
  OLD_LISTENER_FORM,
  readAddress,
  writeAddress,
  type AddressEntry,
  type AddressForm,
  type PackedAddress,
} from "../address/packed-address.js";
import { readPort, TCP, writePort } from "../address/tcp-entry.js";
import type { Handshake } from "../handshake.js";
import { errorModeCode, readErrorMode } from "./wireup-message.js";

// What passes over the socket to a listener's port.

const HEADER_BYTES = 16;
const MAX_DATA_BYTES = 2048;

/**
 * The header ends in seven bytes of padding, where ucxjs peers find each other. The answer differs
 * from the offer because native can echo the padding that it was sent.
 */
const MARKS = { offer: "ucxjs?", answer: "ucxjs!" } as const;
export type Mark = keyof typeof MARKS;

export interface ListenerMessage {
  readonly status: number;
  readonly mark?: Mark;
  readonly data: Uint8Array;
}

function markBytes(mark: Mark): Uint8Array {
  return new TextEncoder().encode(MARKS[mark]);
}

export function encodeListenerMessage({ status, mark, data }: ListenerMessage): Uint8Array {
  return encode((out) => {
    out.u64(data.length).u8(status);
    if (mark) out.raw(markBytes(mark)).u8(PROTOCOL_VERSION);
    out.position = HEADER_BYTES;
    out.raw(data);
  });
}

export async function readListenerMessage(
  handshake: Handshake,
  signal: AbortSignal,
): Promise<ListenerMessage> {
  // The length alone gives away most other protocols, without waiting for more.
  const length = (await handshake.peek(8, signal)).size();
  if (length > MAX_DATA_BYTES)
    throw malformed("the other side does not speak UCX's listener protocol");
  const header = await handshake.read(HEADER_BYTES, signal);
  header.skip(8);
  const status = header.i8();
  const padding = header.take(MARKS.offer.length);
  const mark = (["offer", "answer"] as const).find(
    (name) => compareBytes(padding, markBytes(name)) === 0,
  );
  return { status, mark, data: (await handshake.read(length, signal)).bytes };
}

/** The data of a request, and of the answer that accepts it. */
export interface Offer {
  readonly version: 1 | 2;
  readonly endpointId: U64;
  readonly errorMode: ErrorMode;
  readonly clientId: bigint | undefined;
  /** The sender's data port. Its host is that of the socket. */
  readonly port: number;
  readonly laneKey: U64;
  /** The client's number for the lane, which the answer repeats. */
  readonly laneIndex: number;
  /** The client's, if its address has one. The answer repeats this too. */
  readonly segmentBytes?: number;
}

const V1_ADDRESS_MODE = 2;
const V2_MARK = 1 << 5;
const V2_FAILOVER = 2;

/**
 * Until it hears from us, a native client takes us for its like: able to take puts, and with its own
 * segment size. It plans the sends that it queues meanwhile on that, and 1.13 aborts if it was wrong.
 */
export function offerEntry(offer: Offer, device: Uint8Array): AddressEntry {
  const { port, laneKey, laneIndex, segmentBytes } = offer;
  const iface = encode((out) => writePort(out, port));
  const address = encode((out) => writePort(out, port).u64(laneKey));
  const endpoints = [{ lane: laneIndex, address }];
  return { checksum: TCP, device, iface, endpoints, takesPuts: true, segmentBytes };
}

export function encodeOffer(offer: Offer): Uint8Array {
  const mode = errorModeCode(offer.errorMode);
  return encode((out) => {
    out.u64(offer.endpointId);
    if (offer.version === 1) out.u8(mode).u8(V1_ADDRESS_MODE).u8(0);
    else out.u8(V2_MARK | mode);
    writeAddress(
      out,
      { clientId: offer.clientId, entries: [offerEntry(offer, EMPTY)] },
      LISTENER_FORM,
    );
  });
}

export function decodeOffer(data: Uint8Array): Offer {
  const input = new Reader(data);
  const endpointId = input.u64();
  const header = input.u8();
  if (header >> 5 > 1 || endpointId === 0) throw malformed("a connection request of unknown form");
  const version = header & V2_MARK ? 2 : 1;
  const errorMode = readErrorMode(version === 1 ? header : header & V2_FAILOVER || header & 1);
  if (version === 1) input.skip(2);
  const { clientId, entries } = readEitherForm(data.subarray(input.position));
  const entry = entries.find(({ checksum }) => checksum === TCP);
  const endpoint = entry?.endpoints[0];
  if (!endpoint)
    throw new UcxError(
      "UCS_ERR_UNREACHABLE",
      "the peer offers no tcp lane; add tcp to its UCX_TLS",
    );
  const address = new Reader(endpoint.address);
  return {
    version,
    endpointId,
    errorMode,
    clientId,
    port: readPort(address),
    laneKey: address.u64(),
    laneIndex: endpoint.lane,
    segmentBytes: entry.segmentBytes,
  };
}

/** Whether `decodeOffer` has refused a true offer, and not just some bytes. */
export function isUnusable(error: unknown): error is UcxError {
  const { code } = error as UcxError;
  return code === "UCS_ERR_UNSUPPORTED" || code === "UCS_ERR_UNREACHABLE";
}

/** Nothing says whether the resource index is there, so the form that fits exactly is taken. */
function readEitherForm(bytes: Uint8Array): PackedAddress {
  const readExactly = (form: AddressForm): PackedAddress => {
    const input = new Reader(bytes);
    const address = readAddress(input, form);
    const plausible = address.entries.every(
      ({ checksum, iface }) => checksum !== TCP || iface.length === 2,
    );
    if (input.remaining > 0 || !plausible)
      throw malformed("an address in a connection request does not add up");
    return address;
  };
  for (const form of [LISTENER_FORM, OLD_LISTENER_FORM]) {
    try {
      return readExactly(form);
    } catch {
      continue;
    }
  }
  throw new UcxError(
    "UCS_ERR_UNSUPPORTED",
    "the peer's address cannot be read; turn its UCX_UNIFIED_MODE off, which ucxjs does not support",
  );
}
