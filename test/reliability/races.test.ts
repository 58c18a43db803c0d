// Orders of events that the seeded simulation has found, each cut down to its core.
import { describe, expect, it } from "vitest";
import { expectBytes, MIB, pattern } from "../support/bytes.js";
import { joinByAddress, joinByListener } from "../support/lanes.js";
import { collect, failure } from "../support/outcomes.js";
import type { SimulationOptions } from "../support/simulation/simulation.js";
import { NOTHING_HELD, simulate, simulatedPair } from "./support.js";

describe("a tag handler that waits for the rest of a message", () => {
  async function halfWay() {
    const pair = await simulatedPair({ link: { bytesPerMs: MIB / 100 } });
    const handled: number[] = [];
    const stop = pair.b.onTag(1, ({ length }) => handled.push(length));
    const earlier = pair.b.tagRecv(1);
    void pair.toB.tagSend(1, pattern(MIB));
    void pair.toB.tagSend(1, pattern(8));
    await pair.sleep(10);
    return { ...pair, handled, stop, earlier };
  }

  it("keeps it from a receive that is posted meanwhile", async () => {
    const { b, sleep, handled } = await halfWay();
    void b.tagRecv(1);
    await sleep(1000);
    expect(handled).toEqual([MIB, 8]);
  });

  it("passes it to the receives that wait, in order, when it is stopped", async () => {
    const { b, stop, earlier, handled } = await halfWay();
    const later = b.tagRecv(1);
    stop();
    expectBytes((await earlier).data, pattern(MIB));
    expectBytes((await later).data, pattern(8));
    expect(handled).toEqual([]);
  });
});

it("answers more gets at once than its limit on unexpected messages", async () => {
  const { b, toB } = await simulatedPair({ b: { limits: { maxUnexpectedMessages: 1 } } });
  const remote = toB.remoteMemory(b.mapMemory(pattern(MIB)));
  for (const data of await Promise.all([1, 2, 3].map(() => remote.get(0, MIB))))
    expectBytes(data, pattern(MIB));
});

it("joins a worker to its own listener in UCX's handshake", async () => {
  const worker = await simulate().createWorker({ extensions: false });
  const [client, server] = await joinByListener(worker, worker);
  await client.streamSend(pattern(8));
  await client.flush();
  expectBytes((await server.streamRecv())!, pattern(8));
});

it("holds nothing after close, although a fault is still on its way to a peer", async () => {
  const { simulation, a, b, toB, toA } = await simulatedPair();
  const region = b.mapMemory(new Uint8Array(8), { readOnly: true });
  await toB.remoteMemory(region).put(0, pattern(8));
  simulation.threadOf(a).freeze();
  await failure(toA.tagRecv(1), "UCS_ERR_INVALID_ADDR");
  await b.close();
  expect(simulation.resourcesOf(b)).toEqual(NOTHING_HELD);
});

describe("an endpoint that closes, by address in UCX's protocol,", () => {
  async function joined(options?: SimulationOptions) {
    const simulation = simulate(options);
    const a = await simulation.createWorker({ extensions: false, rendezvousThreshold: Infinity });
    const b = await simulation.createWorker({ extensions: false });
    const [toB, toA] = await joinByAddress(a, b);
    return { sleep: simulation.sleep, b, toB, toA };
  }

  it("still pairs with the one that its wireup request has crossed", async () => {
    const { toB, toA } = await joined();
    const sends = [toB.streamSend(pattern(8, 1)), toA.streamSend(pattern(8, 2))];
    // The close lasts until this is matched, and so until both streams are read.
    sends.push(toB.tagSend(1, pattern(8), { sync: true }), toB.close());
    expectBytes((await toA.streamRecv())!, pattern(8, 1));
    expectBytes((await toB.streamRecv())!, pattern(8, 2));
    await Promise.all([toA.tagRecv(1), ...sends]);
  });

  it("lets a message that is half-way arrive, since the sender's flush vouches for it", async () => {
    const { sleep, b, toB, toA } = await joined({ link: { bytesPerMs: MIB / 100 } });
    const flushed = toB.tagSend(1, pattern(MIB)).then(() => toB.flush());
    await sleep(50);
    await Promise.all([toA.close(), flushed]);
    expect(b.tagProbe(1)?.length).toBe(MIB);
  });

  it("keeps its active messages ahead of those that come afterwards", async () => {
    const { b, toB, toA } = await joined();
    await toB.amSend(1, pattern(1), { reply: false });
    await toB.flush();
    await toA.close();
    await toB.amSend(1, pattern(2), { reply: false });
    await toB.flush();
    const messages = await collect(2, (handler) => b.onAm(1, handler));
    expect(messages.map(({ length }) => length)).toEqual([1, 2]);
  });
});
