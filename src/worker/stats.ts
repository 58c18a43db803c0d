import type { Context } from "../protocols/context.js";
import { Channel } from "../protocols/peer/flow.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import { addTraffic, type Traffic } from "../protocols/trace.js";

/** A snapshot of a worker. */
export interface WorkerStats extends Readonly<Traffic> {
  /** Peers that are connected or connecting. */
  readonly endpoints: number;
  /** Clients that wait at this worker's listeners. */
  readonly pendingRequests: number;
  /** Regions that are mapped. */
  readonly mappedRegions: number;
  /** Tag messages that no receive has matched. */
  readonly unexpectedMessages: number;
  /** The bytes that have arrived of those. */
  readonly unexpectedBytes: number;
  /** Unread stream bytes. */
  readonly streamBacklogBytes: number;
  /** Bytes of active messages that wait for a handler. */
  readonly amBacklogBytes: number;
  /** Bytes that are sent but not yet taken by a transport. */
  readonly sendQueueBytes: number;
  /** Every unfinished operation, with what it waits for. */
  readonly pending: readonly PendingOperation[];
}

export function collectStats(context: Context, pendingRequests: number): WorkerStats {
  const peers = [...context.peers.values()];
  const lanes = peers.flatMap((peer) => [...peer.lanes]);
  const { anyPeer } = context.tags;
  const traffic = { ...context.pastTraffic };
  for (const lane of lanes) addTraffic(traffic, lane);
  return {
    ...traffic,
    endpoints: peers.filter((peer) => !peer.anonymous).length,
    pendingRequests,
    mappedRegions: context.regions.size,
    unexpectedMessages: anyPeer.unexpected.size,
    unexpectedBytes: context.backlogBytes[Channel.Tag],
    streamBacklogBytes: context.backlogBytes[Channel.Stream],
    amBacklogBytes: context.backlogBytes[Channel.Am],
    sendQueueBytes: lanes.reduce((total, lane) => total + lane.backlog, 0),
    pending: [...anyPeer.describe(), ...peers.flatMap((peer) => peer.describePending())],
  };
}
