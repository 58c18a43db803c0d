import { randomId } from "../../../src/base/scheduler.js";
import type { Writer } from "../../../src/base/writer.js";
import { FrameId } from "../../../src/protocols/wire/frame-ids.js";
import { failurePayload } from "../../../src/wireup/extended/greeting.js";
import { encodeFrame } from "../../../src/wireup/handshake.js";
import { createBareWorker } from "./bare-worker.js";

// What `live-peer.ts` has pending, by the ids that a new worker gives out.
export const ENDPOINT = randomId((bytes) => void bytes.fill(7)) + 1;
const [ANNOUNCED, SYNCHRONOUS, GET, ATOMIC, FIRST_MATCH] = [3, 5, 7, 9, 11];
const PROBE_FRAME = 5;
export const MESSAGE_BYTES = 40;
export const REGION_BYTES = 64;
export const REGION_OFFSET = 32;
const REGION = createBareWorker().worker.mapMemory(
  new Uint8Array(new ArrayBuffer(128), REGION_OFFSET, REGION_BYTES),
).address;
export const TAGS = { posted: 1, handled: 2, unexpected: 3 };
export const AM_IDS = { immediate: 1, deferred: 2, unhandled: 3 };

const HALF = new Uint8Array(MESSAGE_BYTES / 2);
const WHOLE = new Uint8Array(MESSAGE_BYTES);
const [THEIR_REQUEST, MESSAGE_ID] = [21, 77];

/** A frame of 64-bit fields, and whatever `rest` adds. */
function frame(
  id: number,
  words: (number | bigint)[],
  rest?: (out: Writer) => unknown,
): Uint8Array {
  return encodeFrame(id, (out) => {
    for (const word of words) out.u64(word);
    rest?.(out);
  });
}

const bytes = (data: Uint8Array) => (out: Writer) => out.raw(data);
const status = (out: Writer) => out.u8(0);

function tagSamples(tag: number): Uint8Array[][] {
  const rest = frame(FrameId.EagerMiddle, [MESSAGE_ID, HALF.length], bytes(HALF));
  const first = frame(FrameId.EagerFirst, [tag, MESSAGE_BYTES, MESSAGE_ID], bytes(HALF));
  return [
    [
      frame(FrameId.EagerOnly, [tag], bytes(HALF)),
      frame(FrameId.EagerSyncOnly, [tag, ENDPOINT, THEIR_REQUEST], bytes(HALF)),
    ],
    [first, rest],
    [rest, first],
    [
      frame(
        FrameId.EagerSyncFirst,
        [tag, MESSAGE_BYTES, MESSAGE_ID, ENDPOINT, THEIR_REQUEST],
        bytes(HALF),
      ),
      rest,
    ],
    [announce(tag, 0), frame(FrameId.RendezvousData, [FIRST_MATCH, 0], bytes(WHOLE))],
  ];
}

function announce(identity: number, opcode: number): Uint8Array {
  return frame(
    FrameId.RendezvousAnnounce,
    [identity, ENDPOINT, THEIR_REQUEST, 0, MESSAGE_BYTES],
    (out) => out.u8(opcode),
  );
}

function amSamples(id: number): Uint8Array[][] {
  const withHeader = id + 4 * 2 ** 32;
  return [
    [
      frame(FrameId.AmSingle, [withHeader], bytes(HALF)),
      frame(FrameId.AmSingleReply, [withHeader], (out) => out.raw(HALF).u64(ENDPOINT)),
    ],
    [
      frame(FrameId.AmFirst, [withHeader], (out) =>
        out.raw(HALF).u32(0).u64(MESSAGE_ID).u64(ENDPOINT).u64(MESSAGE_BYTES),
      ),
      frame(FrameId.AmMiddle, [HALF.length], (out) => out.raw(HALF).u64(MESSAGE_ID).u64(ENDPOINT)),
    ],
    [announce(id, 1), frame(FrameId.RendezvousData, [FIRST_MATCH, 0], bytes(WHOLE))],
  ];
}

