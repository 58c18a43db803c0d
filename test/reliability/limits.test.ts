import { describe, expect, it } from "vitest";
import type { Endpoint } from "../../src/worker/endpoint.js";
import { expectBytes, KIB, MIB, pattern } from "../support/bytes.js";
import { joinByListener } from "../support/lanes.js";
import { collect, failure, track } from "../support/outcomes.js";
import { dialRaw, PROTOCOLS, simulate, simulatedPair } from "./support.js";

const LIMIT = 64 * KIB;
const COUNT = 200;
const link = { bufferBytes: 16 * KIB };
const message = (index: number) => pattern(4 * KIB, index);
const MESSAGES = Array.from({ length: COUNT }, (_, index) => message(index));

function flood(send: (data: Uint8Array) => Promise<void>) {
  return track(Promise.all(MESSAGES.map(send)));
}

async function expectFloodOfTags(endpoint: Endpoint): Promise<void> {
  for (const sent of MESSAGES) expectBytes((await endpoint.tagRecv(1)).data, sent);
}

describe.each(PROTOCOLS)("in $name", ({ extensions }) => {
  /** Credit stops a ucxjs peer exactly; a pause takes effect after the read in progress. */
  const slack = extensions ? 0 : link.bufferBytes + 4 * KIB;
  const connect = (limits: object) => simulatedPair({ link, both: { extensions }, b: { limits } });

  function expectAtLimit(bytes: number): void {
    expect(bytes).toBeGreaterThanOrEqual(LIMIT);
    expect(bytes).toBeLessThanOrEqual(LIMIT + slack);
  }

  it("maxUnexpectedBytes slows that peer alone, and loses nothing", async () => {
    const { simulation, sleep, b, toA, toB } = await connect({ maxUnexpectedBytes: LIMIT });
    const sent = flood((data) => toB.tagSend(1, data));
    await sleep(100);
    expectAtLimit(b.stats().unexpectedBytes);
    expect(sent.settled).toBe(false);

    const [other] = await joinByListener(await simulation.createWorker({ extensions }), b);
    await other.tagSend(2, message(0));
    expectBytes((await b.tagRecv(2)).data, message(0));
    await expectFloodOfTags(toA);
    await sent.promise;
  });

  it("maxUnexpectedMessages does the same by count", async () => {
    const { sleep, b, toA, toB } = await connect({ maxUnexpectedMessages: LIMIT / (4 * KIB) });
    flood((data) => toB.tagSend(1, data));
    await sleep(100);
    expectAtLimit(b.stats().unexpectedMessages * 4 * KIB);
    await expectFloodOfTags(toA);
  });

  it("maxStreamBacklogBytes holds a stream back, and a longer read still finishes", async () => {
    const { sleep, b, toA, toB } = await connect({ maxStreamBacklogBytes: LIMIT });
    flood((data) => toB.streamSend(data));
    await sleep(100);
    expectAtLimit(b.stats().streamBacklogBytes);
    expectBytes((await toA.streamRecv({ length: COUNT * 4 * KIB }))!, Buffer.concat(MESSAGES));
  });

  it("maxAmBacklogBytes holds back messages that have no handler yet", async () => {
    const { sleep, b, toB } = await connect({ maxAmBacklogBytes: LIMIT });
    flood((data) => toB.amSend(1, data));
    await sleep(100);
    expectAtLimit(b.stats().amBacklogBytes);
    const received = await collect(COUNT, (handler) => b.onAm(1, handler));
    received.forEach(({ data }, index) => expectBytes(data, MESSAGES[index]));
  });

  it("maxAmBacklogBytes also bounds what handlers are working on", async () => {
    const { sleep, b, toB } = await connect({ maxAmBacklogBytes: LIMIT });
    let handled = 0;
    b.onAm(1, () => (handled++, sleep(1000)));
    const sent = flood((data) => toB.amSend(1, data));
    await sleep(999);
    expect(handled * 4 * KIB).toBe(LIMIT);
    expect(sent.settled).toBe(false);
    await sleep(20_000);
    expect(handled).toBe(COUNT);
  });

  it("maxSendQueueBytes bounds what an awaited loop copies for a peer that does not read", async () => {
    const { simulation, sleep, a, b, toA, toB } = await simulatedPair({
      link,
      both: { extensions, limits: { maxSendQueueBytes: 2 * LIMIT } },
    });
    simulation.threadOf(b).freeze();
    const loop = (async () => {
      for (const data of MESSAGES) await toB.tagSend(1, data);
    })();
    await sleep(100);
    expect(a.stats().sendQueueBytes).toBeGreaterThan(LIMIT);
    expect(a.stats().sendQueueBytes).toBeLessThanOrEqual(2 * LIMIT + 64);
    expect(a.stats().pending).toMatchObject([{ waitingFor: "room in the transport" }]);
    simulation.threadOf(b).thaw();
    await Promise.all([loop, expectFloodOfTags(toA)]);
  });

  it("warns once when a limit strands a posted receive, which finishes when the way is cleared", async () => {
    const { simulation, sleep, b, toA, toB } = await connect({ maxUnexpectedBytes: LIMIT });
    flood((data) => toB.tagSend(1, data));
    void toB.tagSend(2, message(0));
    await sleep(10_000);
    expect(simulation.warnings).toEqual([]);
    const wanted = b.tagRecv(2);
    await sleep(10_000);
    expect(simulation.warnings).toMatchObject([
      {
        code: "UCS_ERR_EXCEEDS_LIMIT",
        message: expect.stringContaining("limits.maxUnexpectedBytes"),
      },
    ]);
    await expectFloodOfTags(toA);
    expectBytes((await wanted).data, message(0));
  });

  it("notices the death of a peer that it is holding back", async () => {
    const { simulation, sleep, a, toA, toB } = await connect({ maxUnexpectedBytes: LIMIT });
    flood((data) => toB.tagSend(1, data));
    await sleep(100);
    await a.close({ force: true });
    const diedAt = simulation.now;
    await toA.closed;
    expect(simulation.now - diedAt).toBeLessThan(1000);
    expectBytes((await toA.tagRecv(1)).data, message(0));
  });

  it.each([
    ["eager", Infinity],
    ["rendezvous", 0],
  ])(
    "maxMessageBytes refuses a longer %s message, and the next is intact",
    async (_, rendezvousThreshold) => {
      const { b, toB } = await simulatedPair({
        both: { extensions, rendezvousThreshold },
        b: { limits: { maxMessageBytes: LIMIT } },
      });
      const first = b.tagRecv(1);
      const tooLong = toB.tagSend(1, pattern(LIMIT + 1));
      void toB.tagSend(1, pattern(LIMIT));
      // Only a ucxjs sender knows the limit beforehand.
      expect(await failure(extensions ? tooLong : first, "UCS_ERR_EXCEEDS_LIMIT")).toMatchObject({
        length: LIMIT + 1,
      });
      expectBytes((await (extensions ? first : b.tagRecv(1))).data, pattern(LIMIT));
    },
  );

  it("maxPendingRequests refuses further clients until one is answered", async () => {
    const simulation = simulate();
    const server = await simulation.createWorker({ limits: { maxPendingRequests: 2 } });
    const client = await simulation.createWorker({ extensions });
    const listener = await server.listen();
    const { port } = listener;
    const waiting = [client.connect({ port }), client.connect({ port })];
    await simulation.sleep(10);
    await failure(client.connect({ port }), "UCS_ERR_REJECTED");
    expect(server.stats().pendingRequests).toBe(2);
    await listener.accept();
    waiting.push(client.connect({ port }));
    await Promise.all([listener.accept(), listener.accept(), ...waiting]);
    expect(server.stats()).toMatchObject({ pendingRequests: 0, endpoints: 3 });
  });

  it("maxPendingRequests drops the oldest silent connection, so strays cannot lock a client out", async () => {
    const simulation = simulate();
    const server = await simulation.createWorker({ limits: { maxPendingRequests: 2 } });
    const listener = await server.listen();
    const strays = [];
    while (strays.push(await dialRaw(simulation, listener.port)) < 3) await simulation.sleep(1);
    await simulation.sleep(1);
    expect(strays.map(({ ended }) => ended)).toEqual([true, false, false]);
    const client = await simulation.createWorker({ extensions });
    await Promise.all([client.connect({ port: listener.port }), listener.accept()]);
  });

  it("maxDepartedBytes refuses new peers until what others have left is read", async () => {
    const { a, b, toB, toA } = await connect({ maxDepartedBytes: LIMIT });
    await toB.tagSend(1, pattern(2 * LIMIT));
    await Promise.all([toB.close(), toA.closed]);
    await failure(a.connect({ port: (await b.listen()).port }), "UCS_ERR_REJECTED");
    expectBytes((await b.tagRecv(1)).data, pattern(2 * LIMIT));
    await joinByListener(a, b);
  });
});

