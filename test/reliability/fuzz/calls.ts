// A peer that both serves and calls, and what the other side may say to it.
import { strict as assert } from "node:assert";
import { Flow } from "../../../src/protocols/flow/flows.js";
import { encodeParcel } from "../../../src/protocols/objects/encode.js";
import { Preparation } from "../../../src/protocols/objects/prepare.js";
import { sizeClassOf } from "../../../src/protocols/peer/outbox.js";
import { CallKind, FrameId } from "../../../src/protocols/wire/frame-ids.js";
import { createClient, serve } from "../../../src/rpc.js";
import { Streams } from "../../../src/rpc/parcels.js";
import { packError } from "../../../src/rpc/failures.js";
import { encodeFrame } from "../../../src/wireup/handshake.js";
import { createBareWorker } from "./bare-worker.js";
import { joinUcxjs } from "./live-peer.js";
import { ScriptedPipe } from "./scripted-pipe.js";

/** The calls that are under way, by their ids. */
const [PLAIN, DOWNLOAD, UPLOAD] = [1, 2, 3];
const VALUE = { list: [1n, new Set(["a"])], floats: Float32Array.of(1), error: new TypeError("t") };
delete VALUE.error.stack;

const serving = (yes) => encodeFrame(FrameId.Serving, (out) => out.u8(yes).u64(1).u8(0));
const amount = (frame, flow, id) =>
  encodeFrame(frame, (out) => out.u8(flow).u64(id).u64(5000).u64(5));
const credit = (flow, id) => amount(FrameId.Credit, flow, id);
const begin = (kind, id, length) =>
  encodeFrame(FrameId.CallLong, (out) => out.u8(kind).u64(id).u64(length));
const piece = (part, length, sizeClass = 0) =>
  encodeFrame(FrameId.CallPiece, (out) => out.u8(sizeClass).u64(part).u64(length));

function parcelOf(value) {
  const preparation = new Preparation({ inCall: true });
  return encodeParcel(preparation.copy(value), preparation);
}

export function whole(kind, id, value?, { document } = parcelOf(value)) {
  return encodeFrame(FrameId.Call, (out) => out.u8(kind).u64(id).raw(document));
}

function inPieces(kind, id, value) {
  const { document, arrays, length } = parcelOf(value);
  const sizeClass = sizeClassOf(length);
  const parts = [...arrays, document].flatMap((part) => [
    piece(part.length, 2, sizeClass),
    part.subarray(0, 2),
    piece(part.length, part.length - 2, sizeClass),
    part.subarray(2),
  ]);
  return [begin(kind, id, length), ...parts];
}

export const CALL_FRAMES = [
  [whole(CallKind.Request, 1, ["echo", 0, VALUE, { trace: "1" }])],
  [whole(CallKind.Request, 1, ["wait", 0, 0]), whole(CallKind.Cancel, 1), serving(0)],
  [whole(CallKind.Request, 1, ["count", Streams.Results, 100]), credit(Flow.Items, 1)],
  [whole(CallKind.Request, 2, ["echo", Streams.Argument | Streams.Results, undefined])],
  [
    whole(CallKind.Request, 2, ["sum", Streams.Argument, 0]),
    whole(CallKind.Argument, 2, VALUE),
    whole(CallKind.ArgumentsEnd, 2),
  ],
  inPieces(CallKind.Request, 3, ["echo", 0, VALUE]),
  [begin(CallKind.Request, 3, 40), piece(40, 2), Uint8Array.of(1, 2), piece(0, 0)],
  [whole(CallKind.Result, PLAIN, VALUE), credit(Flow.Requests, 0)],
  [whole(CallKind.Thrown, PLAIN, 0, packError(VALUE.error, false))],
  [whole(CallKind.Item, DOWNLOAD, VALUE), whole(CallKind.Result, DOWNLOAD)],
  [credit(Flow.Arguments, UPLOAD), whole(CallKind.Refused, UPLOAD)],
  inPieces(CallKind.Result, PLAIN, new Uint16Array(32 * 1024)),
  [amount(FrameId.Starved, Flow.Requests, 0), amount(FrameId.Starved, Flow.Items, DOWNLOAD)],
  [amount(FrameId.Recall, Flow.Requests, 0), amount(FrameId.CreditReturn, Flow.Requests, 0)],
  [serving(2)],
].map((frames) => Buffer.concat(frames));

/** Gives `input` to a peer with calls in hand, ends the connection, and throws what the input caused. */
export async function feedCalls(input: Uint8Array): Promise<void> {
  const { worker, clock } = createBareWorker();
  const pipe = new ScriptedPipe();
  const endpoint = worker.parts.endpoints.of(joinUcxjs(worker, pipe));
  let open = 0;
  const track = (promise) => (open++, promise.finally(() => open--));
  async function* count(to) {
    open++;
    try {
      for (let index = 0; index < Math.min(to, 100); index++) yield index;
    } finally {
      open--;
    }
  }
  async function sum(items) {
    for await (const item of items) void item;
  }
  const wait = (_, { signal }) => track(new Promise((done) => (signal.onabort = done)));
  serve(endpoint, { echo: (value) => value, wait, count, sum: (items) => track(sum(items)) });
  pipe.feed(serving(1));
  const client = createClient(endpoint);
  const calls = [client.call("plain"), sum(client.stream("download"))];
  await clock.sleep(0);
  const outcomes = track(Promise.allSettled([...calls, client.call("upload", count(100))]));
  pipe.feed(input);
  await clock.sleep(1);
  const { error } = endpoint.peer.lifecycle;
  pipe.end();
  await clock.sleep(10_000);
  await Promise.all([endpoint.close({ discard: true }), clock.sleep(1)]); // Damage can make tag messages.
  clock.stop();

  assert.equal(open, 0, "a call, a handler or a source hangs");
  assert.equal(worker.stats().retainedBytes, 0, "memory is still counted");
  for (const { reason } of await outcomes)
    assert.ok(!(reason instanceof TypeError), `a call failed with ${reason}`);
  if (error) throw error;
}
