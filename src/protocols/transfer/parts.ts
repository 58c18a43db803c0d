import { malformed } from "../../base/errors.js";
import { addU64 } from "../../base/u64.js";
import type { Lane } from "../../transports/lane.js";
import type { Peer } from "../peer/peer.js";
import { FrameId } from "../wire/frame-ids.js";
import type { Target } from "./answers.js";
import type { Payload } from "./payload.js";

const DATA_HEADER_BYTES = 16;
/** 32 GiB in UCX's parts of 512 KiB. */
const MAX_WAITING_PARTS = 65_536;

interface Part extends Target {
  readonly start: number;
  readonly end: number;
}

/**
 * A message that a native receiver asks for in parts, because it stages them on their way to a GPU.
 * Each is a rendezvous of its own. They are written in the order of the payload.
 */
export class Parts {
  private readonly byStart = new Map<number, Part>();
  private current: Part | undefined = undefined;

  constructor(
    private readonly peer: Peer,
    private readonly payload: Payload,
  ) {}

  /** Whether the payload's next byte has been asked for. */
  get canWrite(): boolean {
    return this.current !== undefined || this.byStart.has(this.payload.offset);
  }

  add(target: Target, start: number, size: number): void {
    const { byStart, current, payload } = this;
    const end = start + size;
    const isTaken = start < (current?.end ?? payload.offset) || byStart.has(start);
    if (size === 0 || end > payload.length || isTaken || byStart.size === MAX_WAITING_PARTS)
      throw malformed("a request for a part that is not on offer");
    byStart.set(start, { ...target, start, end });
  }

  writePiece(lane: Lane): void {
    const { byStart, peer, payload } = this;
    const part = (this.current ??= byStart.get(payload.offset));
    if (!part) return;
    const { requestId, address, start, end } = part;
    const offset = payload.offset - start;
    const room = address === 0 ? peer.maxFrameBytes - DATA_HEADER_BYTES : lane.pipe.pieceBytes;
    const length = Math.min(end - payload.offset, room);
    if (address !== 0) peer.ledger.beginPut(lane, addU64(address, offset), length);
    else
      lane
        .begin(FrameId.RendezvousData, DATA_HEADER_BYTES + length)
        .u64(requestId)
        .u64(offset);
    payload.writeTo(lane, length);
    if (payload.offset < end) return;
    if (address !== 0)
      lane
        .begin(FrameId.RendezvousWritten, 17)
        .u64(requestId)
        .u8(0)
        .u64(end - start);
    byStart.delete(start);
    this.current = undefined;
  }
}
