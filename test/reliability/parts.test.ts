// A native receiver that asks for a message in parts, as it does for a buffer on a GPU.
import { expect, it, onTestFinished } from "vitest";
import { FrameId } from "../../src/protocols/wire/frame-ids.js";
import { writeSeparately } from "../../src/transports/pipe.js";
import { encodeFrame } from "../../src/wireup/handshake.js";
import { expectBytes, KIB, pattern } from "../support/bytes.js";
import { failure } from "../support/outcomes.js";
import { createBareWorker } from "./fuzz/bare-worker.js";
import { joinNative } from "./fuzz/live-peer.js";
import { ScriptedPipe } from "./fuzz/scripted-pipe.js";

const PART = 100 * KIB;
const MESSAGE = pattern(3 * PART);
const [HOST, CUDA] = [0, 1];
const ADDRESS = 2 ** 32;

/** A send that has been announced. Part `n` is received by request `n + 1`. */
async function announce() {
  const { worker, clock } = createBareWorker();
  onTestFinished(() => clock.stop());
  const pipe = new ScriptedPipe();
  const chunks: Buffer[] = [];
  pipe.write = (bytes, start, end) => {
    chunks.push(Buffer.from(bytes.subarray(start, end)));
    return end - start;
  };
  pipe.writeBoth = (head, tail) => writeSeparately(pipe, head, tail);
  const peer = joinNative(worker, pipe);
  await clock.sleep(1);
  chunks.length = 0;
  const controller = new AbortController();
  const data = MESSAGE.slice();
  const endpoint = worker.parts.endpoints.of(peer);
  const send = endpoint.tagSend(1, data, { signal: controller.signal });
  await clock.sleep(1);
  const sender = Buffer.concat(chunks.splice(0)).readBigUInt64LE(5 + 16);

  async function ask(part: number, memoryType = HOST, size = PART) {
    const start = part * PART;
    pipe.feed(
      encodeFrame(FrameId.RendezvousReady, (out) => {
        out.u64(sender).u64(part + 1);
        out.u64(ADDRESS + start).u64(size);
        out.u64(start).u64(0).u8(memoryType);
      }),
    );
    await clock.sleep(1);
  }
  return { peer, data, send, controller, ask, received: () => receive(Buffer.concat(chunks)) };
}

/** What a receiver makes of the frames: its memory, and the parts that it is told were put. */
function receive(bytes: Buffer) {
  const memory = Buffer.alloc(MESSAGE.length);
  const written: number[][] = [];
  for (let at = 0; at < bytes.length;) {
    const id = bytes[at];
    const frame = bytes.subarray(at + 5, (at += 5 + bytes.readUInt32LE(at + 1)));
    const field = (offset: number) => Number(frame.readBigUInt64LE(offset));
    if (id === FrameId.RendezvousData) frame.copy(memory, (field(0) - 1) * PART + field(8), 16);
    else if (id === FrameId.RendezvousWritten) written.push([field(0), field(9)]);
    else if (id === FrameId.PutRequest && field(8) > 0)
      bytes.copy(memory, field(0) - ADDRESS, at, (at += field(8)));
  }
  return { memory, written };
}

it.each([
  { order: [0, 1, 2], memoryType: HOST },
  { order: [2, 0, 1], memoryType: HOST },
  { order: [0, 2, 1], memoryType: CUDA },
])("gets the parts $order, in memory of type $memoryType", async ({ order, memoryType }) => {
  const { send, ask, received } = await announce();
  for (const part of order) await ask(part, memoryType);
  await send;
  const { memory, written } = received();
  expectBytes(memory, MESSAGE);
  expect(written).toEqual(memoryType === HOST ? [1, 2, 3].map((request) => [request, PART]) : []);
});

it("gets the rest from a copy if the send is aborted between two parts", async () => {
  const { data, send, controller, ask, received } = await announce();
  await ask(0);
  controller.abort();
  await expect(send).rejects.toBe(controller.signal.reason);
  data.fill(0);
  for (const part of [1, 2]) await ask(part);
  expectBytes(received().memory, MESSAGE);
});

it.each([
  ["has been sent", 0, PART],
  ["ends past the message", 2, PART + 1],
  ["is empty", 1, 0],
])("loses the connection if it asks for a part that %s", async (_, part, size) => {
  const { peer, send, ask } = await announce();
  await ask(0);
  await ask(part, HOST, size);
  expect(peer.lifecycle.error.message).toContain("not on offer");
  await failure(send, peer.lifecycle.error.code);
});
