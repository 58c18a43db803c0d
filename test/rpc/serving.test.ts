// Whom a server serves, and a client that dials, on the virtual clock.
import { Readable } from "node:stream";
import { expect, test } from "vitest";
import { CallKind } from "../../src/protocols/wire/frame-ids.js";
import { createClient, serve } from "../../src/rpc.js";
import { feedCalls, whole } from "../reliability/fuzz/calls.js";
import { NOTHING_HELD, simulate } from "../reliability/support.js";
import { awaitedLater, failure, track } from "../support/outcomes.js";
import { clientOn } from "./simulated-client.js";
import { all, count, gate, thrown, upTo } from "./support.js";

const PORT = 7000;
const echo = (value) => value;

async function setUp(options = {}) {
  const simulation = simulate();
  const a = await simulation.createWorker({ timeouts: { connectMs: 10_000 } });
  const dials = [];
  const dial = ({ signal }) => (dials.push(simulation.now), a.connect({ port: PORT, signal }));
  const startServer = async (api, serveOptions = {}) => {
    const worker = await simulation.createWorker(options);
    return { worker, server: serve(await worker.listen({ port: PORT }), api, serveOptions) };
  };
  const newClient = (to = dial) => clientOn(simulation, a, to);
  return { simulation, sleep: simulation.sleep, a, dials, startServer, newClient };
}

test("a client dials when it is first needed, and once for many calls", async () => {
  const { startServer, newClient, dials, sleep, simulation, a } = await setUp();
  await startServer({ echo });
  const client = newClient();
  await sleep(1000);
  expect(dials).toEqual([]);
  expect(await Promise.all(upTo(200).map((n) => client.call("echo", n)))).toEqual(upTo(200));
  expect(dials.length).toBe(1);
  await client.close();
  expect(simulation.resourcesOf(a)).toEqual(NOTHING_HELD);
});

test("calls wait for a server with growing pauses, until the worker's connectMs", async () => {
  const { startServer, newClient, dials, sleep, simulation, a } = await setUp();
  const client = newClient();
  const error = await failure(client.call("echo"), "UCS_ERR_TIMED_OUT");
  expect(simulation.now).toBeCloseTo(10_000, -1);
  expect(error.message).toMatch(/timeouts.connectMs.*ECONNREFUSED/);
  expect(error.cause.code).toBe("UCS_ERR_NOT_CONNECTED");
  expect(dials[1] - dials[0]).toBeLessThan(30);
  expect(dials.length).toBeLessThan(30);
  await sleep(1);
  expect(simulation.resourcesOf(a)).toEqual(NOTHING_HELD);

  const call = client.call("echo", 1);
  await sleep(5000);
  await startServer({ echo });
  expect(await call).toBe(1);
});

test("a call under way when the link breaks rejects and is not repeated; the next one redials", async () => {
  const { startServer, newClient, simulation, sleep } = await setUp();
  let runs = 0;
  await startServer({ echo, hang: () => (runs++, new Promise(() => {})) });
  const client = newClient();
  const call = client.call("hang");
  await sleep(10);
  simulation.network.links[0].reset();
  await failure(call, "UCS_ERR_CONNECTION_RESET");
  expect([await client.call("echo", 2), runs]).toEqual([2, 1]);
});

test("a restart with a drain loses no call, and runs none twice", async () => {
  const { startServer, newClient, sleep, simulation } = await setUp();
  const runs = [];
  const api = { run: (n) => (runs.push(n), sleep(3).then(() => n)), all };
  const first = await startServer(api, { maxConcurrentCalls: 8 });
  const client = newClient();
  const calls = upTo(1000).map((n) => client.call("run", n));
  await sleep(20);
  const closing = first.server.close();
  const upload = client.call("all", count(3));
  await closing;
  await sleep(1);
  expect(simulation.resourcesOf(first.worker)).toEqual(NOTHING_HELD);
  expect(runs.length).toBeLessThan(1000);
  await startServer(api);
  expect([await Promise.all(calls), await upload]).toEqual([upTo(1000), [0, 1, 2]]);
  expect(runs.toSorted((x, y) => x - y)).toEqual(upTo(1000));
  expect(simulation.warnings).toEqual([]);
});

test("a dial that cannot work fails its calls at once", async () => {
  const { newClient, a, simulation } = await setUp();
  await failure(newClient(() => a.connect({ port: -1 })).call("echo"), "UCS_ERR_INVALID_PARAM");
  await failure(newClient(() => undefined).call("echo"), "UCS_ERR_INVALID_PARAM");
  const waiting = awaitedLater(newClient().call("echo"));
  await a.close();
  await failure(waiting, "UCS_ERR_CANCELED");
  expect(simulation.now).toBeLessThan(100);
});

