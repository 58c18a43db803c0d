// A native sender's put into the addresses that a rendezvous gives it.
import { expect, it, onTestFinished } from "vitest";
import { FrameId } from "../../src/protocols/wire/frame-ids.js";
import { encodeFrame } from "../../src/wireup/handshake.js";
import { expectBytes, KIB, pattern } from "../support/bytes.js";
import { failure } from "../support/outcomes.js";
import { createBareWorker } from "./fuzz/bare-worker.js";
import { joinNative } from "./fuzz/live-peer.js";
import { ScriptedPipe } from "./fuzz/scripted-pipe.js";

const TAG = 1;
const LENGTH = 200 * KIB;
const HALF = LENGTH / 2;
const MESSAGE = pattern(LENGTH);

/** A receive that has matched an announced message, and has asked for a put. */
function awaitPut(room = LENGTH) {
  const { worker, clock } = createBareWorker();
  onTestFinished(() => clock.stop());
  const pipe = new ScriptedPipe();
  const peer = joinNative(worker, pipe);
  peer.learn({ putsOnRequest: true });
  const memory = new Uint8Array(LENGTH + 8);
  const controller = new AbortController();
  const options = { into: memory.subarray(0, room), signal: controller.signal };
  const receive = worker.tagRecv(TAG, options);
  let address;
  pipe.write = (bytes, start, end) => {
    const frame = Buffer.from(bytes.subarray(start, end));
    if (frame[0] === FrameId.RendezvousReady) address = frame.readBigUInt64LE(5 + 16);
    return end - start;
  };
  pipe.feed(
    encodeFrame(FrameId.RendezvousAnnounce, (out) =>
      out.u64(TAG).u64(peer.id).u64(1).u64(0).u64(LENGTH).u8(0),
    ),
  );
  const beginPut = (offset, length, on = pipe) =>
    on.feed(
      encodeFrame(FrameId.PutRequest, (out) =>
        out
          .u64(address + BigInt(offset))
          .u64(length)
          .u32(0),
      ),
    );
  return { peer, pipe, memory, controller, receive, beginPut };
}

it("completes the receive, also when it comes in parts", async () => {
  const { pipe, receive, beginPut } = awaitPut();
  for (const offset of [0, HALF]) {
    beginPut(offset, HALF);
    pipe.feed(MESSAGE.subarray(offset, offset + HALF));
  }
  expectBytes((await receive).data, MESSAGE);
});

it.each([
  ["is too long", 0, LENGTH + 1],
  ["starts past the end", LENGTH, 1],
  ["skips bytes", 1, 1],
  ["is to an address that was never given out", 2 ** 40, 1],
])("that %s ends the connection and writes nothing", async (_, offset, length) => {
  const { peer, pipe, memory, receive, beginPut } = awaitPut();
  beginPut(offset, length);
  pipe.feed(pattern(length));
  await failure(receive, peer.lifecycle.error.code);
  expectBytes(memory, new Uint8Array(memory.length));
});

it("writes nothing more once the receive is aborted, and is no fault", async () => {
  const { peer, pipe, memory, controller, receive, beginPut } = awaitPut();
  beginPut(0, HALF);
  pipe.feed(MESSAGE.subarray(0, 10));
  controller.abort();
  await expect(receive).rejects.toBe(controller.signal.reason);
  pipe.feed(MESSAGE.subarray(10, HALF));
  beginPut(HALF, HALF);
  pipe.feed(MESSAGE.subarray(HALF));
  expectBytes(memory.subarray(10), new Uint8Array(memory.length - 10));
  expect(peer.ended).toBe(false);
});

it("writes nothing once another lane has overtaken it", async () => {
  const { peer, pipe, memory, receive, beginPut } = awaitPut(LENGTH + 8);
  const otherPipe = new ScriptedPipe();
  otherPipe.attach(peer.addLane(otherPipe));
  beginPut(0, LENGTH);
  beginPut(0, LENGTH, otherPipe);
  otherPipe.feed(MESSAGE);
  await receive;
  pipe.feed(new Uint8Array(8).fill(1));
  expectBytes(memory, Buffer.concat([MESSAGE, new Uint8Array(8)]));
});

it("that is cut short fails the receive", async () => {
  const { pipe, receive, beginPut } = awaitPut();
  beginPut(0, LENGTH);
  pipe.feed(MESSAGE.subarray(0, HALF));
  pipe.end();
  await failure(receive, "UCS_ERR_CONNECTION_RESET");
});
