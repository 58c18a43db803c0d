import { UcxError } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import { encode } from "../../base/writer.js";
import { FrameId } from "../../protocols/wire/frame-ids.js";
import type { ErrorMode } from "../../protocols/peer/settings.js";
import type { Lane } from "../../transports/lane.js";
import {
  readAddress,
  WIREUP_FORM,
  writeAddress,
  type PackedAddress,
} from "../address/packed-address.js";

export const WireupType = {
  PreRequest: 0,
  Request: 1,
  Reply: 2,
  Ack: 3,
  EndpointCheck: 4,
  EndpointRemoved: 5,
  ReplyReconfigured: 6,
} as const;

/** The serial number of an endpoint that pairs with none. */
export const NO_SERIAL = 0xffff;

export interface WireupMessage {
  readonly type: number;
  readonly errorMode: ErrorMode;
  readonly serial: number;
  readonly sourceId: U64;
  /** 0 if the sender does not know it yet. */
  readonly destinationId: U64;
  readonly address: PackedAddress;
}

export function readErrorMode(code: number): ErrorMode {
  if (code > 1)
    throw new UcxError("UCS_ERR_UNSUPPORTED", "the peer asks for the failover error mode");
  return code === 1 ? "peer" : "none";
}

export function errorModeCode(mode: ErrorMode): number {
  return mode === "peer" ? 1 : 0;
}

export function readWireupMessage(frame: Reader): WireupMessage {
  const type = frame.u8();
  if (type > WireupType.ReplyReconfigured)
    throw new UcxError("UCS_ERR_UNSUPPORTED", `a wireup message of type ${type}`);
  return {
    type,
    errorMode: readErrorMode(frame.u8()),
    serial: frame.u16(),
    sourceId: frame.u64(),
    destinationId: frame.u64(),
    address: readAddress(frame, WIREUP_FORM),
  };
}

export function sendWireupMessage(lane: Lane, message: WireupMessage): void {
  const bytes = encode((out) => {
    out.u8(message.type).u8(errorModeCode(message.errorMode)).u16(message.serial);
    writeAddress(
      out.u64(message.sourceId).u64(message.destinationId),
      message.address,
      WIREUP_FORM,
    );
  });
  lane.begin(FrameId.Wireup, bytes.length).raw(bytes);
  lane.commit();
}

export function checkErrorMode(ours: ErrorMode, theirs: ErrorMode): void {
  if (ours === theirs) return;
  const message = `the peer's error mode is "${theirs}" and ours is "${ours}"; UCX needs them equal (errorMode)`;
  throw new UcxError("UCS_ERR_UNSUPPORTED", message);
}