test("a client that closes stops dialling", async () => {
  const { newClient, a, simulation, sleep } = await setUp();
  const pausing = newClient();
  const first = awaitedLater(pausing.call("echo"));
  await sleep(3000);
  await pausing.close();
  await failure(first, "UCS_ERR_NOT_CONNECTED");

  simulation.network.filtered.add(PORT);
  const dialling = newClient();
  const second = awaitedLater(dialling.call("echo"));
  await sleep(1);
  await dialling.close({ force: true });
  await failure(second, "UCS_ERR_CANCELED");
  await sleep(1);
  expect(simulation.resourcesOf(a)).toEqual(NOTHING_HELD);
});

test("maxConcurrentCalls is for all peers together, which take turns", async () => {
  const { startServer, newClient, sleep } = await setUp();
  let [running, most] = [0, 0];
  const run = async () => {
    most = Math.max(most, ++running);
    await sleep(1);
    running--;
  };
  await startServer({ run }, { maxConcurrentCalls: 2 });
  const greedy = newClient();
  const many = track(Promise.all(upTo(500).map(() => greedy.call("run"))));
  await sleep(10);
  await newClient().call("run");
  expect(many.settled).toBe(false);
  await many.promise;
  expect(most).toBe(2);
});

test("a client that reads no answers holds up no other", async () => {
  const { startServer, newClient, sleep, simulation } = await setUp();
  let runs = 0;
  const api = { echo, big: () => (runs++, new Uint8Array(1 << 20)) };
  await startServer(api, { maxConcurrentCalls: 1, maxCallBytes: 4 << 20 });
  const deaf = newClient();
  await deaf.call("echo");
  const resume = simulation.network.links[0].wires[1].stall();
  const calls = upTo(40).map(() => deaf.call("big"));
  await sleep(100);
  expect([await newClient().call("echo", 1), runs]).toEqual([1, 4]);
  resume();
  expect((await Promise.all(calls)).length).toBe(40);
});

test("long streamed arguments that nobody reads wait at maxCallBytes", async () => {
  const { startServer, newClient, sleep } = await setUp();
  const release = gate();
  const stall = async (items) => (await items.next(), await release, (await all(items)).length);
  const { worker } = await startServer({ stall }, { maxCallBytes: 4 << 20 });
  const client = newClient();
  const source = () => count(2, (index) => new Uint8Array(index << 20));
  const calls = upTo(10).map(() => client.call("stall", source()));
  await sleep(100);
  expect(worker.stats().retainedBytes).toBeLessThan(6 << 20);
  release.open();
  expect(await Promise.all(calls)).toEqual(calls.map(() => 1));
});

test("a worker serves its peers by address, whoever dialled, and no others", async () => {
  const { simulation, a, newClient } = await setUp();
  const [b, c] = [await simulation.createWorker(), await simulation.createWorker()];
  const early = await a.connect({ address: await b.getAddress() });
  await early.ready;
  serve(b, { echo });
  expect(() => serve(b, {})).toThrow("served already");
  expect(await newClient(early).call("echo", 1)).toBe(1);
  expect(await newClient(await b.connect({ address: await b.getAddress() })).call("echo", 2)).toBe(
    2,
  );
  const dialled = new Promise((resolve) => c.onEndpoint(resolve));
  await b.connect({ address: await c.getAddress() });
  expect(await newClient(await dialled).call("echo", 3)).toBe(3);

  const listener = await a.listen();
  const [, toB] = await Promise.all([b.connect({ port: listener.port }), listener.accept()]);
  await failure(newClient(toB).call("echo"), "UCS_ERR_TIMED_OUT");
});

test("a worker's next server takes over its peers once the last has closed", async () => {
  const { simulation, a, newClient } = await setUp();
  const b = await simulation.createWorker();
  const first = serve(b, { which: () => 1 });
  const client = newClient(await a.connect({ address: await b.getAddress() }));
  expect(await client.call("which")).toBe(1);
  const closing = first.close();
  expect(() => serve(b, {})).toThrow("served already");
  await closing;
  serve(b, { which: () => 2 });
  expect(await client.call("which")).toBe(2);
});

test("a server that was closed by force starts no call of the next", async () => {
  const { simulation, a, newClient, sleep } = await setUp();
  const b = await simulation.createWorker();
  const [old, current] = [gate(), gate()];
  const first = serve(b, { wait: () => old }, { maxConcurrentCalls: 1 });
  const client = newClient(await a.connect({ address: await b.getAddress() }));
  const cut = Promise.allSettled(upTo(2).map(() => client.call("wait")));
  await sleep(10);
  await Promise.all([first.close({ force: true }), cut]);

  let started = 0;
  serve(b, { wait: () => (started++, current) }, { maxConcurrentCalls: 1 });
  const calls = upTo(2).map(() => client.call("wait"));
  await sleep(10);
  old.open();
  await sleep(10);
  expect(started).toBe(1);
  current.open("done");
  expect(await Promise.all(calls)).toEqual(["done", "done"]);
});

