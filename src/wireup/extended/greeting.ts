import { codeOf, malformed, UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { decodeText } from "../../base/text.js";
import type { U64 } from "../../base/u64.js";
import type { Writer } from "../../base/writer.js";
import { FrameId, frameName } from "../../protocols/frame-ids.js";
import type { ReceiveLimits } from "../../protocols/peer/flow.js";
import type { ErrorMode } from "../../protocols/settings.js";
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

export interface Hello {
  readonly errorMode: ErrorMode;
  /** By address: the worker that is meant, and the serial number that pairs the endpoint. */
  readonly targetUuid: bigint;
  readonly serial: number;
  /** Other than 0 when following a redirect. */
  readonly ticket: U64;
  readonly limits: ReceiveLimits;
  /** The sender's uuid, client id and in-process transports. */
  readonly address: PackedAddress;
}

export type Answer =
  | { readonly type: "welcome"; readonly limits: ReceiveLimits }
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

function readVersion(frame: Reader): void {
  if (frame.u8() < 1) throw malformed("protocol version 0");
}

export function encodeHello(hello: Hello): Uint8Array {
  return encodeFrame(FrameId.Hello, (out) => {
    out.u8(PROTOCOL_VERSION).u8(errorModeCode(hello.errorMode)).u16(hello.serial);
    writeLimits(out.u64(hello.targetUuid).u64(hello.ticket), hello.limits);
    writeAddress(out, hello.address, WORKER_FORM);
  });
}

export function readHello(id: number, frame: Reader): Hello {
  if (id !== FrameId.Hello) throw malformed(`a ${frameName(id)} frame in place of a greeting`);
  readVersion(frame);
  return {
    errorMode: readErrorMode(frame.u8()),
    serial: frame.u16(),
    targetUuid: frame.bigint(),
    ticket: frame.u64(),
    limits: readLimits(frame),
    address: readAddress(frame, WORKER_FORM),
  };
}

export function encodeAnswer(answer: Answer): Uint8Array {
  const id = { welcome: FrameId.Welcome, redirect: FrameId.Redirect, crossed: FrameId.Crossed }[
    answer.type
  ];
  return encodeFrame(id, (out) => {
    out.u8(PROTOCOL_VERSION);
    if (answer.type === "welcome") writeLimits(out, answer.limits);
    if (answer.type === "redirect")
      writeAddress(out.u64(answer.ticket), answer.address, WORKER_FORM);
  });
}

/** Throws the peer's reason if it has refused. */
export function readAnswer(id: number, frame: Reader): Answer {
  if (id === FrameId.Refusal) throw readFailure(frame, "the peer refused the connection");
  readVersion(frame);
  if (id === FrameId.Welcome) return { type: "welcome", limits: readLimits(frame) };
  if (id === FrameId.Redirect)
    return { type: "redirect", ticket: frame.u64(), address: readAddress(frame, WORKER_FORM) };
  if (id === FrameId.Crossed) return { type: "crossed" };
  throw malformed(`a ${frameName(id)} frame in answer to a greeting`);
}

/** A refusal or a fault: a status, and words for the other side's error message. */
export function encodeFailure(
  id: typeof FrameId.Refusal | typeof FrameId.Fault,
  status: number,
  text: string,
): Uint8Array {
  const bytes = new TextEncoder().encode(text).subarray(0, MAX_TEXT_BYTES);
  return encodeFrame(id, (out) => out.u8(status).u16(bytes.length).raw(bytes));
}

export function readFailure(frame: Reader, context: string): UcxError {
  const code = codeOf(frame.i8());
  const text = decodeText(frame.take(Math.min(frame.u16(), MAX_TEXT_BYTES)));
  return new UcxError(code, `${context}: ${text}`);
}
