// Endless traffic of one protocol, for a failure to interrupt.
import { AM_IDS } from "../peer/commands.js";
import type { End } from "../peer/link.js";
import { newSeed, shareRegion } from "../peer/scenarios.js";

/** Starts one more operation, and gives the commands that make it up. */
type Step = () => Promise<unknown>[];
export type Traffic = (from: End, to: End) => Step | Promise<Step>;

const LARGE = 3_000_000;

function tags(size: number, sync = false): Traffic {
  return (from, to) => () => {
    const seed = newSeed();
    const message = { tag: BigInt(seed), size, seed };
    return [
      to.peer.call("tagRecv", { ...message, ep: to.ep }),
      from.peer.call("tagSend", { ...message, ep: from.ep, sync }),
    ];
  };
}

/**
 * Waiting for an active message is not tied to a peer, so such a wait outlives the failure, and
 * takes the first message of the next connection. One seed for all keeps that harmless.
 */
function activeMessages(id: number, size: number, protocol: "eager" | "rendezvous"): Traffic {
  const message = { id, size, seed: 1, headerSize: 16 };
  return (from, to) => () => [
    to.peer.call("amRecv", message),
    from.peer.call("amSend", { ...message, ep: from.ep, protocol }),
  ];
}

const stream: Traffic = (from, to) => {
  const [size, seed] = [500_000, newSeed()];
  let start = -size;
  return () => {
    const span = { size, seed, start: (start += size) };
    return [
      to.peer.call("streamRecv", { ...span, ep: to.ep }),
      from.peer.call("streamSend", { ...span, ep: from.ep }),
    ];
  };
};

const puts: Traffic = async (from, to) => {
  const { remote, seed } = await shareRegion(from, to, LARGE);
  return () => [
    from.peer.call("put", { remote, seed, offset: 0, size: LARGE }),
    from.peer.call("flush", { ep: from.ep }),
  ];
};

const gets: Traffic = async (from, to) => {
  const { remote, seed } = await shareRegion(from, to, LARGE);
  return () => [from.peer.call("get", { remote, seed, offset: 0, size: LARGE })];
};

const atomics: Traffic = async (from, to) => {
  const { remote } = await shareRegion(from, to, 8);
  return () => [
    from.peer.call("atomic", { remote, offset: 0, bits: 64, op: "add", value: 1n, fetch: true }),
  ];
};

export const TRAFFIC: Record<string, Traffic> = {
  "tag, one frame": tags(100),
  "tag, fragments": tags(200_000),
  "tag, rendezvous": tags(LARGE),
  "tag, synchronous": tags(100_000, true),
  "am, eager": activeMessages(AM_IDS[2]!, LARGE, "eager"),
  "am, rendezvous": activeMessages(AM_IDS[3]!, LARGE, "rendezvous"),
  stream,
  put: puts,
  get: gets,
  atomics,
};
