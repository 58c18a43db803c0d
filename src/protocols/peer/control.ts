import { malformed } from "../../base/errors.js";
import type { Reader } from "../../base/reader.js";
import type { Credit } from "../flow/credit.js";
import { Flow, MAX_AM_HEADER_BYTES, METERED_CHANNELS, type MeteredChannel } from "../flow/flows.js";
import type { Window } from "../flow/window.js";
import { FrameId, Serving } from "../wire/frame-ids.js";
import type { Peer } from "./peer.js";
import type { Protocol } from "./protocol.js";

/** More than any buffer holds, and little enough for sums to stay exact. */
const MAX_WANTED_BYTES = 2 ** 40;

export function readChannel(frame: Reader): MeteredChannel {
  const channel = METERED_CHANNELS[frame.u8()];
  if (channel === undefined) throw malformed("credit for an unknown channel");
  return channel;
}

function readFlow(frame: Reader): [flow: Flow, id: number] {
  const flow = frame.u8();
  if (flow > Flow.Items) throw malformed("credit for an unknown flow");
  return [flow as Flow, frame.size()];
}

/** Each gives our end of the flow that the frame names, unless that is over. */
function creditOf(peer: Peer, frame: Reader): Credit | undefined {
  const [flow, id] = readFlow(frame);
  if (flow <= Flow.Stream) return peer.outbox.credits[flow as MeteredChannel];
  return peer.askProtocols((protocol) => protocol.creditOf?.(peer, flow, id));
}

function windowOf(peer: Peer, frame: Reader): Window | undefined {
  const [flow, id] = readFlow(frame);
  if (flow <= Flow.Stream) return peer.inflow.backlogs[flow as MeteredChannel];
  return peer.askProtocols((protocol) => protocol.windowOf?.(peer, flow, id));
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
      source.receipts.noteHeard(lane);
      if (handled > lane.framesSent) throw malformed("a receipt for frames that were not sent");
      // An endpoint that is joined to itself has both ends of its lane, and sends on one.
      if (lane !== source.lane) return;
      // The peer is reading, which is progress if it has something of ours to read.
      if (!source.ledger.isConfirmed) source.ledger.noteProgress();
      source.ledger.confirm(handled);
    },

    [FrameId.Credit](source, frame) {
      creditOf(source, frame)?.grant(frame.size(), frame.size());
    },

    [FrameId.Starved](source, frame) {
      const window = windowOf(source, frame);
      // The window reserves what is wanted, so no claim may go beyond the longest message.
      const { maxMessageBytes } = source.host.settings.limits;
      window?.onStarved(
        Math.min(frame.size(), maxMessageBytes + MAX_AM_HEADER_BYTES, MAX_WANTED_BYTES),
      );
    },

    [FrameId.Recall](source, frame) {
      creditOf(source, frame)?.giveBack();
    },

    [FrameId.CreditReturn](source, frame) {
      windowOf(source, frame)?.onReturned(frame.size(), frame.size());
    },

    // This may come before the program has loaded `ucxjs/rpc`, which then takes the frame over.
    [FrameId.Serving](source, frame) {
      source.learn({ serves: frame.u8() === Serving.Yes });
    },
  },
};