const COMMON: Uint8Array[][] = [
  ...Object.values(TAGS).flatMap(tagSamples),
  ...Object.values(AM_IDS).flatMap(amSamples),
  [
    frame(FrameId.StreamData, [ENDPOINT], bytes(HALF)),
    frame(FrameId.StreamData, [ENDPOINT], bytes(WHOLE)),
  ],
  [frame(FrameId.RendezvousReady, [ANNOUNCED, THEIR_REQUEST, 0, MESSAGE_BYTES, 0])],
  [frame(FrameId.RendezvousReady, [ANNOUNCED, THEIR_REQUEST, 4096, MESSAGE_BYTES, 0])],
  [
    frame(FrameId.RendezvousDone, [ANNOUNCED], status),
    frame(FrameId.EagerSyncAck, [SYNCHRONOUS], status),
  ],
  [
    frame(FrameId.GetReply, [GET, 0], bytes(HALF)),
    frame(FrameId.GetReply, [GET, HALF.length], bytes(HALF)),
  ],
  [
    frame(FrameId.AtomicReply, [ATOMIC, 1]),
    frame(FrameId.Completion, [ENDPOINT]),
    encodeFrame(FrameId.PutAck, (out) => out.u32(PROBE_FRAME)),
  ],
  [frame(FrameId.Put, [REGION, ENDPOINT], (out) => out.u32(0).raw(WHOLE))],
  [frame(FrameId.PutRequest, [REGION, MESSAGE_BYTES], (out) => out.u32(0)), WHOLE],
  [frame(FrameId.GetRequest, [REGION, REGION_BYTES, ENDPOINT, THEIR_REQUEST], (out) => out.u32(0))],
  [
    frame(FrameId.AtomicRequest, [REGION, ENDPOINT, THEIR_REQUEST], (out) =>
      out.u8(8).u8(5).u64(0).u64(1),
    ),
  ],
  [
    frame(FrameId.AtomicRequest, [REGION, ENDPOINT, 0], (out) => out.u8(4).u8(0).u32(1)),
    frame(FrameId.Keepalive, []),
  ],
];

const EXTENDED: Uint8Array[][] = [
  [announce(TAGS.posted, 0), frame(FrameId.Body, [FIRST_MATCH, 0, MESSAGE_BYTES]), WHOLE],
  [announce(TAGS.handled, 0), frame(FrameId.Body, [FIRST_MATCH, 0, MESSAGE_BYTES]), WHOLE],
  [frame(FrameId.Body, [GET, 0, MESSAGE_BYTES]), WHOLE],
  [
    encodeFrame(FrameId.Credit, (out) => out.u8(2).u64(0).u64(8).u64(1)),
    encodeFrame(FrameId.Starved, (out) => out.u8(0).u64(0).u64(8).u64(0)),
  ],
  [
    announce(TAGS.posted, 0),
    frame(FrameId.RendezvousLoan, [FIRST_MATCH]),
    frame(FrameId.RendezvousWritten, [FIRST_MATCH], status),
  ],
  [frame(FrameId.RegionWritten, [REGION]), frame(FrameId.Goodbye, []), announce(TAGS.posted, 0)],
  [frame(FrameId.Fault, [], bytes(failurePayload(-3, "a reason")))],
  [
    announce(TAGS.unexpected, 0),
    encodeFrame(FrameId.Push, (out) => out.u8(0).u64(THEIR_REQUEST).u64(MESSAGE_BYTES)),
    frame(FrameId.Withdraw, [THEIR_REQUEST], (out) => out.u8(1)),
  ],
  [frame(FrameId.Receipt, [PROBE_FRAME]), frame(FrameId.Goodbye, [])],
];

/** Short conversations, which between them use every kind of frame. */
export const NATIVE_FRAMES = COMMON.map((frames) => Buffer.concat(frames));
export const UCXJS_FRAMES = [...COMMON, ...EXTENDED].map((frames) => Buffer.concat(frames));
