// Plays what native peers were recorded sending to a real worker, on a simulated link. Needs no UCX.
import { describe, expect, onTestFinished, test } from "vitest";
import { Reader } from "../../../src/base/reader.js";
import type { AmMessage, Endpoint, Worker } from "../../../src/index.js";
import { FrameId } from "../../../src/protocols/wire/frame-ids.js";
import { FRAME_HEADER_BYTES } from "../../../src/transports/frame-parser.js";
import type { SocketPipe } from "../../../src/transports/transport.js";
import { Handshake } from "../../../src/wireup/handshake.js";
import { MAGIC, readConnectionRequest } from "../../../src/wireup/native/connection-packet.js";
import { readWireupMessage, WireupType } from "../../../src/wireup/native/wireup-message.js";
import { decodeAddress } from "../../../src/wireup/address/decode-address.js";
import { createSimulation } from "../../support/simulation/simulation.js";
import { pattern } from "../peer/pattern.js";
import { canUseLoopback } from "../support/versions.js";
import { CLIENT_ID, type Side, TRAFFIC } from "./capture.js";
import { bytesOf, CAPTURES } from "./load.js";

const host = "127.0.0.1";
/** The magic number, a frame header and an IPv4 connection request. */
const LANE_OPENING_BYTES = 8 + FRAME_HEADER_BYTES + 29;
/** The start of a tag frame that never ends. */
const UNFINISHED_FRAME = bytesOf("02ff00000001");

const DELIVERIES = [
  { manner: "whole", pieceBytes: Infinity, trailer: new Uint8Array() },
  { manner: "byte by byte", pieceBytes: 1, trailer: new Uint8Array() },
  { manner: "with trailing bytes", pieceBytes: Infinity, trailer: UNFINISHED_FRAME },
];
const FORMATS = [
  { format: "v1", errorMode: "peer" },
  { format: "v2", errorMode: "none" },
] as const;

/** A worker whose data port is the lowest there is, so that it dials every lane itself. */
async function createStage({ pieceBytes, trailer }: (typeof DELIVERIES)[number]) {
  const simulation = createSimulation(1, { link: { splitChance: 0 } });
  onTestFinished(simulation.stop);
  const worker = await simulation.createWorker({ tcp: { portRange: [1, 1] } });
  const network = simulation.rawNetwork();

  async function play(pipe: SocketPipe, bytes: Uint8Array): Promise<void> {
    const socket = new Handshake(pipe);
    const all = Buffer.concat([bytes, trailer]);
    for (let at = 0; at < all.length; at += pieceBytes) {
      socket.write(all.subarray(at, at + pieceBytes));
      await simulation.sleep(1);
    }
  }

  /** Plays that side's lane once the worker has dialled it, and resolves at its end. */
  function playLane(side: Side, skippedBytes: number): Promise<void> {
    return new Promise((resolve) => {
      const bytes = bytesOf(side.lane).subarray(skippedBytes);
      void network.listen({ host, port: side.dataPort }, (pipe) => resolve(play(pipe, bytes)));
    });
  }
  return { simulation, worker, network, play, playLane };
}

async function expectTraffic(worker: Worker, endpoint: Endpoint): Promise<void> {
  for (const { tag, size, seed } of TRAFFIC.tags) {
    expect(await endpoint.tagRecv(0, { mask: 0 })).toMatchObject({
      tag,
      data: pattern(seed, size),
    });
  }
  const { tag, size } = TRAFFIC.rendezvous;
  expect(worker.tagProbe(tag)?.length).toBe(size);

  const { stream, activeMessages } = TRAFFIC;
  expect(await endpoint.streamRecv({ length: stream.size })).toEqual(
    pattern(stream.seed, stream.size),
  );

  const received: AmMessage[] = [];
  await new Promise<void>((resolve) => {
    worker.onAm(0, (message) => {
      if (received.push(message) === activeMessages.length) resolve();
    });
  });
  expect(received.map(({ header, data }) => ({ header, data }))).toEqual(
    activeMessages.map(({ size, headerSize, seed }) => ({
      header: pattern(seed + 1, headerSize),
      data: pattern(seed, size),
    })),
  );
}

function readOpening(input: Reader) {
  expect(input.bigint()).toBe(MAGIC);
  input.skip(FRAME_HEADER_BYTES);
  return readConnectionRequest(input);
}

function wireupMessages(lane: Uint8Array) {
  const input = new Reader(lane);
  const messages = [];
  while (input.remaining > 0) {
    const [id, frame] = [input.u8(), new Reader(input.take(input.u32()))];
    if (id !== FrameId.Wireup) continue;
    messages.push(readWireupMessage(frame));
    expect(frame.remaining).toBe(0);
  }
  return messages;
}

describe.each(CAPTURES)("recorded from UCX $version", (capture) => {
  describe.each(FORMATS)("with address format $format", ({ format, errorMode }) => {
    const { client, server } = capture[format];

    test.each(DELIVERIES)("a client, $manner", async (delivery) => {
      const { simulation, worker, network, play, playLane } = await createStage(delivery);
      const listener = await worker.listen({ port: 0 });
      const lanePlayed = playLane(client, LANE_OPENING_BYTES);
      const control = await network.connect(
        { host, port: listener.port },
        new AbortController().signal,
      );
      const controlPlayed = play(control, bytesOf(client.control));

      const request = (await listener[Symbol.asyncIterator]().next()).value!;
      expect(request.clientId).toBe(CLIENT_ID);
      const endpoint = request.accept();
      await Promise.all([endpoint.ready, controlPlayed, lanePlayed]);
      await simulation.sleep(10);
      expect(endpoint.errorMode).toBe(errorMode);
      if (format === "v1") await expectTraffic(worker, endpoint);
    });

    test.each(DELIVERIES)("a server's acceptance, $manner", async (delivery) => {
      const { worker, network, play } = await createStage(delivery);
      const listener = await network.listen({ host, port: 0 }, (pipe) => {
        void play(pipe, bytesOf(server.control));
      });
      const dialled = new Promise<SocketPipe>((resolve) => {
        void network.listen({ host, port: server.dataPort }, resolve);
      });
      await worker.connect({ host, port: listener.port, errorMode });

      // The worker opens the lane as the recorded client did, except that it names its own port.
      const opening = await new Handshake(await dialled).read(
        LANE_OPENING_BYTES,
        new AbortController().signal,
      );
      const recorded = readOpening(new Reader(bytesOf(client.lane)));
      expect(recorded.sender).toEqual({ host, port: client.dataPort });
      expect(readOpening(opening)).toEqual({ ...recorded, sender: { host, port: 1 } });
    });

    // 1.20 was recorded with wireup turned off.
    if (!canUseLoopback(capture.version)) return;
    test("the wireup messages of both sides", () => {
      const sent = (side: Side, skippedBytes: number, types: number[]) => {
        const { uuid } = decodeAddress(bytesOf(side.workerAddress));
        const messages = wireupMessages(bytesOf(side.lane).subarray(skippedBytes));
        expect(messages).toMatchObject(
          types.map((type) => ({ type, errorMode, address: { uuid } })),
        );
        return messages[0]!;
      };
      const request = sent(client, LANE_OPENING_BYTES, [WireupType.Request, WireupType.Ack]);
      const invitation = sent(server, 0, [WireupType.PreRequest, WireupType.Reply]);
      expect([request.sourceId, request.destinationId]).toEqual([
        invitation.destinationId,
        invitation.sourceId,
      ]);
    });
  });
});
