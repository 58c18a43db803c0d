import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Reader } from "../../src/base/reader.js";
import { toU64 } from "../../src/base/u64.js";
import { encode } from "../../src/base/writer.js";
import { FrameId } from "../../src/protocols/wire/frame-ids.js";
import { FRAME_HEADER_BYTES } from "../../src/transports/frame-parser.js";
import {
  readWorkerAddress,
  WORKER_FORM,
  writeAddress,
} from "../../src/wireup/address/packed-address.js";
import { encodeHello, readHello } from "../../src/wireup/extended/greeting.js";
import { encodeFrame } from "../../src/wireup/handshake.js";
import { decodeOffer, encodeOffer } from "../../src/wireup/native/listener-message.js";
import { MESSAGE_BYTES, TAGS } from "./fuzz/frame-samples.js";
import { feedLivePeer, joinUcxjs } from "./fuzz/live-peer.js";
import { mutate } from "./fuzz/mutation.js";
import { judge } from "./fuzz/target.js";
import { TARGETS } from "./fuzz/targets.js";

const SEEDED = { seed: 1, numRuns: 600 };

describe.each(TARGETS)("the parser of $name", (target) => {
  it("takes or refuses every damaged input with a UcxError, in bounded memory", async () => {
    const edit = fc.record({ kind: fc.nat(), position: fc.nat(), value: fc.nat() });
    const damaged = fc
      .tuple(fc.constantFrom(...target.samples), fc.array(edit, { maxLength: 4 }))
      .map(([sample, edits]) => mutate(sample, edits));
    const inputs = fc.oneof(
      { arbitrary: damaged, weight: 5 },
      { arbitrary: fc.uint8Array(), weight: 1 },
    );
    const verdicts = new Set<string>();
    await fc.assert(
      fc.asyncProperty(inputs, async (input) => void verdicts.add(await judge(target, input))),
      SEEDED,
    );
    expect(verdicts).toEqual(new Set(["taken", "refused"]));
  });
});

describe("decoding gives back what was encoded", () => {
  const word = fc.bigInt(0n, 2n ** 64n - 1n);
  const id = fc.bigInt(1n, 2n ** 64n - 1n).map(toU64);
  const port = fc.nat(0xffff);
  const errorMode = fc.constantFrom("peer" as const, "none" as const);
  const short = (maxLength: number) => fc.uint8Array({ maxLength });
  const endpoint = fc.record({ lane: fc.nat(63), address: short(20) });
  const entry = fc.record({
    checksum: port,
    device: short(31),
    iface: short(63),
    endpoints: fc.array(endpoint, { maxLength: 3 }),
  });
  const address = fc.record({
    uuid: word,
    clientId: fc.option(word, { nil: undefined }),
    entries: fc.array(entry, { maxLength: 5 }),
  });

  it("for an address", () => {
    const property = fc.property(address, (given) => {
      expect(
        readWorkerAddress(encode((out) => writeAddress(out, given, WORKER_FORM))),
      ).toMatchObject(given);
    });
    fc.assert(property, SEEDED);
  });

  it("for a listener offer", () => {
    const offer = fc.record({
      version: fc.constantFrom(1 as const, 2 as const),
      endpointId: id,
      errorMode,
      clientId: fc.option(word, { nil: undefined }),
      port,
      laneKey: id,
      laneIndex: fc.nat(63),
    });
    const property = fc.property(offer, (given) => {
      expect(decodeOffer(encodeOffer(given))).toMatchObject(given);
    });
    fc.assert(property, SEEDED);
  });

  it("for a greeting", () => {
    const limit = fc.maxSafeNat().map((value) => Math.max(1, value));
    const limits = fc.record({
      maxMessageBytes: limit,
      maxUnexpectedMessages: limit,
      maxUnexpectedBytes: limit,
      maxAmBacklogBytes: limit,
      maxStreamBacklogBytes: limit,
    });
    const hello = fc.record({
      errorMode,
      targetUuid: word,
      serial: port,
      secret: fc.uint8Array({ maxLength: 16 }),
      ticket: id,
      terms: fc.record({
        limits,
        maxFrameBytes: fc.integer({ min: 128, max: 2 ** 30 }),
        name: fc.option(fc.stringMatching(/^[ -~é]{1,127}$/), { nil: undefined }),
        uuid: word,
      }),
      address,
    });
    const property = fc.property(hello, (given) => {
      const frame = encodeHello(given);
      expect(readHello(frame[0], new Reader(frame.subarray(FRAME_HEADER_BYTES)))).toMatchObject(
        given,
      );
    });
    fc.assert(property, SEEDED);
  });
});

it.each(Object.entries(TAGS))(
  "a synchronous message with an impossible id leaves nothing behind, if its tag is %s",
  async (_, tag) => {
    const first = encodeFrame(FrameId.EagerSyncFirst, (out) =>
      out
        .u64(tag)
        .u64(MESSAGE_BYTES)
        .u64(77)
        .u64(3)
        .u64(2n ** 63n)
        .u64(0),
    );
    await expect(feedLivePeer(joinUcxjs, first)).rejects.toThrow("too large, or in use");
  },
);
