import { malformed } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import { FrameId } from "../wire/frame-ids.js";
import { METERED_CHANNELS, type MeteredChannel } from "./channels.js";
import type { Protocol } from "./peer.js";

export function readChannel(frame: Reader): MeteredChannel {
  const channel = METERED_CHANNELS[frame.u8()];
  if (channel === undefined) throw malformed("credit for an unknown channel");
  return channel;
}

/** The frames that are about the peer's own parts: its ledger, its credit and its profile. */
export const control: Protocol = {
  frames: {
    [FrameId.PutAck](source, frame) {
      source.ledger.onAck(frame.u32());
    },

    [FrameId.Keepalive]() {
      // It says only that the peer lives, which any input shows.
    },

    [FrameId.Receipt](source, frame, lane) {
      const handled = frame.size();
      if (handled > lane.framesSent) throw malformed("a receipt for frames that were not sent");
      // An endpoint that is joined to itself has both ends of its lane, and sends on one.
      if (lane !== source.lane) return;
      // The peer is reading, which is progress if it has something of ours to read.
      if (!source.ledger.isConfirmed) source.ledger.noteProgress();
      source.ledger.confirm(handled);
    },

    [FrameId.Credit](source, frame) {
      source.outbox.credits[readChannel(frame)].grant(frame.size(), frame.size());
      source.advance();
    },

    [FrameId.Starved](source, frame) {
      source.inflow.onStarved(readChannel(frame), frame.size());
    },

    [FrameId.Recall](source, frame) {
      const credit = source.outbox.credits[readChannel(frame)];
      const lane = source.answerLane();
      if (lane) credit.giveBack(lane);
    },

    [FrameId.CreditReturn](source, frame) {
      source.inflow.backlogs[readChannel(frame)].onCreditReturned(frame.size(), frame.size());
    },

    // This may come before the program has loaded `ucxjs/rpc`, which then takes the frame over.
    [FrameId.Serving](source, frame) {
      source.learn({ serves: frame.u8() !== 0 });
    },
  },
};
