// A client of several servers, its deadlines and its dials, on the virtual clock.
import { expect, test } from "vitest";
import { createClient, serve } from "../../src/rpc.js";
import { NOTHING_HELD, simulate } from "../reliability/support.js";
import { failure, track } from "../support/outcomes.js";
import { clientOn } from "./simulated-client.js";
import { all, count, gate, upTo } from "./support.js";

const PORT = 7000;
const echo = (value) => value;

async function setUp() {
  const simulation = simulate();
  const a = await simulation.createWorker();
  const dials = [];
  const dialTo =
    (index) =>
    ({ signal }) => (dials.push(index), a.connect({ port: PORT + index, signal }));
  const listen = async (index, options = {}) => {
    const worker = await simulation.createWorker(options);
    return { worker, listener: await worker.listen({ port: PORT + index }) };
  };
  const start = async (index, api = {}, options = {}) => {
    const { worker, listener } = await listen(index);
    return { worker, server: serve(listener, { which: () => index, ...api }, options) };
  };
  const newClient = (servers, options?) =>
    clientOn(
      simulation,
      a,
      typeof servers === "number" ? upTo(servers).map(dialTo) : servers,
      options,
    );
  const connected = async (client) => (
    await client.call("which"),
    await simulation.sleep(10),
    client
  );
  return {
    simulation,
    sleep: simulation.sleep,
    a,
    dials,
    dialTo,
    listen,
    start,
    newClient,
    connected,
  };
}

const statesOf = (client) => client.stats().map(({ state }) => state);
async function inTurn(client, calls) {
  const answers = [];
  for (let left = calls; left > 0; left--) answers.push(await client.call("which"));
  return answers.sort();
}

test("idle servers take turns, and otherwise a call goes to the one with the fewest", async () => {
  const { start, newClient, connected } = await setUp();
  const release = gate();
  for (const index of upTo(3)) await start(index, { wait: () => release });
  const client = newClient(3);
  expect(statesOf(client)).toEqual(["idle", "idle", "idle"]);
  expect(await inTurn(await connected(client), 6)).toEqual([0, 0, 1, 1, 2, 2]);
  const waits = upTo(5).map(() => client.call("wait"));
  const loads = client.stats().map(({ calls }) => calls);
  expect(loads.toSorted()).toEqual([1, 2, 2]);
  expect(await inTurn(client, 3)).toEqual(Array(3).fill(loads.indexOf(1)));
  release.open();
  await Promise.all(waits);
});

test("a server that is down is skipped and explained, and is used once it is back", async () => {
  const { start, newClient, connected, sleep, simulation, a } = await setUp();
  await start(0);
  const client = await connected(newClient(2));
  expect(client.stats()).toMatchObject([
    { state: "ready", calls: 0, error: undefined },
    { state: "down", calls: 0, error: { code: "UCS_ERR_NOT_CONNECTED" } },
  ]);
  await start(1);
  await sleep(1000);
  expect(await inTurn(await connected(client), 2)).toEqual([0, 1]);
  expect(client.stats()[1].error).toBeUndefined();
  await client.close();
  expect(simulation.resourcesOf(a)).toEqual(NOTHING_HELD);
});

test("a frozen server gets no more calls, even when those it has time out, until it thaws", async () => {
  const { start, newClient, connected, sleep, simulation } = await setUp();
  const release = gate();
  for (const index of upTo(2)) await start(index, { wait: () => release });
  const client = await connected(newClient(2));
  const thaw = simulation.network.links[0].stall();
  const first = await Promise.allSettled(
    upTo(2).map(() => client.call("which", 0, { timeoutMs: 20 })),
  );
  const [{ value: alive }] = first.filter(({ status }) => status === "fulfilled");
  expect(await inTurn(client, 5)).toEqual(Array(5).fill(alive));
  await sleep(300);
  const waits = upTo(10).map(() => client.call("wait"));
  expect(client.stats()[alive].calls).toBe(10);
  expect(statesOf(client)[1 - alive]).toBe("silent");
  thaw();
  release.open();
  await Promise.all([...waits, sleep(50)]);
  expect(await inTurn(client, 2)).toEqual([0, 1]);
});

