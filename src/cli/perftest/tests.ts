export type AtomicOperation = "add" | "fadd" | "swap" | "cswap";
export type Operation = "tag" | "tagSync" | "stream" | "am" | "put" | "get" | AtomicOperation;

export interface Test {
  readonly name: string;
  readonly operation: Operation;
  /** The sides take turns, the server first. Otherwise only the client sends. */
  readonly pingPong: boolean;
  /** How many operations may be unfinished, unless -O says otherwise. */
  readonly window: number;
  /** What the time of one iteration means; it heads the result table. */
  readonly measures: "latency" | "overhead";
  readonly title: string;
}

const PING_PONG = { pingPong: true, window: 1, measures: "latency" } as const;
const ROUND_TRIP = { pingPong: false, window: 1, measures: "latency" } as const;
const SERIAL = { pingPong: false, window: 1, measures: "overhead" } as const;
const WINDOWED = { pingPong: false, window: 32, measures: "overhead" } as const;

/** The UCP tests in the order of native's table, because a test's position goes on the wire. */
// prettier-ignore
export const TESTS: readonly Test[] = [
  { name: "tag_lat",      operation: "tag",     ...PING_PONG,  title: "tag match latency" },
  { name: "tag_bw",       operation: "tag",     ...WINDOWED,   title: "tag match bandwidth" },
  { name: "tag_sync_lat", operation: "tagSync", ...PING_PONG,  title: "tag sync match latency" },
  { name: "tag_sync_bw",  operation: "tagSync", ...WINDOWED,   title: "tag sync match bandwidth" },
  { name: "ucp_put_lat",  operation: "put",     ...PING_PONG,  title: "put latency" },
  { name: "ucp_put_bw",   operation: "put",     ...WINDOWED,   title: "put bandwidth" },
  { name: "ucp_get",      operation: "get",     ...ROUND_TRIP, title: "get latency / bandwidth / message rate" },
  { name: "ucp_add",      operation: "add",     ...SERIAL,     title: "atomic add bandwidth / message rate" },
  { name: "ucp_fadd",     operation: "fadd",    ...ROUND_TRIP, title: "atomic fetch-and-add latency / bandwidth / rate" },
  { name: "ucp_swap",     operation: "swap",    ...ROUND_TRIP, title: "atomic swap latency / bandwidth / rate" },
  { name: "ucp_cswap",    operation: "cswap",   ...ROUND_TRIP, title: "atomic compare-and-swap latency / bandwidth / rate" },
  { name: "stream_bw",    operation: "stream",  ...SERIAL,     title: "stream bandwidth" },
  { name: "stream_lat",   operation: "stream",  ...PING_PONG,  title: "stream latency" },
  { name: "ucp_am_lat",   operation: "am",      ...PING_PONG,  title: "am latency" },
  { name: "ucp_am_bw",    operation: "am",      ...WINDOWED,   title: "am bandwidth / message rate" },
];

/** Native's tests of the transport layer, known here only to be refused by name. */
export const UCT_TEST_NAMES: readonly string[] =
  "am_lat put_lat add_lat get fadd swap cswap am_bw put_bw get_bw add_mr".split(" ");

export function isAtomic(operation: Operation): operation is AtomicOperation {
  return ["add", "fadd", "swap", "cswap"].includes(operation);
}

export function usesRemoteMemory(operation: Operation): boolean {
  return operation === "put" || operation === "get" || isAtomic(operation);
}
