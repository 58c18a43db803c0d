// The queue of waiting messages, through the calls that use it, against a plain array.
import fc from "fast-check";
import { expect, test } from "vitest";
import { FrameId } from "../../src/protocols/wire/frame-ids.js";
import { createBareWorker } from "../reliability/fuzz/bare-worker.js";
import { joinUcxjs } from "../reliability/fuzz/live-peer.js";
import { ScriptedPipe } from "../reliability/fuzz/scripted-pipe.js";
import { expectBytes, pattern } from "../support/bytes.js";

const PEERS = 3;
const BYTES = pattern(80_000);
const tag = fc.constantFrom(0n, 1n, 2n, 0x101n, 1n << 60n);
const peer = fc.nat(PEERS - 1);
// The long ones fill chunks, and the longest is too long for a row.
const length = fc.constantFrom(0, 1, 8, 300, 40_000, 65_535, 70_000);
const arrival = fc.record({ peer, tag, length, count: fc.constantFrom(1, 1, 2, 9) });
const receive = fc.record({
  from: fc.option(peer, { nil: undefined }),
  tag,
  mask: fc.constantFrom(undefined, 0n, 1n, 0xffn),
  count: fc.constantFrom(1, 1, 3, 12),
});

function frameOf(tag, data) {
  const head = Buffer.alloc(13, FrameId.EagerOnly);
  head.writeUInt32LE(8 + data.length, 1);
  head.writeBigUInt64LE(tag, 5);
  return Buffer.concat([head, data]);
}

async function run(steps) {
  const { worker, clock } = createBareWorker();
  const pipes = Array.from({ length: PEERS }, () => new ScriptedPipe());
  const endpoints = pipes.map((pipe) => worker.parts.endpoints.of(joinUcxjs(worker, pipe)));
  const waiting = [];
  let sent = 0;
  for (const step of [...steps, { tag: 0n, mask: 0n, count: Infinity }]) {
    if ("length" in step) {
      // In one read, so that like frames are stored together.
      const frames = Array.from({ length: step.count }, (_, index) => {
        const start = sent++ % 4000;
        const data = BYTES.subarray(start, start + Math.max(0, step.length - index));
        waiting.push({ ...step, data });
        return frameOf(step.tag, data);
      });
      pipes[step.peer].feed(Buffer.concat(frames));
      continue;
    }
    for (let left = step.count; left > 0; left--) {
      await clock.sleep(0);
      const { from, tag, mask } = step;
      const receiver = endpoints[from] ?? worker;
      const index = waiting.findIndex(
        (message) =>
          (from ?? message.peer) === message.peer && ((message.tag ^ tag) & (mask ?? -1n)) === 0n,
      );
      if (index < 0) {
        expect(receiver.tagProbe(tag, { mask })).toBeUndefined();
        break;
      }
      const [expected] = waiting.splice(index, 1);
      const message = await receiver.tagRecv(tag, { mask });
      expect([message.tag, endpoints.indexOf(message.endpoint)]).toEqual([
        expected.tag,
        expected.peer,
      ]);
      expectBytes(message.data, expected.data);
    }
  }
  expect(worker.stats()).toMatchObject({ unexpectedMessages: 0, unexpectedBytes: 0 });
  clock.stop();
}

test("gives each receive the earliest message that matches, whole", async () => {
  const steps = fc.array(fc.oneof(arrival, arrival, receive), { maxLength: 60, size: "max" });
  await fc.assert(fc.asyncProperty(steps, run), { seed: 1, numRuns: 60 });
});

test("does so when thousands are taken from behind one that stays", async () => {
  const mixed = Array.from({ length: 3000 }, (_, index) => ({
    peer: index % 2,
    tag: BigInt(index % 2),
    length: 100,
    count: 1,
  }));
  await run([
    { peer: 2, tag: 0n, length: 1, count: 1 },
    ...mixed,
    { tag: 2n, count: 1 },
    { from: 0, tag: 0n, count: 1400 },
    { from: 1, tag: 1n, count: 1400 },
    { tag: 0n, count: 50 },
  ]);
});