test("calls beyond maxCallsPerServer wait in order for as long as it takes", async () => {
  const { start, newClient, sleep } = await setUp();
  const started = [];
  const running = [0, 0];
  for (const index of upTo(2))
    await start(index, {
      async run(id) {
        started.push(id);
        expect(++running[index]).toBe(1);
        await sleep(60_000 + index * 1000);
        running[index]--;
      },
    });
  const client = newClient(2, { maxCallsPerServer: 1 });
  const calls = upTo(8).map((id) => client.call("run", id));
  const late = await failure(client.call("run", 8, { timeoutMs: 500 }), "UCS_ERR_TIMED_OUT");
  expect(late.message).toMatch(/did not run; .*maxCallsPerServer \(1\)/);
  await Promise.all(calls);
  expect(started).toEqual(upTo(8));
});

test("beyond maxWaitingCalls a call goes to another server, or is refused at once", async () => {
  const { start, newClient, connected, sleep } = await setUp();
  const release = gate();
  let runs = 0;
  const api = { wait: () => (runs++, release) };
  await start(0, api, { maxConcurrentCalls: 2, maxWaitingCalls: 0 });
  await start(1, api, { maxConcurrentCalls: 3, maxWaitingCalls: 200 });
  const client = await connected(newClient(2));
  const calls = upTo(1000).map(() => track(client.call("wait")));
  await sleep(200);
  const refused = calls.filter(({ settled }) => settled);
  expect([runs, refused.length]).toEqual([5, 795]);
  const { message } = await failure(refused[0].promise, "UCS_ERR_BUSY");
  expect(message).toMatch(/^call "wait".*maxWaitingCalls.*did not run/);
  release.open();
  await Promise.allSettled(calls.map(({ promise }) => promise));
  expect(runs).toBe(205);
});

test("the calls that a server with maxWaitingCalls keeps stay within maxCallBytes and one window", async () => {
  const { start, newClient, sleep } = await setUp();
  const release = gate();
  const options = { maxConcurrentCalls: 1, maxWaitingCalls: 1000, maxCallBytes: 1 << 20 };
  const { worker } = await start(0, { wait: () => release }, options);
  const client = newClient(1);
  const calls = upTo(800).map(() => client.call("wait", new Uint8Array(50_000)));
  await sleep(200);
  expect(worker.stats().retainedBytes).toBeLessThan(18 << 20);
  release.open();
  await Promise.all(calls);
});

test("a time-out names the method, the peer and the stage", async () => {
  const { start, newClient, simulation, sleep } = await setUp();
  const client = newClient(1, { timeoutMs: 300 });
  const timeOut = (...args) => failure(client.call(...args), "UCS_ERR_TIMED_OUT");
  const unreached = await timeOut("hang");
  expect(simulation.now).toBeCloseTo(300, -1);
  expect(unreached.message).toMatch(
    /^call "hang" .*300 ms.*for a server, and did not run.*ECONNREFUSED/,
  );
  expect(unreached.cause.code).toBe("UCS_ERR_NOT_CONNECTED");

  await start(0, { hang: () => gate(), slow: () => sleep(1000) });
  await client.call("slow", 0, { timeoutMs: Infinity });
  const [{ peer }] = client.stats();
  expect((await timeOut("hang")).message).toContain(`answer of ${peer}, and may have run`);
  expect((await timeOut("hang", 0, { timeoutMs: -1.5 })).message).toMatch(
    /^call "hang".*did not run/,
  );
  simulation.network.links.at(-1).stall();
  const stuck = upTo(200).map(() => timeOut("hang"));
  expect((await stuck.at(-1)).message).toContain(`for ${peer} to start earlier calls`);
});

