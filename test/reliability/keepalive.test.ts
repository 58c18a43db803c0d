import { describe, expect, it } from "vitest";
import { expectBytes, KIB, MIB, pattern } from "../support/bytes.js";
import { joinByAddress } from "../support/lanes.js";
import { failure, track } from "../support/outcomes.js";
import { PROTOCOLS, simulate, simulatedPair } from "./support.js";

const keepalive = { intervalMs: 1000, timeoutMs: 2000 };
const DEADLINE_MS = keepalive.intervalMs + keepalive.timeoutMs;
const A_LONG_TIME_MS = 10 * DEADLINE_MS;

describe.each(PROTOCOLS)("keepalive in $name", ({ extensions }) => {
  const connect = (options: Parameters<typeof simulatedPair>[0] = {}) =>
    simulatedPair({ ...options, both: { extensions, keepalive, ...options.both } });
  type Pair = Awaited<ReturnType<typeof connect>>;

  async function expectAlive({ toA, toB }: Pair): Promise<void> {
    const ends = [track(toA.closed), track(toB.closed)];
    await Promise.all([toA.flush(), toB.flush()]);
    expect(ends).toMatchObject([{ settled: false }, { settled: false }]);
  }

  const silences = [
    { what: "a cut link", start: (pair: Pair) => pair.partition() },
    { what: "a frozen peer", start: ({ simulation, b }: Pair) => simulation.threadOf(b).freeze() },
  ];

  describe.each(silences)("finds $what", ({ start }) => {
    // The silence begins at every phase of the timer, and on either side of a probe.
    it.each([0, 60, 124, 690, 810, 1001])(
      "on an endpoint that has been idle for %i ms",
      async (idleMs) => {
        const pair = await connect();
        await pair.toA.tagSend(1, pattern(8));
        await pair.toA.flush();
        const lastHeard = pair.simulation.now;
        await pair.sleep(idleMs);
        const cutAt = pair.simulation.now;
        start(pair);
        const { error } = await pair.toB.closed;
        expect(error?.code).toBe("UCS_ERR_ENDPOINT_TIMEOUT");
        expect(pair.simulation.now - cutAt).toBeLessThanOrEqual(DEADLINE_MS);
        expect(pair.simulation.now - lastHeard).toBeGreaterThan(keepalive.timeoutMs);
      },
    );

    it("with data in flight both ways, and settles every operation", async () => {
      const pair = await connect({ link: { bytesPerMs: 10 * KIB } });
      const { a, b, toA, toB, simulation } = pair;
      void b.tagRecv(1);
      void toA.tagSend(2, pattern(4 * MIB));
      const operations = [
        a.tagRecv(2),
        toB.tagSend(1, pattern(4 * MIB)),
        toB.tagSend(3, pattern(8), { sync: true }),
        toB.remoteMemory(b.mapMemory(pattern(4 * MIB))).get(0, 4 * MIB),
        toB.streamRecv(),
        toB.flush(),
      ];
      await pair.sleep(20);
      start(pair);
      // What a frozen peer's kernel still holds is a sign of life until it has arrived.
      const deadline = simulation.now + DEADLINE_MS + 30;
      await Promise.all(
        operations.map((operation) => failure(operation, "UCS_ERR_ENDPOINT_TIMEOUT")),
      );
      expect(simulation.now).toBeLessThanOrEqual(deadline);
      expect(a.stats().pending).toEqual([]);
    });
  });

  it("finds a frozen peer that was connected by address", async () => {
    const simulation = simulate();
    const [a, b] = await Promise.all(
      [0, 1].map(() => simulation.createWorker({ extensions, keepalive })),
    );
    const [toB] = await joinByAddress(a, b);
    await toB.ready;
    const frozenAt = simulation.now;
    simulation.threadOf(b).freeze();
    await failure(toB.tagRecv(1), "UCS_ERR_ENDPOINT_TIMEOUT");
    expect(simulation.now - frozenAt).toBeLessThanOrEqual(DEADLINE_MS);
  });

  it("leaves an idle peer alone, whose own keepalive is off", async () => {
    const pair = await connect({ b: { keepalive: { intervalMs: Infinity } } });
    await pair.sleep(A_LONG_TIME_MS);
    await expectAlive(pair);
    expect(pair.simulation.resourcesOf(pair.b).timers).toBe(0);
  });

  it("by default tolerates a peer that computes for a minute", async () => {
    const pair = await connect({ both: { keepalive: undefined } });
    await pair.sleep(19_000);
    pair.simulation.threadOf(pair.b).freeze();
    await pair.sleep(60_000);
    pair.simulation.threadOf(pair.b).thaw();
    await pair.sleep(200_000);
    await expectAlive(pair);
  });

  it.each([0, 500, 760, 875.01, 1000])(
    "never blames a peer for our own stall, %i ms after it was heard",
    async (idleMs) => {
      const pair = await connect({ b: { keepalive: { intervalMs: Infinity } } });
      const thread = pair.simulation.threadOf(pair.a);
      await pair.sleep(idleMs);
      thread.freeze();
      await pair.sleep(A_LONG_TIME_MS);
      thread.thaw();
      await pair.sleep(A_LONG_TIME_MS);
      await expectAlive(pair);
    },
  );

  it("never blames a peer for back-pressure, in either direction", async () => {
    const limits = { maxUnexpectedBytes: 64 * KIB };
    const pair = await connect({ both: { limits }, link: { bufferBytes: 32 * KIB } });
    const sends = Array.from({ length: 100 }, (_, index) =>
      pair.toB.tagSend(1, pattern(8 * KIB, index)),
    );
    const sent = track(Promise.all(sends));
    await pair.sleep(A_LONG_TIME_MS);
    // `a` was held back and `b` held it back, and each has judged the other all along.
    expect(sent.settled).toBe(false);
    for (let index = 0; index < 100; index++)
      expectBytes((await pair.b.tagRecv(1)).data, pattern(8 * KIB, index));
    await expectAlive(pair);
  });

  it("never blames a peer when both hold each other back", async () => {
    const limits = { maxUnexpectedBytes: 64 * KIB };
    const pair = await connect({ both: { limits }, link: { bufferBytes: 32 * KIB } });
    for (let index = 0; index < 100; index++)
      for (const endpoint of [pair.toA, pair.toB]) void endpoint.tagSend(1, pattern(8 * KIB));
    await pair.sleep(A_LONG_TIME_MS);
    for (const worker of [pair.a, pair.b]) {
      for (let index = 0; index < 100; index++) await worker.tagRecv(1);
      await pair.sleep(A_LONG_TIME_MS);
    }
    await expectAlive(pair);
  });

  it.each([
    ["by rendezvous", 0],
    ["eagerly", Infinity],
  ])("never blames a peer for a slow transfer, sent %s", async (_, rendezvousThreshold) => {
    const pair = await connect({ both: { rendezvousThreshold }, link: { bytesPerMs: 200 } });
    const [{ data }] = await Promise.all([
      pair.b.tagRecv(1),
      pair.toB.tagSend(1, pattern(4 * MIB)),
    ]);
    expect(pair.simulation.now).toBeGreaterThan(5 * DEADLINE_MS);
    expectBytes(data, pattern(4 * MIB));
    await expectAlive(pair);
  });

  it("never blames a peer for a slow put", async () => {
    const pair = await connect({ link: { bytesPerMs: 200 } });
    const bytes = new Uint8Array(4 * MIB);
    await pair.toB.remoteMemory(pair.b.mapMemory(bytes)).put(0, pattern(4 * MIB));
    await expectAlive(pair);
    expectBytes(bytes, pattern(4 * MIB));
  });

  it("never blames a peer for a slow run of small messages that each arrive whole", async () => {
    const link = { bytesPerMs: 250, splitChance: 0, bufferBytes: 2_000_000, latencyMs: 0 };
    const pair = await connect({ link });
    let received = 0;
    pair.b.onTag(1, () => received++);
    for (let index = 0; index < 3000; index++) await pair.toB.tagSend(1, new Uint8Array(1000 - 13));
    await expectAlive(pair);
    expect(received).toBe(3000);
  });

  it('sends nothing and waits for ever in error mode "none", where a reset still ends the endpoint', async () => {
    const pair = await connect({ connect: { errorMode: "none" } });
    const { framesSent } = pair.a.stats();
    const repair = pair.partition();
    await pair.sleep(A_LONG_TIME_MS);
    expect(pair.a.stats()).toMatchObject({ framesSent, endpoints: 1 });
    expect(pair.simulation.resourcesOf(pair.a).timers).toBe(0);
    repair();
    for (const link of pair.simulation.network.links) link.reset();
    await failure(pair.toB.tagRecv(1), "UCS_ERR_CONNECTION_RESET");
  });
});
