// ucxjs peers tell each other their tcp.maxReceiveFrameBytes, and keep to it.
import { describe, expect, test } from "vitest";
import { simulate, simulatedPair } from "../reliability/support.js";
import { expectBytes, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { collect, failure } from "../support/outcomes.js";

const SMALLEST = { tcp: { maxReceiveFrameBytes: 128 } };
const EAGER = pattern(50_000);
const RENDEZVOUS = pattern(270_000);
const HEADER = pattern(40, 2);

const tags =
  (data, options = {}, wrap = (bytes) => bytes) =>
  async ({ b, toB }) => {
    const sending = toB.tagSend(1, wrap(data), options);
    const [message] = await Promise.all([b.tagRecv(1), sending, toB.flush()]);
    expectBytes(message.data, data);
  };

const activeMessage =
  (data) =>
  async ({ b, toB }) => {
    const arriving = collect(1, (handler) => b.onAm(1, handler));
    await toB.amSend(1, data, { header: HEADER });
    await toB.flush();
    const [message] = await arriving;
    expectBytes(message.header, HEADER);
    expectBytes(message.data, data);
  };

/** Each sends its data towards `b`. */
const TRAFFIC = {
  "an eager tag message": tags(EAGER),
  "a synchronous one": tags(EAGER, { sync: true }),
  "a gathered one": tags(EAGER, {}, (bytes) => [bytes.subarray(0, 7), bytes.subarray(7)]),
  "a rendezvous": tags(RENDEZVOUS),
  "an eager active message": activeMessage(EAGER),
  "an active message by rendezvous": activeMessage(RENDEZVOUS),
  "stream bytes": async ({ toA, toB }) => {
    await toB.streamSend(EAGER);
    expectBytes(await toA.streamRecv({ length: EAGER.length }), EAGER);
  },
  "a put": async ({ b, toB }) => {
    const target = new Uint8Array(EAGER.length);
    await toB.remoteMemory(b.mapMemory(target)).put(0, EAGER);
    await toB.flush();
    expectBytes(target, EAGER);
  },
  "the answer to a get": async ({ a, toA }) => {
    expectBytes(await toA.remoteMemory(a.mapMemory(EAGER)).get(0, EAGER.length), EAGER);
  },
};

async function expectHeaderRefused(b, toB, protocol) {
  const arriving = collect(2, (handler) => b.onAm(1, handler));
  const sends = [
    toB.amSend(1, text("before")),
    toB.amSend(1, text("refused"), { header: pattern(1000), protocol }),
    toB.amSend(1, text("after")),
  ];
  expect((await failure(sends[1])).message).toContain("tcp.maxReceiveFrameBytes");
  await Promise.all([sends[0], sends[2], toB.flush()]);
  expect((await arriving).map(({ data }) => textOf(data))).toEqual(["before", "after"]);
}

describeLanes(
  "the smallest frame limit",
  ({ connect }) => {
    test.each(Object.keys(TRAFFIC))("passes %s", async (kind) => {
      await TRAFFIC[kind](await connect(SMALLEST));
    });

    test("passes every length around one frame", async () => {
      const { b, toB, toA } = await connect(SMALLEST);
      const lengths = Array.from({ length: 80 }, (_, index) => 60 + index);
      const arriving = collect(lengths.length, (handler) => b.onAm(1, handler));
      for (const length of lengths) {
        const data = EAGER.subarray(0, length);
        void toB.tagSend(1, data);
        void toB.tagSend(1, data, { sync: true });
        void toB.amSend(1, data, { header: HEADER });
        void toB.streamSend(data);
      }
      for (const length of lengths) {
        const data = EAGER.subarray(0, length);
        expectBytes((await toA.tagRecv(1)).data, data);
        expectBytes((await toA.tagRecv(1)).data, data);
        expectBytes(await toA.streamRecv({ length }), data);
      }
      expect((await arriving).map(({ length }) => length)).toEqual(lengths);
    });

    test.each(["eager", "rendezvous"])(
      "refuses only the %s send whose header cannot fit",
      async (protocol) => {
        const { b, toB } = await connect(SMALLEST);
        await expectHeaderRefused(b, toB, protocol);
      },
    );
  },
  (lane) => !lane.native && !lane.name.includes("by address"),
);

describe("a frame limit on one side only", () => {
  const limited = { tcp: { maxReceiveFrameBytes: 16384 } };

  test.each(Object.keys(TRAFFIC))("passes %s to a server", async (kind) => {
    await TRAFFIC[kind](await simulatedPair({ b: limited }));
  });

  test.each(Object.keys(TRAFFIC))("passes %s to a client", async (kind) => {
    const { a, b, toA, toB } = await simulatedPair({ a: limited });
    await TRAFFIC[kind]({ a: b, b: a, toA: toB, toB: toA });
  });

  test("passes the text of a fault, however long", async () => {
    const a = { ...SMALLEST, limits: { maxStreamBacklogBytes: 8 } };
    const { toA, toB } = await simulatedPair({ a });
    void toA.streamSend(pattern(16));
    const { message } = await failure(toA.close(), "UCS_ERR_TIMED_OUT");
    expect(message.length - toA.name.length).toBeGreaterThan(128);
    expect((await toB.closed).error).toMatchObject({
      code: "UCS_ERR_TIMED_OUT",
      message: expect.stringContaining("close made no progress"),
    });
  });

  describe.each(["tcp", "shm"] as const)("holds for sends queued before wireup over %s", (lane) => {
    async function dialling() {
      const simulation = simulate();
      const a = await simulation.createWorker({ transports: [lane] });
      const b = await simulation.createWorker({ transports: [lane], ...SMALLEST });
      const inbound = collect(1, (handler) => b.onEndpoint(handler));
      return { b, inbound, toB: await a.connect({ address: await b.getAddress() }) };
    }

    test("of every kind", async () => {
      const { b, toB, inbound } = await dialling();
      await Promise.all([
        TRAFFIC["an eager tag message"]({ b, toB }),
        TRAFFIC["a synchronous one"]({ b, toB }),
        TRAFFIC["a rendezvous"]({ b, toB }),
        TRAFFIC["an eager active message"]({ b, toB }),
        TRAFFIC["a put"]({ b, toB }),
        toB.streamSend(EAGER),
      ]);
      const [toA] = await inbound;
      expectBytes(await toA.streamRecv({ length: EAGER.length }), EAGER);
    });

    test("with a header that cannot fit", async () => {
      const { b, toB } = await dialling();
      await expectHeaderRefused(b, toB, undefined);
    });
  });
});
