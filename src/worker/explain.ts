import { Channel } from "../protocols/peer/channels.js";
import type { Peer } from "../protocols/peer/peer.js";

const EAGER_HEADER_BYTES = 8;

/** The lane that was chosen and why, and the protocol for each size of message. */
export function explain(peer: Peer, lends: boolean): string {
  const { laneChoice } = peer;
  const kind = peer.isUcxjs ? "ucxjs" : "UCX's own protocol";
  const lane = laneChoice
    ? `lane: ${laneChoice.pipe.transport} on ${laneChoice.pipe.device}, for every role`
    : `lane: none, wireup ${peer.ended ? "ended while" : "is"} ${peer.link.attempt.stage}`;
  const indent = (line: string): string => `  ${line}`;
  return [
    `${peer.name} (${kind}, error mode "${peer.profile.errorMode}")`,
    lane,
    ...(laneChoice?.reasons ?? []).map(indent),
    "tag and active messages:",
    ...sizeRanges(peer).map(indent),
    "streams: eager at every size",
    `put, get and atomics: ${lends ? "direct on a SharedArrayBuffer region, otherwise emulated" : "emulated by the peer's worker"}`,
  ].join("\n");
}

function sizeRanges(peer: Peer): string[] {
  const { rendezvousThreshold } = peer.host.settings;
  const rendezvousFrom = Math.min(
    rendezvousThreshold,
    peer.outbox.credits[Channel.Tag].limitBytes + 1,
  );
  const fragmentsFrom = Math.min(peer.maxFrameBytes - EAGER_HEADER_BYTES + 1, rendezvousFrom);
  const ranges = [
    { from: 0, below: fragmentsFrom, protocol: "eager, in one frame" },
    { from: fragmentsFrom, below: rendezvousFrom, protocol: "eager, in fragments" },
    {
      from: rendezvousFrom,
      below: Infinity,
      protocol: "rendezvous: the data moves once a receive has matched",
    },
  ];
  return ranges
    .filter(({ from, below }) => from < below)
    .map(
      ({ from, below, protocol }) =>
        `${from}${below === Infinity ? " bytes and more" : ` to ${below - 1} bytes`}: ${protocol}`,
    );
}
