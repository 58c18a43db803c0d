import { malformed } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { U64 } from "../../base/u64.js";
import type { BodySink } from "../../transports/frame-parser.js";
import type { Lane } from "../../transports/lane.js";
import type { Peer } from "../peer/peer.js";
import type { Protocol } from "../peer/protocol.js";
import type { Request } from "../peer/requests.js";
import { FrameId } from "../wire/frame-ids.js";
import type { Assembly } from "./assembly.js";
import type { Payload } from "./payload.js";

// Data that the receiver asked for, by a rendezvous or a get, travels in pieces that name its request.

const PIECE_HEADER_BYTES = 16;

/** A request that is answered with data. */
export interface Download extends Request<Peer> {
  readonly assembly: Assembly;
  onPiece(): void;
}

/** Writes the next piece: a frame of kind `frameId`, or to a ucxjs peer a longer body. */
export function writePiece(
  peer: Peer,
  lane: Lane,
  frameId: number,
  requestId: U64,
  payload: Payload,
): void {
  const { offset, remaining } = payload;
  const frameRoom = peer.maxFrameBytes - PIECE_HEADER_BYTES;
  const asBody = peer.isUcxjs && remaining > frameRoom;
  const length = Math.min(remaining, asBody ? lane.pipe.pieceBytes : frameRoom);
  if (asBody) lane.begin(FrameId.Body, 24, length).u64(requestId).u64(offset).u64(length);
  else
    lane
      .begin(frameId, PIECE_HEADER_BYTES + length)
      .u64(requestId)
      .u64(offset);
  payload.writeTo(lane, length);
}

function findDownload(source: Peer, frame: Reader): Download | undefined {
  const request = source.host.requests.get(frame.u64(), source);
  return request && "assembly" in request ? (request as Download) : undefined;
}

function onPieceFrame(source: Peer, frame: Reader): void {
  const download = findDownload(source, frame);
  const offset = frame.size();
  if (!download) return;
  download.peer.ledger.noteProgress();
  download.assembly.add(offset, frame.bytes, frame.position, frame.end);
  download.onPiece();
}

/** Takes the next `length` bytes of a download, or drops them if there is none. */
export function sinkFor(download: Download | undefined, offset: number, length: number): BodySink {
  download?.assembly.checkRange(offset, length);
  if (download && offset !== download.assembly.received) throw malformed("a body is out of order");
  // A body that has been overtaken, as from another lane, has no place any more.
  const current = (): Download | undefined =>
    download?.assembly.received === offset ? download : undefined;
  return {
    space: (wanted) => current()?.assembly.space(wanted),
    filled(count) {
      const target = current();
      if (!target) return;
      target.peer.ledger.noteProgress();
      offset += count;
      target.assembly.filled(count);
      target.onPiece();
    },
  };
}

export const downloadFrames: Protocol["frames"] = {
  [FrameId.RendezvousData]: onPieceFrame,
  [FrameId.GetReply]: onPieceFrame,
  [FrameId.Body](source, frame, lane) {
    const download = findDownload(source, frame);
    const offset = frame.size();
    const length = frame.size();
    lane.expectBody(length, sinkFor(download, offset, length));
  },
};
