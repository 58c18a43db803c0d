import { Reader } from "../../../src/base/reader.js";
import { DEFAULT_PARAMS, toTestParams } from "../../../src/cli/perftest/params.js";
import { BLOB_PREFIX_BYTES, decodeRecord, encodeRecord } from "../../../src/cli/perftest/record.js";
import { decodeRequest, encodeRequest } from "../../../src/cli/perftest/request.js";
import { TESTS } from "../../../src/cli/perftest/tests.js";
import { LAYOUTS } from "../../../src/cli/perftest/versions.js";
import { decodeMetadata, decodeNotification } from "../../../src/nixl/messages.js";
import { readAnswer as readNixlAnswer } from "../../../src/nixl/metadata-socket.js";
import { FrameId } from "../../../src/protocols/wire/frame-ids.js";
import { checkRkey, packRkey } from "../../../src/protocols/wire/rkey.js";
import { MULTI_FRAMING, OBJ_FRAMING } from "../../../src/python/framing.js";
import { FRAME_HEADER_BYTES } from "../../../src/transports/frame-parser.js";
import { decodeAddress, parseWorkerAddress } from "../../../src/wireup/address/decode-address.js";
import { ownEntries } from "../../../src/wireup/address/own-entries.js";
import { tcpAddresses } from "../../../src/wireup/address/tcp-entry.js";
import {
  encodeAnswer,
  encodeHello,
  encodeRefusal,
  readAnswer,
  readHello,
  termsOf,
} from "../../../src/wireup/extended/greeting.js";
import { Handshake } from "../../../src/wireup/handshake.js";
import { readRequest } from "../../../src/wireup/listener-port.js";
import { readConnectionRequest } from "../../../src/wireup/native/connection-packet.js";
import { encodeListenerMessage } from "../../../src/wireup/native/listener-message.js";
import { readWireupMessage } from "../../../src/wireup/native/wireup-message.js";
import { selectLanes } from "../../../src/wireup/selection.js";
import { bytesOf, CAPTURES } from "../../interop/captures/load.js";
import { ANSWER, METADATA, NOTIFICATION } from "../../nixl/vectors.js";
import { GOODBYE, HANDSHAKES, OBJECT } from "../../python/vectors.js";
import { createBareWorker } from "./bare-worker.js";
import { CALL_FRAMES, feedCalls } from "./calls.js";
import { NATIVE_FRAMES, UCXJS_FRAMES } from "./frame-samples.js";
import { feedLivePeer, joinNative, joinUcxjs } from "./live-peer.js";
import { feedFraming, feedHandshake, joinMessages, multiSample } from "./python.js";
import { ScriptedPipe } from "./scripted-pipe.js";
import type { Target } from "./target.js";

const { protocols, wireup } = createBareWorker({ name: "a name" }).worker.parts;
const terms = termsOf(protocols.peers);
const { signal } = new AbortController();
const LOCAL_LANES = {
  shortcuts: [],
  tcp: {
    devices: [{ name: "eth0", host: "192.0.2.1", prefixLength: 24, bridge: false }],
    identity: { id: 1n, namespace: 0n },
  },
};

const capturedClients = CAPTURES.flatMap(({ v1, v2 }) => [v1.client, v2.client]);
const capturedSides = CAPTURES.flatMap(({ v1, v2 }) => [
  v1.client,
  v1.server,
  v2.client,
  v2.server,
]);

/** The frames that open the captured lanes, up to the first message. */
const openingFrames = capturedSides.flatMap(({ lane }) => {
  const frames = [];
  const bytes = Buffer.from(lane.replace(/^78563412bebafeca/, ""), "hex");
  for (let at = 0; bytes[at] === FrameId.Connection || bytes[at] === FrameId.Wireup;) {
    const end = at + FRAME_HEADER_BYTES + bytes.readUInt32LE(at + 1);
    frames.push(bytes.subarray(at, end));
    at = end;
  }
  return frames;
});

const address = { uuid: 1n, clientId: 2n, entries: ownEntries([]) };
const hello = encodeHello({
  errorMode: "peer",
  targetUuid: 3n,
  serial: 4,
  secret: new Uint8Array(16),
  ticket: 5,
  terms,
  address,
});

function ended(input: Uint8Array): Handshake<ScriptedPipe> {
  const handshake = new Handshake(new ScriptedPipe());
  handshake.pipe.feed(input);
  handshake.pipe.end();
  return handshake;
}

