import { codeOf, malformed, UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { decodeText } from "../../base/text.js";
import type { U64 } from "../../base/u64.js";
import { encode, type Writer } from "../../base/writer.js";
import { FrameId, frameName } from "../../protocols/wire/frame-ids.js";
import { limitsFrom, TOLD_LIMITS, type ReceiveLimits } from "../../protocols/flow/flows.js";
import type { PeerTable } from "../../protocols/peer/peer-table.js";
import { MIN_FRAME_BYTES, type ErrorMode } from "../../protocols/peer/settings.js";
import { PROTOCOL_VERSION } from "../address/own-entries.js";
import {
  readAddress,
  WORKER_FORM,
  writeAddress,
  type PackedAddress,
} from "../address/packed-address.js";
import { encodeFrame } from "../handshake.js";
import { errorModeCode, readErrorMode } from "../native/wireup-message.js";

// How two ucxjs workers open a lane. So that any version can refuse any other by name, three things
// never change: a Hello's id, a Refusal's id and fields, and that every other message here starts
// with its sender's version, which is checked before anything else is read.

/** What each side says of itself. */
export interface Terms {
  readonly limits: ReceiveLimits;
  /** The longest frame that it takes. */
  readonly maxFrameBytes: number;
  /** The worker's name, if it has one. In terms that were read, it is escaped. */
  readonly name: string | undefined;
  readonly uuid: bigint;
}

export function termsOf({ settings, uuid }: PeerTable): Terms {
  const { limits, maxReceiveFrameBytes, name } = settings;
  return { limits, maxFrameBytes: maxReceiveFrameBytes, name, uuid };
}

export interface Hello {
  readonly errorMode: ErrorMode;
  /** By address: the worker that is meant, and the serial number that pairs the endpoint. */
  readonly targetUuid: bigint;
  readonly serial: number;
  /** By address: the secret in it. Otherwise empty. */
  readonly secret: Uint8Array;
  /** Other than 0 when following a redirect. */
  readonly ticket: U64;
  readonly terms: Terms;
  /** The sender's uuid, client id and in-process transports. */
  readonly address: PackedAddress;
}

export type Answer =
  | { readonly type: "welcome"; readonly terms: Terms }
  /** Accepted, but on a faster lane: dial this address, and show the ticket. */
  | { readonly type: "redirect"; readonly ticket: U64; readonly address: PackedAddress }
  /** The other side is dialling too, and its lane will serve both. */
  | { readonly type: "crossed" };

const MAX_TEXT_BYTES = 512;

function writeLimits(out: Writer, limits: ReceiveLimits): void {
  for (const name of TOLD_LIMITS) out.u64(Math.min(limits[name], Number.MAX_SAFE_INTEGER));
}

function readLimits(frame: Reader): ReceiveLimits {
  const limits = limitsFrom(() => frame.size());
  if (Object.values(limits).includes(0)) throw malformed("a limit of 0");
  return limits;
}

function writeTerms(out: Writer, { maxFrameBytes, name, uuid }: Terms): void {
  const text = new TextEncoder().encode(name);
  out.u32(maxFrameBytes).u8(text.length).raw(text).u64(uuid);
}

function readTerms(frame: Reader, limits: ReceiveLimits): Terms {
  const maxFrameBytes = frame.u32();
  if (maxFrameBytes < MIN_FRAME_BYTES) throw malformed(`a frame limit of ${maxFrameBytes}`);
  const name = decodeText(frame.take(frame.u8())) || undefined;
  return { limits, maxFrameBytes, name, uuid: frame.bigint() };
}

/** Both sides show these words, so they say who is who. */
function mismatch(dialler: number, answerer: number): UcxError {
  const versions = `the dialling worker speaks version ${dialler} of the ucxjs protocol, and the answering one version ${answerer}`;
  const remedy =
    "use the same ucxjs for both, or join them over tcp with extensions: false on both";
  return new UcxError("UCS_ERR_UNSUPPORTED", `${versions}; ${remedy}`);
}

export function encodeHello(hello: Hello): Uint8Array {
  return encodeFrame(FrameId.Hello, (out) => {
    out.u8(PROTOCOL_VERSION).u8(errorModeCode(hello.errorMode)).u16(hello.serial);
    writeLimits(out.u64(hello.targetUuid).u64(hello.ticket), hello.terms.limits);
    writeAddress(out, hello.address, WORKER_FORM);
    // Version 1 checks no version. With this word it can read the Hello, and so hears our reason.
    writeTerms(out.u32(0), hello.terms);
    out.raw(hello.secret);
  });
}

/** Throws `UCS_ERR_UNSUPPORTED` for a greeting that deserves to be told why it is refused. */
export function readHello(id: number, frame: Reader): Hello {
  if (id !== FrameId.Hello) throw malformed(`a ${frameName(id)} frame in place of a greeting`);
  const version = frame.u8();
  if (version !== PROTOCOL_VERSION) throw mismatch(version, PROTOCOL_VERSION);
  const [errorMode, serial] = [readErrorMode(frame.u8()), frame.u16()];
  const [targetUuid, ticket] = [frame.bigint(), frame.u64()];
  const [limits, address] = [readLimits(frame), readAddress(frame, WORKER_FORM)];
  frame.skip(4);
  const [terms, secret] = [readTerms(frame, limits), frame.take(frame.remaining)];
  return { errorMode, serial, targetUuid, secret, ticket, address, terms };
}

export function encodeAnswer(answer: Answer): Uint8Array {
  const id = { welcome: FrameId.Welcome, redirect: FrameId.Redirect, crossed: FrameId.Crossed }[
    answer.type
  ];
  return encodeFrame(id, (out) => {
    out.u8(PROTOCOL_VERSION);
    if (answer.type === "welcome") {
      writeLimits(out, answer.terms.limits);
      writeTerms(out, answer.terms);
    } else if (answer.type === "redirect")
      writeAddress(out.u64(answer.ticket), answer.address, WORKER_FORM);
  });
}

/** Throws the peer's reason if it has refused. */
export function readAnswer(id: number, frame: Reader): Answer {
  if (id === FrameId.Refusal) throw readFailure(frame, "the peer refused the connection");
  if (id !== FrameId.Welcome && id !== FrameId.Redirect && id !== FrameId.Crossed)
    throw malformed(`a ${frameName(id)} frame in answer to a greeting`);
  const version = frame.u8();
  if (version !== PROTOCOL_VERSION) throw mismatch(PROTOCOL_VERSION, version);
  if (id === FrameId.Welcome)
    return { type: "welcome", terms: readTerms(frame, readLimits(frame)) };
  if (id === FrameId.Redirect)
    return { type: "redirect", ticket: frame.u64(), address: readAddress(frame, WORKER_FORM) };
  return { type: "crossed" };
}

/** A refusal or a fault: a status, and words for the other side's error message. */
export function failurePayload(status: number, text: string, maxFrameBytes = Infinity): Uint8Array {
  const bytes = new TextEncoder()
    .encode(text)
    .subarray(0, Math.min(MAX_TEXT_BYTES, maxFrameBytes - 3));
  return encode((out) => out.u8(status).u16(bytes.length).raw(bytes));
}

export function encodeRefusal(status: number, text: string): Uint8Array {
  return encodeFrame(FrameId.Refusal, (out) => out.raw(failurePayload(status, text)));
}

export function encodeFault({ status, message }: UcxError): Uint8Array {
  return encodeFrame(FrameId.Fault, (out) => out.raw(failurePayload(status, message)));
}

export function readFailure(frame: Reader, context: string): UcxError {
  const code = codeOf(frame.i8());
  const text = decodeText(frame.take(Math.min(frame.u16(), MAX_TEXT_BYTES)));
  if (code !== "UCS_ERR_BUSY") return new UcxError(code, `${context}: ${text}`);
  // The listener is full or closing. The cause tells that from a refusal of this client.
  return new UcxError("UCS_ERR_REJECTED", `${context}: ${text}`, {
    cause: new UcxError(code, text),
  });
}
