// Work that is spread over many peers has to leave the event loop its turns, as that of one peer does.
import { describe, expect, it } from "vitest";
import type { Endpoint } from "../../src/worker/endpoint.js";
import { pattern } from "../support/bytes.js";
import { simulate } from "./support.js";

const PEERS = 200;
const EACH = 20;
const ignore = () => {};

/** A server whose budget for a turn is one step, with its endpoints to one worker of clients. */
async function crowd(options = {}) {
  const simulation = simulate({ operationsPerSlice: 1, link: { splitChance: 0 } });
  const common = { transports: ["tcp"] as const, onWarning: ignore };
  const server = await simulation.createWorker({ ...common, ...options });
  const clients = await simulation.createWorker(common);
  const listener = await server.listen();
  const [near, far]: Endpoint[][] = [[], []];
  for (let count = 0; count < PEERS; count++) {
    const joined = await Promise.all([listener.accept(), clients.connect({ port: listener.port })]);
    near.push(joined[0]);
    far.push(joined[1]);
  }
  await simulation.sleep(100);
  const thread = simulation.threadOf(server);

  /** Gives a function that counts an event, and the largest share of them that one turn has seen. */
  const tally = () => {
    let [total, inTurn, most] = [0, 0, 0];
    const count = () => {
      if (inTurn === 0) void thread.nextTurn().then(() => (inTurn = 0));
      total++;
      most = Math.max(most, ++inTurn);
    };
    return { count, total: () => total, shareOfOneTurn: () => most / total };
  };

  /** Everything that `action` causes meets the server in one turn. */
  const whileBusy = async (action: () => unknown) => {
    thread.freeze();
    action();
    await simulation.sleep(50);
    thread.thaw();
  };
  return { simulation, sleep: simulation.sleep, server, clients, near, far, tally, whileBusy };
}

type Crowd = Awaited<ReturnType<typeof crowd>>;

describe("receives that wait on many endpoints fail over several turns", () => {
  it.each<[string, (crowd: Crowd, aborters: AbortController[]) => unknown]>([
    ["all are lost", (c) => c.whileBusy(() => c.clients.close({ force: true }))],
    ["the worker closes by force", (c) => c.server.close({ force: true })],
    ["each is closed by force", (c) => c.near.map((each) => each.close({ force: true }))],
    ["the signal of each aborts", (_, aborters) => aborters.forEach((each) => each.abort())],
  ])("when %s", async (_, end) => {
    const scene = await crowd();
    const failures = scene.tally();
    const aborters = scene.near.map((endpoint) => {
      const aborter = new AbortController();
      for (let tag = 0; tag < EACH; tag++)
        endpoint.tagRecv(tag, { signal: aborter.signal }).catch(failures.count);
      return aborter;
    });
    await end(scene, aborters);
    await scene.sleep(1000);
    expect(failures.total()).toBe(PEERS * EACH);
    expect(failures.shareOfOneTurn()).toBeLessThan(1 / 3);
  });
});

describe("a word to each of many peers is written over several turns", () => {
  /** Counts the endpoints as each is first seen to have written something. */
  async function shareOfFirstTurn({ near, server, simulation }: Crowd, begin: () => unknown) {
    const written = () => near.map((endpoint) => endpoint.stats().bytesSent);
    const before = written();
    const done = begin();
    await simulation.threadOf(server).nextTurn();
    const share = written().filter((bytes, index) => bytes > before[index]).length / PEERS;
    await done;
    return share;
  }

  it("when the worker closes", async () => {
    const scene = await crowd();
    expect(await shareOfFirstTurn(scene, () => scene.server.close())).toBeLessThan(1 / 3);
    const ends = await Promise.all(scene.far.map(({ closed }) => closed));
    expect(ends).toEqual(new Array(PEERS).fill({}));
  });

  it("when each endpoint is closed", async () => {
    const scene = await crowd();
    const closeAll = () => Promise.all(scene.near.map((endpoint) => endpoint.close()));
    expect(await shareOfFirstTurn(scene, closeAll)).toBeLessThan(1 / 3);
  });
});

it("gives up many silent peers over several turns", async () => {
  const { near, clients, simulation, sleep, tally } = await crowd({
    keepalive: { intervalMs: 8000, timeoutMs: 8000 },
  });
  const ends = tally();
  for (const { closed } of near) void closed.then(ends.count);
  simulation.threadOf(clients).freeze();
  await sleep(17_000);
  expect(ends.total()).toBe(PEERS);
  expect(ends.shareOfOneTurn()).toBeLessThan(1 / 3);
});

it.each([false, true])(
  "refuses a send on the last of many endpoints as soon as the worker closes, with force %s",
  async (force) => {
    const { server, near } = await crowd();
    const closing = server.close({ force });
    await expect(near.at(-1).tagSend(1, pattern(8))).rejects.toMatchObject({
      code: "UCS_ERR_CANCELED",
    });
    await closing;
  },
);

it("delivers what was sent on each of many endpoints before the worker closed", async () => {
  const { server, near, far } = await crowd();
  for (const endpoint of near) void endpoint.tagSend(1, pattern(64), { protocol: "rendezvous" });
  await server.close();
  for (const endpoint of far) expect((await endpoint.tagRecv(1)).data).toEqual(pattern(64));
});