test("the time that is left travels with a call, and one whose time is up does not start", async () => {
  const { start, newClient, sleep, simulation } = await setUp();
  const client = newClient(1, { timeoutMs: 5000 });
  const ran = [];
  const left = (_, { deadline }) => (ran.push("left"), deadline && deadline - Date.now());
  const waited = [0, new Uint8Array(200_000)].map((argument) => client.call("left", argument));
  await sleep(2000);
  await start(0, { left, slow: () => sleep(100) }, { maxConcurrentCalls: 1 });
  for (const ms of await Promise.all(waited))
    expect(Math.abs(ms + simulation.now - 5000)).toBeLessThan(100);
  expect(await client.call("left", 0, { timeoutMs: Infinity })).toBeUndefined();

  const slow = client.call("slow");
  const late = failure(client.call("left", 0, { timeoutMs: 50 }), "UCS_ERR_TIMED_OUT");
  await sleep(10);
  simulation.network.links.at(-1).wires[0].stall();
  await Promise.all([slow, late, sleep(200)]);
  expect(ran.length).toBe(3);
});

test("timeoutMs covers a whole stream", async () => {
  const { start, newClient, sleep } = await setUp();
  await start(0, { ticks: (to) => count(to, () => sleep(100)) });
  const client = newClient(1, { timeoutMs: 450 });
  expect(await all(client.stream("ticks", 3))).toHaveLength(3);
  await failure(all(client.stream("ticks", 9)), "UCS_ERR_TIMED_OUT");
});

test.each(["accepts", "serves"])(
  "a server that never %s gets another dial beside it",
  async (kind) => {
    const { start, listen, newClient, dialTo, simulation, a, sleep } = await setUp();
    const { listener } = await listen(0);
    if (kind === "serves") void listener.accept();
    await start(1);
    let dials = 0;
    const client = newClient([(options) => dialTo(Math.min(dials++, 1))(options)]);
    expect(await client.call("which")).toBe(1);
    expect(simulation.now).toBeLessThan(20_000);
    await client.close();
    await sleep(1000);
    expect(simulation.resourcesOf(a)).toEqual(NOTHING_HELD);
  },
);

test("a dial that is merely slow still succeeds, and the later ones are given up", async () => {
  const { start, newClient, dialTo, sleep } = await setUp();
  await start(0);
  const signals = [];
  const slow = async (options) => (
    signals.push(options.signal),
    await sleep(40_000),
    dialTo(0)(options)
  );
  expect(await newClient([slow]).call("which")).toBe(0);
  expect(signals.map(({ aborted }) => aborted)).toEqual([false, true, true]);
});

test("a refusal fails the calls at once, but a full or closing listener is dialled again", async () => {
  const { start, listen, newClient, dials, sleep } = await setUp();
  const refusing = await listen(0);
  void (async () => {
    for await (const request of refusing.listener) request.reject();
  })();
  const { message } = await failure(newClient(1).call("which"), "UCS_ERR_REJECTED");
  expect([message, dials]).toEqual([expect.stringMatching(/^call "which".*rejected it/), [0]]);

  const waiting = newClient(2).call("which");
  await sleep(5000);
  const closing = await listen(1);
  await sleep(2000);
  await closing.listener.close();
  await start(1);
  expect(await waiting).toBe(1);
  expect(dials.filter((index) => index === 0).length).toBe(2);
});

test.each(["fetch failed", "x is not a function"])(
  "a dial that throws %j is tried again, with one warning, and is the cause of a time-out",
  async (text) => {
    const { start, newClient, dialTo, simulation } = await setUp();
    await start(0);
    let error = new TypeError(text);
    const client = newClient([(options) => (error ? Promise.reject(error) : dialTo(0)(options))]);
    expect((await failure(client.call("which", 0, { timeoutMs: 3000 }))).cause).toBe(error);
    expect(simulation.warnings.splice(0)).toMatchObject([{ cause: error }]);
    error = undefined;
    expect(await client.call("which")).toBe(0);
  },
);

