import { Reader } from "../../base/reader.js";
import { hex } from "../../base/text.js";
import { ATOMIC_OPS, CallKind, FrameId } from "./frame-ids.js";

/** One of a frame's leading fields. */
interface Field {
  readonly name: string;
  readonly bytes: number;
  readonly show: (input: Reader) => string | number;
}

const kind =
  (bytes: number, show: Field["show"]) =>
  (name: string): Field => ({ name, bytes, show });
const i8 = kind(1, (input) => input.i8());
const u16 = kind(2, (input) => input.u16());
const u32 = kind(4, (input) => input.u32());
const size = kind(8, (input) => input.size());
const key = kind(8, (input) => hex(input.u64()));
const choice = (name: string, words: readonly string[]): Field =>
  kind(1, (input) => words[input.u8()] ?? "unknown")(name);

const tag = key("tag");
const endpoint = key("endpoint");
const request = key("request");
const address = key("address");
const length = size("length");
const offset = size("offset");
const status = i8("status");
const errorMode = choice("errorMode", ["none", "peer"]);
const channel = choice("channel", ["tag", "am", "stream"]);
const flow = [
  choice("flow", ["tag", "am", "stream", "requests", "arguments", "items"]),
  size("call"),
];
const amount = [...flow, size("bytes"), size("messages")];
const first = [tag, length, key("message")];
const activeMessage = [u16("id"), u16("flags"), u32("headerLength")];
const call = [choice("kind", Object.keys(CallKind)), size("call")];
const wireupType = choice("type", ["pre-request", "request", "reply", "ack", "check", "removed"]);

/** For logs only. It stops short of the user's bytes. */
const FIELDS: Partial<Record<number, readonly Field[]>> = {
  [FrameId.Wireup]: [wireupType, errorMode, u16("serial"), key("source"), key("destination")],
  [FrameId.EagerOnly]: [tag],
  [FrameId.EagerFirst]: first,
  [FrameId.EagerMiddle]: [key("message"), offset],
  [FrameId.EagerSyncOnly]: [tag, endpoint, request],
  [FrameId.EagerSyncFirst]: [...first, endpoint, request],
  [FrameId.EagerSyncAck]: [request, status],
  [FrameId.RendezvousAnnounce]: [key("tagOrId"), endpoint, request, address, length],
  [FrameId.RendezvousDone]: [request, status],
  [FrameId.RendezvousReady]: [request, key("receive"), address, length, offset],
  [FrameId.RendezvousData]: [request, offset],
  [FrameId.RendezvousWritten]: [request, status],
  [FrameId.RendezvousLoan]: [request],
  [FrameId.StreamData]: [endpoint],
  [FrameId.Put]: [address, endpoint],
  [FrameId.GetRequest]: [address, length, endpoint, request],
  [FrameId.GetReply]: [request, offset],
  [FrameId.AtomicRequest]: [address, endpoint, request, i8("size"), choice("op", ATOMIC_OPS)],
  [FrameId.AtomicReply]: [request],
  [FrameId.Completion]: [endpoint],
  [FrameId.AmSingle]: activeMessage,
  [FrameId.AmSingleReply]: activeMessage,
  [FrameId.AmFirst]: activeMessage,
  [FrameId.AmFirstFailover]: activeMessage,
  [FrameId.AmMiddle]: [offset],
  [FrameId.AmMiddleFailover]: [offset],
  [FrameId.Connection]: [u32("event")],
  [FrameId.PutRequest]: [address, length, u32("serial")],
  [FrameId.PutAck]: [u32("serial")],
  [FrameId.Fault]: [status],
  [FrameId.Credit]: amount,
  [FrameId.Starved]: [...flow, size("bytes")],
  [FrameId.Body]: [request, offset, length],
  [FrameId.RegionWritten]: [address],
  [FrameId.Push]: [channel, request, length],
  [FrameId.Receipt]: [size("frames")],
  [FrameId.Recall]: flow,
  [FrameId.CreditReturn]: amount,
  [FrameId.Withdraw]: [request, choice("cut", ["no", "yes"])],
  [FrameId.Serving]: [choice("serving", ["no", "yes", "never"]), size("lastCall")],
  [FrameId.Call]: call,
  [FrameId.CallLong]: [...call, length],
  [FrameId.CallPiece]: [i8("class"), size("part"), length],
};

/** A frame's leading fields as `name=value`, as far as `head` holds them. */
export function describeFields(id: number, head: Uint8Array): string[] {
  const input = new Reader(head);
  const described: string[] = [];
  for (const { name, bytes, show } of FIELDS[id] ?? []) {
    if (input.remaining < bytes) break;
    described.push(`${name}=${show(input)}`);
  }
  return described;
}
