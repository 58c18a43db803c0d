import { hex } from "../base/text.js";
import { toBigInt } from "../base/u64.js";
import { Channel } from "../protocols/peer/channels.js";
import type { MeteredChannel } from "../protocols/flow/flows.js";
import type { Backlog } from "../protocols/flow/backlog.js";
import type { Peer } from "../protocols/peer/peer.js";
import type { PendingOperation } from "../protocols/peer/pending.js";
import type { Traffic } from "../protocols/peer/trace.js";
import type { Protocols } from "../protocols/protocols.js";

/** A snapshot of one endpoint: its peer's share of the worker's. */
export interface EndpointStats extends Readonly<Traffic> {
  /** Tag messages that no receive has taken. */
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

/** A snapshot of a worker. */
export interface WorkerStats extends EndpointStats {
  /** Peers that are connected or connecting. */
  readonly endpoints: number;
  /** Clients that wait at this worker's listeners. */
  readonly pendingRequests: number;
  /** Regions that are mapped. */
  readonly mappedRegions: number;
  /** What counts against `limits.maxWorkerBytes`: all backlogs and copies, with their bookkeeping. */
  readonly retainedBytes: number;
  /** The different tags and senders of the oldest messages that no receive has taken: up to 16. */
  readonly unexpectedTags: readonly {
    readonly tag: bigint;
    readonly tagHex: string;
    readonly peer: string;
  }[];
}

const MAX_TAGS_SHOWN = 16;
/** A long queue must not make a snapshot slow. */
const MAX_MESSAGES_SEARCHED = 1024;

type Backlogs = (channel: MeteredChannel) => readonly Pick<Backlog, "bytes" | "messages">[];

function sum<K extends string>(items: readonly Record<K, number>[], key: K): number {
  return items.reduce((total, item) => total + item[key], 0);
}

/** JSON has no bigint, so there the tag is its hex text. */
function tagged<T extends object>(item: T, tag: bigint): T & { tag: bigint; tagHex: string } {
  const tagHex = hex(tag);
  const toJSON = (): object => ({ ...item, tag: tagHex, tagHex });
  return Object.defineProperty({ ...item, tag, tagHex }, "toJSON", { value: toJSON });
}

function withHex(operation: PendingOperation): PendingOperation {
  return operation.tag === undefined ? operation : tagged(operation, operation.tag);
}

function unexpectedTags(tags: Protocols["tags"]): WorkerStats["unexpectedTags"] {
  const found: WorkerStats["unexpectedTags"][number][] = [];
  let searched = 0;
  for (const { key, peer } of tags.unexpected()) {
    const tag = toBigInt(key);
    if (!found.some((each) => each.tag === tag && each.peer === peer.name))
      found.push(tagged({ peer: peer.name }, tag));
    if (found.length === MAX_TAGS_SHOWN || ++searched === MAX_MESSAGES_SEARCHED) break;
  }
  return found;
}

function snapshot(traffic: Traffic, backlogs: Backlogs, peers: readonly Peer[]): EndpointStats {
  const lanes = peers.flatMap((peer) => [...peer.lanes]);
  return {
    ...traffic,
    unexpectedMessages: sum(backlogs(Channel.Tag), "messages"),
    unexpectedBytes: sum(backlogs(Channel.Tag), "bytes"),
    streamBacklogBytes: sum(backlogs(Channel.Stream), "bytes"),
    amBacklogBytes: sum(backlogs(Channel.Am), "bytes"),
    sendQueueBytes: sum(lanes, "queuedBytes"),
    pending: peers.flatMap((peer) => [...peer.describePending()]).map(withHex),
  };
}

export function endpointStats(peer: Peer): EndpointStats {
  const stats = snapshot(peer.traffic, (channel) => [peer.inflow.backlogs[channel]], [peer]);
  if (peer.laneChoice || peer.ended) return stats;
  const connect = { operation: "connect", waitingFor: peer.link.attempt.stage, peer: peer.name };
  return { ...stats, pending: [connect, ...stats.pending] };
}

export function workerStats(
  { peers, tags, rma }: Protocols,
  pendingRequests: number,
  connects: readonly PendingOperation[],
): WorkerStats {
  const all = peers.all();
  const backlogs: Backlogs = (channel) => [
    peers.leftovers.on(channel),
    ...all.map(({ inflow }) => inflow.backlogs[channel]),
  ];
  const shared = snapshot(peers.traffic, backlogs, all);
  return {
    ...shared,
    endpoints: all.filter(({ profile }) => profile.kind !== "anonymous").length,
    pendingRequests,
    retainedBytes: peers.memory.bytes,
    mappedRegions: rma.regions.all.size,
    unexpectedTags: unexpectedTags(tags),
    pending: [...connects, ...Array.from(tags.pendingOnAnyPeer(), withHex), ...shared.pending],
  };
}