describe("a ucxjs peer without tag credit", () => {
  it("goes on with every other kind of traffic, in both directions", async () => {
    const { sleep, a, b, toA, toB } = await simulatedPair({
      link,
      b: { limits: { maxUnexpectedBytes: LIMIT } },
    });
    const matchedLate = toB.tagSend(2, pattern(MIB));
    const sent = flood((data) => toB.tagSend(1, data));
    await sleep(100);

    await Promise.all([b.tagRecv(2), matchedLate]);
    await Promise.all([toB.streamSend(message(0)), toA.streamRecv({ length: 4 * KIB })]);
    await Promise.all([toB.amSend(1, pattern(MIB)), collect(1, (handler) => b.onAm(1, handler))]);
    await toB.remoteMemory(b.mapMemory(new Uint8Array(8))).atomic64("add", 0, 1);
    await Promise.all([toA.tagSend(1, pattern(MIB), { sync: true }), a.tagRecv(1), toA.flush()]);
    expect(sent.settled).toBe(false);
  });

  it("sends a message that is longer than the whole limit by rendezvous", async () => {
    const { b, toB, sleep } = await simulatedPair({
      a: { rendezvousThreshold: Infinity },
      b: { limits: { maxUnexpectedBytes: LIMIT } },
    });
    void toB.tagSend(1, pattern(MIB));
    await sleep(10);
    expect(b.stats()).toMatchObject({ unexpectedMessages: 1, unexpectedBytes: 0 });
    expectBytes((await b.tagRecv(1)).data, pattern(MIB));
  });
});

describe("a native peer that is past its limit and owes us an answer", () => {
  const connect = () =>
    simulatedPair({
      link,
      both: { extensions: false },
      b: { limits: { maxUnexpectedBytes: LIMIT } },
    });

  it("is read on until the answer has come, and is then paused again", async () => {
    const { sleep, toA, toB } = await connect();
    const sent = flood((data) => toB.tagSend(1, data));
    await sleep(100);
    await toA.tagSend(1, message(0));
    await toA.flush();
    await sleep(100);
    expect(sent.settled).toBe(false);
    await expectFloodOfTags(toA);
  });

  it("fails at the hard limit if the answer never comes", async () => {
    const { b, toA, toB } = await connect();
    const unmatched = toA.tagSend(1, message(0), { sync: true });
    for (let round = 0; round < 5; round++) flood((data) => toB.tagSend(1, data));
    const error = await failure(unmatched, "UCS_ERR_EXCEEDS_LIMIT");
    expect(error.message).toContain("limits.maxUnexpectedBytes");
    expect(b.stats().unexpectedBytes).toBeLessThanOrEqual(2 * LIMIT + 2 * MIB + 4 * KIB);
    await expectFloodOfTags(toA);
  });
});