function perftestSample(release: number, index: number): Uint8Array {
  const params = { ...DEFAULT_PARAMS, test: TESTS[(index * 3) % TESTS.length] };
  const record = encodeRecord({
    workerAddress: new Uint8Array(8),
    rkey: packRkey(),
    bufferAddress: 1n,
  });
  const prefix = Buffer.alloc(BLOB_PREFIX_BYTES);
  prefix.writeUInt32LE(record.length);
  return Buffer.concat([encodeRequest(params, release), prefix, record]);
}

export const TARGETS: readonly Target[] = [
  {
    name: "frames from a ucxjs peer",
    samples: UCXJS_FRAMES,
    run: (input) => feedLivePeer(joinUcxjs, input),
  },
  { name: "the frames of calls", samples: CALL_FRAMES, run: feedCalls },
  {
    name: "frames from a native peer",
    samples: [...NATIVE_FRAMES, ...openingFrames.slice(-8)],
    run: (input) => feedLivePeer(joinNative, input),
  },
  {
    name: "the listener handshake",
    samples: [
      ...capturedClients.map(({ control }) => bytesOf(control)),
      Buffer.concat([
        encodeListenerMessage({ status: 0, mark: "offer", data: new Uint8Array() }),
        hello,
      ]),
    ],
    run: (input) => readRequest(wireup.here, ended(input), signal, () => {}),
  },
  {
    name: "the ucxjs greeting",
    samples: [
      hello,
      encodeAnswer({ type: "welcome", terms }),
      encodeAnswer({ type: "welcome", terms: { ...terms, maxFrameBytes: undefined } }),
      encodeAnswer({ type: "redirect", ticket: 1, address }),
      encodeAnswer({ type: "crossed" }),
      encodeRefusal(-23, "a reason"),
    ],
    async run(input) {
      const { id, frame } = await ended(input).readFrame(signal);
      const greeting = id === FrameId.Hello ? readHello(id, frame) : readAnswer(id, frame);
      if ("address" in greeting) selectLanes(LOCAL_LANES, greeting.address);
    },
  },
  {
    name: "addresses",
    samples: [
      ...capturedSides.map(({ workerAddress }) => workerAddress),
      ...CAPTURES.map(({ fullAddress }) => fullAddress),
    ].map(bytesOf),
    run(input) {
      decodeAddress(input);
      selectLanes(LOCAL_LANES, parseWorkerAddress(input));
    },
  },
  {
    name: "wireup",
    samples: openingFrames,
    run(input) {
      const frame = new Reader(input);
      frame.skip(FRAME_HEADER_BYTES);
      if (input[0] === FrameId.Connection) readConnectionRequest(frame);
      else tcpAddresses(readWireupMessage(frame).address);
    },
  },
  {
    name: "keys",
    samples: [packRkey(), Uint8Array.of(5, 0, 0, 0, 0, 0, 0, 0, 0, 2, 1, 2, 4, 1, 2, 3, 4)],
    run: checkRkey,
  },
  {
    name: "perftest parameters",
    samples: LAYOUTS.map(({ releases: [release] }, index) => perftestSample(release, index)),
    run(input) {
      const request = decodeRequest(input);
      if (!request) return;
      toTestParams(request.params);
      decodeRecord(input.subarray(request.length + BLOB_PREFIX_BYTES));
    },
  },
  {
    name: "Python's handshake and goodbye",
    samples: HANDSHAKES.map(({ record }) => Buffer.concat([record, GOODBYE])),
    run: feedHandshake,
  },
  {
    name: "send_obj",
    samples: [joinMessages(OBJECT)],
    run: (input) => feedFraming(OBJ_FRAMING, input),
  },
  {
    name: "send_multi",
    samples: [[3, 0, 70], Array(100).fill(2), Array(101).fill(1)].map(multiSample),
    run: (input) => feedFraming(MULTI_FRAMING, input),
  },
  { name: "NIXL metadata", samples: [METADATA], run: decodeMetadata },
  {
    name: "NIXL notifications",
    samples: [NOTIFICATION],
    run: (input) => decodeNotification(input, "a peer"),
  },
  {
    name: "NIXL's metadata socket",
    samples: [ANSWER],
    run: (input) => readNixlAnswer([input.subarray(0, 10), input.subarray(10)], "a peer"),
  },
];
