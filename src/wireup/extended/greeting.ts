import { codeOf, malformed, UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { decodeText } from "../../base/text.js";
import type { U64 } from "../../base/u64.js";
import { encode, type Writer } from "../../base/writer.js";
import { FrameId, frameName } from "../../protocols/wire/frame-ids.js";
import type { ReceiveLimits } from "../../protocols/peer/channels.js";
import {
  MIN_FRAME_BYTES,
  type ErrorMode,
  type ProtocolSettings,
} from "../../protocols/peer/settings.js";
import { PROTOCOL_VERSION } from "../address/own-entries.js";
import {
  readAddress,
  WORKER_FORM,
  writeAddress,
  type PackedAddress,
} from "../address/packed-address.js";
import { encodeFrame } from "../handshake.js";
import { errorModeCode, readErrorMode } from "../native/wireup-message.js";

// How two ucxjs workers open a lane. Each message starts with its sender's version, and a later
// version may only add fields at the end, which an earlier one ignores.

/** What each side says of itself. */
export interface Terms {
  readonly limits: ReceiveLimits;
  /** The longest frame that it takes. */
  readonly maxFrameBytes: number;
  /** The worker's name, if it has one. In terms that were read, it is escaped. */
  readonly name: string | undefined;
}

export function termsOf({ limits, maxReceiveFrameBytes, name }: ProtocolSettings): Terms {
  return { limits, maxFrameBytes: maxReceiveFrameBytes, name };
}

export interface Hello {
  readonly errorMode: ErrorMode;
  /** By address: the worker that is meant, and the serial number that pairs the endpoint. */
  readonly targetUuid: bigint;
  readonly serial: number;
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

const LIMIT_FIELDS = [
  "maxMessageBytes",
  "maxUnexpectedMessages",
  "maxUnexpectedBytes",
  "maxAmBacklogBytes",
  "maxStreamBacklogBytes",
] as const;
const MAX_TEXT_BYTES = 512;

function writeLimits(out: Writer, limits: ReceiveLimits): void {
  for (const field of LIMIT_FIELDS) out.u64(Math.min(limits[field], Number.MAX_SAFE_INTEGER));
}

function readLimits(frame: Reader): ReceiveLimits {
  const values = LIMIT_FIELDS.map((field) => [field, frame.size()] as const);
  if (values.some(([, value]) => value === 0)) throw malformed("a limit of 0");
  return Object.fromEntries(values) as ReceiveLimits;
}

function writeTerms(out: Writer, { maxFrameBytes, name }: Terms): void {
  const text = new TextEncoder().encode(name);
  out.u32(maxFrameBytes).u8(text.length).raw(text);
}

function readTerms(frame: Reader, limits: ReceiveLimits): Terms {
  const maxFrameBytes = frame.u32();
  if (maxFrameBytes < MIN_FRAME_BYTES) throw malformed(`a frame limit of ${maxFrameBytes}`);
  return { limits, maxFrameBytes, name: decodeText(frame.take(frame.u8())) || undefined };
}

function readVersion(frame: Reader): void {
  if (frame.u8() < 1) throw malformed("protocol version 0");
}

export function encodeHello(hello: Hello): Uint8Array {
  return encodeFrame(FrameId.Hello, (out) => {
    out.u8(PROTOCOL_VERSION).u8(errorModeCode(hello.errorMode)).u16(hello.serial);
    writeLimits(out.u64(hello.targetUuid).u64(hello.ticket), hello.terms.limits);
    writeAddress(out, hello.address, WORKER_FORM);
    writeTerms(out, hello.terms);
  });
}

export function readHello(id: number, frame: Reader): Hello {
  if (id !== FrameId.Hello) throw malformed(`a ${frameName(id)} frame in place of a greeting`);
  readVersion(frame);
  const [errorMode, serial] = [readErrorMode(frame.u8()), frame.u16()];
  const [targetUuid, ticket] = [frame.bigint(), frame.u64()];
  const [limits, address] = [readLimits(frame), readAddress(frame, WORKER_FORM)];
  return { errorMode, serial, targetUuid, ticket, address, terms: readTerms(frame, limits) };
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
  readVersion(frame);
  if (id === FrameId.Welcome)
    return { type: "welcome", terms: readTerms(frame, readLimits(frame)) };
  if (id === FrameId.Redirect)
    return { type: "redirect", ticket: frame.u64(), address: readAddress(frame, WORKER_FORM) };
  if (id === FrameId.Crossed) return { type: "crossed" };
  throw malformed(`a ${frameName(id)} frame in answer to a greeting`);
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

export function readFailure(frame: Reader, context: string): UcxError {
  const code = codeOf(frame.i8());
  const text = decodeText(frame.take(Math.min(frame.u16(), MAX_TEXT_BYTES)));
  return new UcxError(code, `${context}: ${text}`);
}
