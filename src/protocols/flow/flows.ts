// The kinds of flow, and their numbers. A flow is what one peer sends of one kind, within credit.

export const Flow = { Tag: 0, Am: 1, Stream: 2, Requests: 3, Arguments: 4, Items: 5 } as const;
export type Flow = (typeof Flow)[keyof typeof Flow];

/** The flows that every peer has. The others belong to `ucxjs/rpc`. */
export const METERED_CHANNELS = [Flow.Tag, Flow.Am, Flow.Stream] as const;
export type MeteredChannel = (typeof METERED_CHANNELS)[number];

/** By `MeteredChannel`: the limit on the bytes that wait. */
export const LIMIT_NAMES = [
  "maxUnexpectedBytes",
  "maxAmBacklogBytes",
  "maxStreamBacklogBytes",
] as const;

/** The limits that a receiver tells its sender, in their order on the wire. */
export const TOLD_LIMITS = ["maxMessageBytes", "maxUnexpectedMessages", ...LIMIT_NAMES] as const;
export type ReceiveLimits = Readonly<Record<(typeof TOLD_LIMITS)[number], number>>;

export function limitsFrom(next: () => number): ReceiveLimits {
  return Object.fromEntries(TOLD_LIMITS.map((name) => [name, next()])) as ReceiveLimits;
}

export interface Amount {
  readonly bytes: number;
  readonly messages: number;
}

export const NO_AMOUNT: Amount = { bytes: 0, messages: 0 };

/** The longest header of an active message. Credit covers it beside the data. */
export const MAX_AM_HEADER_BYTES = 32 * 1024;

/** What a waiting message takes beside its bytes, as a row of a queue. */
export const ROW_WEIGHT = 16;
/** The same as an object, with a promise or two and entries in tables. */
export const OBJECT_WEIGHT = 1024;
/** What a handler at work is expected to keep beside its message: its frames, and a reply that waits. */
export const HANDLER_WEIGHT = 2048;

export interface FlowKind {
  /** The window that needs no promise from the budget. */
  readonly least: Amount;
  /** The window that a flow begins with while memory is plentiful, so that a first burst needs no round trip. */
  readonly welcome: Amount;
  /** Enough to keep a link full. More would only be memory that a peer may claim at any moment. */
  readonly most: Amount;
  /** Whether the sender starts with the least window as credit, or with none. */
  readonly prepaid: boolean;
  /** Whether messages may pile up to the limit. Otherwise those that wait use up the window. */
  readonly buffers: boolean;
  readonly countsMessages: boolean;
  readonly messageWeight: number;
}

const [KIB, MIB] = [1024, 1024 * 1024];

const MESSAGES: FlowKind = {
  least: { bytes: 256 * KIB, messages: 128 },
  welcome: { bytes: MIB, messages: 2048 },
  most: { bytes: 16 * MIB, messages: 64 * 1024 },
  prepaid: true,
  buffers: true,
  countsMessages: true,
  messageWeight: ROW_WEIGHT,
};

function ofCalls(least: Amount, mostBytes: number, prepaid: boolean): FlowKind {
  return {
    least,
    welcome: { bytes: 64 * KIB, messages: Math.max(64, least.messages) },
    most: { bytes: mostBytes, messages: 4096 },
    prepaid,
    buffers: false,
    countsMessages: true,
    messageWeight: OBJECT_WEIGHT,
  };
}

/** By `Flow`. */
export const FLOW_KINDS = [
  MESSAGES,
  MESSAGES,
  { ...MESSAGES, countsMessages: false },
  ofCalls({ bytes: 64 * KIB, messages: 128 }, 16 * MIB, true),
  // A source is opened only once the handler reads it, and a peer can have thousands of these.
  ofCalls({ bytes: 4 * KIB, messages: 4 }, 4 * MIB, false),
  ofCalls({ bytes: 32 * KIB, messages: 32 }, 4 * MIB, true),
] as const;

/** The memory of so much, if every message were an object. */
export function weightOf({ bytes, messages }: Amount): number {
  return bytes + messages * OBJECT_WEIGHT;
}