test("a close whose signal aborts has made way for the next server when it rejects", async () => {
  const { simulation, a, newClient, sleep } = await setUp();
  const b = await simulation.createWorker();
  const first = serve(b, { which: () => gate() });
  const client = newClient(await a.connect({ address: await b.getAddress() }));
  const cut = thrown(client.call("which"));
  await sleep(10);
  const controller = new AbortController();
  const next = first.close({ signal: controller.signal }).then(
    () => expect.fail("the close resolved"),
    (reason) => (serve(b, { which: () => 2 }), reason),
  );
  controller.abort("enough");
  expect([await next, (await cut).code]).toEqual(["enough", "UCS_ERR_CANCELED"]);
  expect(await client.call("which")).toBe(2);
});

test("ids beyond exact numbers end the peer that sends them, and ids far apart do not", async () => {
  const requests = (...ids) =>
    Buffer.concat(ids.map((id) => whole(CallKind.Request, id, ["wait", 0, 0])));
  await feedCalls(requests(1, 2 ** 40, 2, Number.MAX_SAFE_INTEGER));
  await expect(feedCalls(requests(2n ** 53n + 1000n))).rejects.toThrow("the id of a call");
});

test("bad arguments are named", async () => {
  const { a, newClient } = await setUp();
  expect(() => serve({}, {})).toThrow("serve takes a Listener");
  expect(() => serve(a, echo)).toThrow("api must be an object");
  expect(() => serve(a, {}, { maxConcurrentCalls: 0 })).toThrow("maxConcurrentCalls must be");
  for (const api of [new (class Shop {})(), Object.create({ echo })])
    expect(() => serve(a, api)).toThrow("serve(served, api, { methods: [");
  expect(() => serve(a, { echo }, { methods: "echo" })).toThrow("methods must be a list");
  expect(() => serve(a, { echo }, { methods: ["ehco"] })).toThrow('methods lists "ehco"');
  expect(() => newClient(a)).toThrow("createClient takes an Endpoint");
  expect(() => createClient(() => a.connect({ port: PORT }), { timeout: 10 })).toThrow(
    'unknown option "timeout" of createClient',
  );
  const listener = await a.listen();
  const server = serve(listener, {});
  expect(() => serve(listener, {})).toThrow("served already");
  await server.close();
  expect(() => serve(listener, {})).toThrow("the listener is closed");
});

test("an unknown option is refused, and nothing is begun", async () => {
  const { a, newClient, startServer } = await setUp();
  const { server } = await startServer({ echo, count: (to) => count(to) });
  const client = newClient();
  const upload = Readable.from([1]);
  expect(() => serve(a, {}, { sendStack: true })).toThrow('unknown option "sendStack" of serve');
  for (const [name, attempt] of Object.entries({
    call: (options) => client.call("echo", upload, options),
    stream: (options) => all(client.stream("count", 1, options)),
    "client.close": (options) => client.close(options),
    "server.close": (options) => server.close(options),
  }))
    await expect(attempt({ timeout: 10 })).rejects.toThrow(`unknown option "timeout" of ${name};`);
  expect([await client.call("echo", 1), upload.destroyed]).toEqual([1, true]);
});

test("a close that a handler awaits names that call, and force ends it", async () => {
  const { startServer, newClient, sleep, simulation } = await setUp();
  const { server } = await startServer({ stop: async () => (await sleep(1), server.close()) });
  const stopped = newClient()
    .call("stop")
    .catch((error) => error);
  await sleep(4000);
  expect(simulation.warnings).toEqual([]);
  void server.close();
  await sleep(60_000);
  expect(simulation.warnings).toMatchObject([
    { message: expect.stringMatching(/server.close\(\) still waits.*call "stop".*its handler/) },
  ]);
  await server.close({ force: true });
  expect(await stopped).toBeInstanceOf(Error);
});

test("a close that a signal bounds waits for a slow call without a warning", async () => {
  const { startServer, newClient, sleep, simulation } = await setUp();
  const { server } = await startServer({ slow: () => sleep(20_000).then(() => "done") });
  const result = newClient().call("slow");
  await sleep(100);
  await server.close({ signal: new AbortController().signal });
  expect(await result).toBe("done");
  expect(simulation.warnings).toEqual([]);
});
