import type { Reader } from "../base/reader.js";
import type { Lane } from "../transports/lane.js";
import { amFrames } from "./am/am-frames.js";
import { FIRST_EXTENSION_ID } from "./frame-ids.js";
import { flowFrames } from "./peer/flow.js";
import { flushFrames } from "./peer/flush.js";
import type { Peer } from "./peer/peer.js";
import { atomicFrames } from "./rma/atomics.js";
import { getFrames } from "./rma/get.js";
import { putFrames } from "./rma/put.js";
import { streamFrames } from "./stream/stream-frames.js";
import { tagFrames } from "./tag/tag-frames.js";
import { downloadFrames } from "./transfer/pieces.js";
import { rendezvousFrames } from "./transfer/rendezvous-frames.js";

/** `source` owns the lane that the frame came on. A thrown error ends that peer. */
export type FrameHandler = (source: Peer, frame: Reader, lane: Lane) => void;
export type FrameHandlers = Readonly<Record<number, FrameHandler>>;

const byId: FrameHandlers = {
  ...tagFrames,
  ...amFrames,
  ...streamFrames,
  ...rendezvousFrames,
  ...downloadFrames,
  ...putFrames,
  ...getFrames,
  ...atomicFrames,
  ...flushFrames,
  ...flowFrames,
};
const handlers = Array.from({ length: 256 }, (_, id) => byId[id]);

/** Frames that no protocol claims are about the connection itself. */
export function dispatch(source: Peer, id: number, frame: Reader, lane: Lane): void {
  const handler = id < FIRST_EXTENSION_ID || source.extended ? handlers[id] : undefined;
  if (handler) handler(source, frame, lane);
  else source.link.onFrame(id, frame, lane);
}
