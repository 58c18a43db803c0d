// A program can transfer a buffer at any time. That fails the call that uses it, and nothing else.
import { expect, test } from "vitest";
import { expectBytes, MIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes, untilUnderWay } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";

const transfer = ({ buffer }) => structuredClone(buffer, { transfer: [buffer] });
const SHAPES = [
  ["one buffer", (bytes) => bytes],
  ["a list", (bytes) => [new Uint8Array(1), bytes]],
];

describeLanes("a transferred buffer", ({ connect, native }) => {
  async function expectToFailAlone(call, { toA, toB }) {
    expect((await failure(call, "UCS_ERR_INVALID_PARAM")).message).toContain("transferred");
    await toB.tagSend(9, text("alive"));
    expect(textOf((await toA.tagRecv(9)).data)).toBe("alive");
  }

  test.each([8, MIB])("of a posted receive leaves a message of %i to the next", async (size) => {
    const pair = await connect();
    const into = new Uint8Array(size);
    const [lost, next] = [pair.b.tagRecv(1, { into }), pair.b.tagRecv(1)];
    transfer(into);
    await pair.toB.tagSend(1, pattern(size));
    expectBytes((await next).data, pattern(size));
    await expectToFailAlone(lost, pair);
  });

  test.each(SHAPES)("of a receive into %s that is part-way", async (_, shape) => {
    const pair = await connect({ rendezvousThreshold: Infinity });
    const into = new Uint8Array(48 * MIB);
    const receiving = pair.b.tagRecv(1, { into: shape(into) });
    const sending = pair.toB.tagSend(1, new Uint8Array(48 * MIB));
    await untilUnderWay(pair.a, pair.toA);
    transfer(into);
    await expectToFailAlone(receiving, pair);
    await sending;
  });

  test.each(SHAPES)("of a matched rendezvous and a get into %s", async (_, shape) => {
    const pair = await connect();
    const remote = pair.toA.remoteMemory(pair.a.mapMemory(new Uint8Array(2 * MIB)));
    const sending = pair.toB.tagSend(1, pattern(MIB));
    await pair.announced();
    const into = new Uint8Array(MIB);
    const calls = [pair.b.tagRecv(1, { into: shape(into) }), remote.get(0, shape(into))];
    transfer(into);
    for (const call of calls) await expectToFailAlone(call, pair);
    await sending;
  });

  test.each(SHAPES)("of a stream read into %s that is part-way", async (_, shape) => {
    const pair = await connect();
    const into = new Uint8Array(10);
    const reading = pair.toA.streamRecv({ into: shape(into) });
    await pair.toB.streamSend(text("abcd"));
    await pair.toB.flush();
    transfer(into);
    await pair.toB.streamSend(text("efgh"));
    await expectToFailAlone(reading, pair);
    expect(textOf(await pair.toA.streamRecv())).toMatch(/^(abcd)?efgh$/);
  });

  test("of a send that is still queued", async () => {
    const pair = await connect({ rendezvousThreshold: Infinity });
    const [ahead, data] = [pair.toB.tagSend(1, new Uint8Array(24 * MIB)), new Uint8Array(8)];
    const sending = pair.toB.tagSend(9, data);
    transfer(data);
    await expectToFailAlone(sending, pair);
    await ahead;
  });

  test("of an announced send fails its receive too, and towards native the endpoint", async () => {
    const pair = await connect();
    const data = new Uint8Array(MIB);
    const sending = pair.toB.tagSend(1, data);
    transfer(data);
    const receiving = pair.toA.tagRecv(1);
    if (native) {
      await failure(receiving, "UCS_ERR_CONNECTION_RESET");
      expect((await failure(sending)).message).toContain("transferred");
      return;
    }
    await expectToFailAlone(sending, pair);
    expect((await failure(receiving)).message).toContain("the sender lost the buffer");
  });
});