test("a drained restart on one worker keeps the order of a dialling client's calls", async () => {
  const { simulation, a, newClient, sleep } = await setUp();
  const b = await simulation.createWorker();
  const ran = [];
  const api = { run: (id) => void ran.push(id) };
  let server = serve(b, api);
  const address = await b.getAddress();
  const client = newClient([() => a.connect({ address })]);
  await client.call("run", 0);
  const calls = [];
  for (let round = 0; round < 20; round++) {
    const restarted = server.close().then(() => (server = serve(b, api)));
    const state = track(restarted);
    for (let after = 20; after > 0; after -= Number(state.settled)) {
      calls.push(client.call("run", calls.length + 1));
      await sleep(0.01);
    }
    await Promise.all(calls);
  }
  expect(ran).toEqual(upTo(calls.length + 1));
});

test("bad options of a client or a server are named", async () => {
  const { a, dialTo, newClient } = await setUp();
  const dial = dialTo(0);
  expect(() => createClient([])).toThrow("not an empty list");
  expect(() => createClient([dial, 7001])).toThrow("not a list with 7001");
  for (const options of [
    { timeoutMs: 0 },
    { timeoutMs: "1" },
    { maxCallsPerServer: 0 },
    { intercept: [echo] },
  ])
    expect(() => createClient(dial, options)).toThrow(`${Object.keys(options)} must be`);
  for (const options of [{ maxWaitingCalls: -1 }, { intercept: true }])
    expect(() => serve(a, {}, options)).toThrow(`${Object.keys(options)} must be`);
  await expect(newClient(1).call("echo", 0, { timeoutMs: NaN })).rejects.toThrow(
    "timeoutMs must be",
  );
});

test("an aborted call keeps its place until its handler ends", async () => {
  const { start, newClient, connected, sleep } = await setUp();
  const [done, started] = [gate(), []];
  await start(0, { work: (name) => (started.push(name), done) });
  const client = await connected(newClient(1, { maxCallsPerServer: 1 }));
  await failure(client.call("work", "first", { timeoutMs: 100 }));
  const second = client.call("work", "second");
  await sleep(1000);
  expect(started).toEqual(["first"]);
  done.open();
  await second;
  expect(started).toEqual(["first", "second"]);
});

test("a pool's member whose aborted task never ends is dialled anew", async () => {
  const { start, newClient, connected, dials } = await setUp();
  await start(0, { hang: () => new Promise(() => {}) });
  const client = await connected(newClient(1, { maxCallsPerServer: 1 }));
  await failure(client.call("hang", 0, { timeoutMs: 100 }));
  expect([await client.call("which"), dials]).toEqual([0, [0, 0]]);
});

test("a stream that feeds a call's argument needs no place of its own", async () => {
  const { start, newClient } = await setUp();
  await start(0, { all, count: (to) => count(to) });
  const client = newClient(1, { maxCallsPerServer: 1 });
  const lists = upTo(3).map(() => client.call("all", client.stream("count", 2)));
  expect(await Promise.all(lists)).toEqual(upTo(3).map(() => [0, 1]));
});

test("one signal aborts the calls at all servers, and starts none of those that wait", async () => {
  const { start, newClient, sleep } = await setUp();
  const [started, ended] = [[], []];
  const poll = (id, { signal }) => {
    started.push(id);
    return new Promise((resolve) =>
      signal.addEventListener("abort", () => resolve(ended.push(id))),
    );
  };
  for (const index of upTo(3)) await start(index, { poll });
  const client = newClient(3, { maxCallsPerServer: 500 });
  const controller = new AbortController();
  const calls = upTo(3000).map((id) => client.call("poll", id, { signal: controller.signal }));
  const outcomes = Promise.allSettled(calls);
  await sleep(1000);
  expect(started.length).toBe(1500);
  controller.abort("enough");
  expect(await outcomes).toEqual(calls.map(() => ({ status: "rejected", reason: "enough" })));
  await sleep(1000);
  expect(started.length).toBe(1500);
  expect(ended.toSorted()).toEqual(started.toSorted());
});
