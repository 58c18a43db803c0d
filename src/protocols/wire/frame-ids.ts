/** Every kind of frame. Up to 35 the numbers are UCX's; from 64 they pass only between ucxjs peers. */
export const FrameId = {
  Wireup: 1,
  EagerOnly: 2,
  EagerFirst: 3,
  EagerMiddle: 4,
  EagerSyncOnly: 6,
  EagerSyncFirst: 7,
  EagerSyncAck: 8,
  RendezvousAnnounce: 9, // RTS
  RendezvousDone: 10, // ATS
  RendezvousReady: 11, // RTR
  RendezvousData: 12,
  StreamData: 15,
  RendezvousWritten: 16, // ATP
  Put: 17,
  GetRequest: 18,
  GetReply: 19,
  AtomicRequest: 20,
  AtomicReply: 21,
  Completion: 22,
  AmSingle: 23,
  AmFirst: 24,
  AmMiddle: 25,
  AmSingleReply: 26,
  AmFirstFailover: 27,
  AmMiddleFailover: 28,
  Connection: 32,
  PutRequest: 33,
  PutAck: 34,
  Keepalive: 35,

  Hello: 64,
  Welcome: 65,
  Refusal: 66,
  Redirect: 67,
  Crossed: 68,
  Goodbye: 69,
  Fault: 70,
  Credit: 71,
  Starved: 72,
  Body: 73,
  RendezvousLoan: 74,
  RegionWritten: 75,
  Push: 76,
  Receipt: 77,
  Recall: 78,
  CreditReturn: 79,
  Withdraw: 80,
  Serving: 81,
  Call: 82,
  CallLong: 83,
  CallPiece: 84,
  Memory: 85,
  CallBuffers: 86,
} as const;

export const FIRST_EXTENSION_ID = 64;

/** In the order of their opcodes on the wire, which is not that of UCX's public enum. */
export const ATOMIC_OPS = ["add", "and", "or", "xor", "swap", "cswap"] as const;

/** The messages of a call. Those up to `Cancel`, and from `TimedRequest` to `WatchedCancel`, are the caller's. */
export const CallKind = {
  Request: 0,
  Argument: 1,
  ArgumentsEnd: 2,
  Cancel: 3,
  Result: 4,
  Item: 5,
  Thrown: 6,
  Refused: 7,
  Busy: 8,
  TimedRequest: 9,
  Dialled: 10,
  WatchedCancel: 11,
  Ended: 12,
} as const;
export type CallKind = (typeof CallKind)[keyof typeof CallKind];

/** What a Serving frame says. "Never" comes from a server that owns the connection, and is going to close it. */
export const Serving = { No: 0, Yes: 1, Never: 2 } as const;
export type Serving = (typeof Serving)[keyof typeof Serving];

const names = new Map<number, string>(Object.entries(FrameId).map(([name, id]) => [id, name]));

export function frameName(id: number): string {
  return names.get(id) ?? `unknown (${id})`;
}
