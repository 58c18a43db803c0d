// What a peer can make a worker hold by lying, or by not doing its part.
import { describe, expect, it, onTestFinished } from "vitest";
import { FrameId } from "../../src/protocols/wire/frame-ids.js";
import { encodeFrame } from "../../src/wireup/handshake.js";
import { KIB, MIB } from "../support/bytes.js";
import { failure } from "../support/outcomes.js";
import { createBareWorker } from "./fuzz/bare-worker.js";
import { ENDPOINT } from "./fuzz/frame-samples.js";
import { joinNative, joinUcxjs, type Join } from "./fuzz/live-peer.js";
import { ScriptedPipe } from "./fuzz/scripted-pipe.js";
import { bufferMemory } from "./support.js";

const GIB = 1024 * MIB;
const TAG = 1;

function connect(join: Join) {
  const { worker, clock } = createBareWorker();
  const pipe = new ScriptedPipe();
  onTestFinished(() => clock.stop());
  const peer = join(worker, pipe);
  /** How much the worker allocates for these frames. */
  const cost = (frames: Uint8Array[]): number => {
    const before = bufferMemory();
    for (const frame of frames) pipe.feed(frame);
    return bufferMemory() - before;
  };
  return { worker, peer, cost };
}

const firstFragment = (length: number, id = 1) =>
  encodeFrame(FrameId.EagerFirst, (out) => out.u64(TAG).u64(length).u64(id).u8(0));
const announcement = (length: number, request = 1) =>
  encodeFrame(FrameId.RendezvousAnnounce, (out) =>
    out.u64(TAG).u64(ENDPOINT).u64(request).u64(0).u64(length).u8(0),
  );

describe.each([
  { kind: "ucxjs", join: joinUcxjs },
  { kind: "native", join: joinNative },
])("a $kind peer", ({ join }) => {
  it("commits no memory by announcing many long messages", () => {
    const { worker, cost } = connect(join);
    const frames = Array.from({ length: 100 }, (_, id) => [
      firstFragment(GIB, id),
      announcement(GIB, id + 1),
    ]);
    expect(cost(frames.flat())).toBeLessThan(MIB);
    expect(worker.stats().unexpectedMessages).toBe(200);
  });

  it("commits one step of memory by starting a long message that a receive has matched", () => {
    const { worker, cost } = connect(join);
    void worker.tagRecv(TAG);
    const piece = encodeFrame(FrameId.RendezvousData, (out) => out.u64(3).u64(0).u8(0));
    expect(cost([announcement(GIB), piece])).toBeLessThan(5 * MIB);
    expect(worker.stats().pending).toMatchObject([
      { waitingFor: "the rest of its data", bytes: GIB },
    ]);
  });

  it.each([firstFragment, announcement])(
    "gets a receive refused at once by a length over the limit: %o",
    async (frame) => {
      const { worker, cost } = connect(join);
      const receive = worker.tagRecv(TAG);
      expect(cost([frame(2 ** 50)])).toBeLessThan(MIB);
      expect(await failure(receive, "UCS_ERR_EXCEEDS_LIMIT")).toMatchObject({ length: 2 ** 50 });
    },
  );

  it("cannot store fragments by sending those of a refused message out of order", () => {
    const { peer, cost } = connect(join);
    const data = new Uint8Array(7 * KIB);
    const fragments = Array.from({ length: 1000 }, (_, index) =>
      encodeFrame(FrameId.EagerMiddle, (out) =>
        out
          .u64(1)
          .u64((index + 1) * data.length)
          .raw(data),
      ),
    );
    expect(cost([firstFragment(2 ** 50), ...fragments])).toBeLessThan(2 * MIB);
    expect(peer.ended).toBe(false);
  });

  it("ends its connection, and nothing else, with the header of a huge frame", () => {
    const { peer, cost } = connect(join);
    expect(cost([Uint8Array.of(FrameId.EagerOnly, 0xff, 0xff, 0xff, 0x7f)])).toBeLessThan(MIB);
    expect(peer.lifecycle.error?.message).toContain("tcp.maxReceiveFrameBytes");
  });
});

it("a ucxjs peer that ignores its credit fails at the hard limit", () => {
  const { worker, clock } = createBareWorker({ limits: { maxUnexpectedBytes: 64 * KIB } });
  const pipe = new ScriptedPipe();
  const peer = joinUcxjs(worker, pipe);
  const frame = encodeFrame(FrameId.EagerOnly, (out) => out.u64(TAG).raw(new Uint8Array(4 * KIB)));
  for (let count = 0; count < 1000; count++) pipe.feed(frame);
  clock.stop();
  expect(peer.lifecycle.error?.message).toContain("ignored its credit");
  expect(worker.stats().unexpectedBytes).toBeLessThanOrEqual(2 * 64 * KIB + 2 * MIB + 4 * KIB);
});
