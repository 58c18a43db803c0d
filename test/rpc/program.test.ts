// What a Node program expects of calls: context, tracing, the end of the process, and the examples.
import { AsyncLocalStorage } from "node:async_hooks";
import { tracingChannel } from "node:diagnostics_channel";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createClient, serve } from "../../src/rpc.js";
import { run } from "../interop/support/processes.js";
import { inProcess } from "../support/elsewhere.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { awaitedLater, failure } from "../support/outcomes.js";
import { projectWithUcxjs, ROOT } from "../support/project.js";
import { all, gate, thrown, upTo } from "./support.js";

const pair = async () => joinByListener(await testWorker(), await testWorker());

test("a handler's AsyncLocalStorage store is its own", async () => {
  const storage = new AsyncLocalStorage();
  const [toServer, toClient] = await pair();
  const [running, inListener] = [gate(), gate()];
  const api = {
    async enter(id) {
      const before = storage.getStore();
      storage.enterWith(id);
      await new Promise(setImmediate);
      return [before, storage.getStore()];
    },
    async *both(items) {
      for await (const item of items) yield [item, storage.getStore()];
    },
    hang(_, { signal }) {
      signal.onabort = () => inListener.open(storage.getStore());
      return (running.open(), inListener);
    },
  };
  storage.run("server", () => serve(toClient, api));
  const client = createClient(toServer);
  const calls = upTo(50).map((id) =>
    storage.run("caller", async () => [...(await client.call("enter", id)), storage.getStore()]),
  );
  expect(await Promise.all(calls)).toEqual(upTo(50).map((id) => ["server", id, "caller"]));

  async function* stores() {
    for (let left = 200; left > 0; left--) yield storage.getStore();
  }
  const items = await storage.run("caller", () => all(client.stream("both", stores())));
  expect(items).toEqual(Array(200).fill(["caller", "server"]));

  const call = awaitedLater(client.call("hang"));
  await running;
  await storage.run("closer", () => toClient.close({ force: true }));
  expect(await inListener).toBe("server");
  await failure(call);
});

test("a source that is left cleans up with its own store, whoever ends its call", async () => {
  const storage = new AsyncLocalStorage();
  const [toServer, toClient] = await pair();
  const left = { results: gate(), forced: gate(), upload: gate(), unread: gate() };
  async function* endless(name, enters = true) {
    if (enters) storage.enterWith(name);
    try {
      for (;;) yield 1;
    } finally {
      left[name].open(storage.getStore());
    }
  }
  const server = serve(toClient, {
    endless: (name) => endless(name),
    first: async (items) => (await items.next()).value,
    nothing() {},
    stop: () => void storage.run("admin", () => server.close({ force: true })),
  });
  const client = createClient(toServer);
  const stalled = async (name) => {
    const stream = client.stream("endless", name);
    await stream.next();
    await client.call("nothing");
    return stream;
  };
  await (await stalled("results")).return();
  await storage.run("upload", () => client.call("first", endless("upload", false)));
  const unread = new ReadableStream({ cancel: () => left.unread.open(storage.getStore()) });
  await storage.run("unread", () => client.call("nothing", unread));
  await stalled("forced");
  await client.call("stop");
  expect(await Promise.all(Object.values(left))).toEqual(Object.keys(left));
});

test("calls are published on a tracing channel, which can add metadata and bind a store", async () => {
  const [storage, channel, events] = [new AsyncLocalStorage(), tracingChannel("ucxjs:call"), []];
  const subscriber = {
    start: ({ side, metadata }) => side === "client" && (metadata.trace = "t"),
    asyncEnd: ({ side, method, result, error }) =>
      events.push([side, method, result ?? error?.message]),
  };
  channel.subscribe(subscriber);
  channel.start.bindStore(storage, ({ side, metadata }) => `${side} ${metadata.trace}`);
  onTestFinished(() => (channel.unsubscribe(subscriber), void channel.start.unbindStore(storage)));
  const [toServer, toClient] = await pair();
  serve(toClient, {
    store: () => storage.getStore(),
    async *stores() {
      yield storage.getStore();
    },
    fail: () => Promise.reject(new Error("no")),
  });
  const client = createClient(toServer);
  expect(await client.call("store", 0, { metadata: Object.freeze({}) })).toBe("server t");
  expect(await all(client.stream("stores"))).toEqual(["server t"]);
  await thrown(client.call("fail"));
  const onBothSides = (...event) => ["server", "client"].map((side) => [side, ...event]);
  expect(events).toEqual([
    ...onBothSides("store", "server t"),
    ...onBothSides("stores", undefined),
    ...onBothSides("fail", "no"),
  ]);
});

test("unref'd workers stay for a call, but not for a server or an idle client", async () => {
  const { heard, exited } = inProcess(async ({ createWorker, rpc }, _, { tell }) => {
    const [a, b] = [(await createWorker()).unref(), (await createWorker()).unref()];
    const listener = await b.listen();
    const slow = () => new Promise((resolve) => setTimeout(resolve, 200, "done").unref());
    rpc.serve(listener, { slow });
    const client = rpc.createClient(() => a.connect({ port: listener.port }));
    client.call("slow").then(tell);
  });
  expect([await heard(), await exited]).toEqual(["done", 0]);
});

test("a failure that nobody awaits is an unhandled rejection, traced or not", async () => {
  const { heard } = inProcess(async ({ createWorker, rpc }, _, { tell }) => {
    const worker = await createWorker();
    const endpoint = await worker.connect({ address: await worker.getAddress() });
    const save = () => Promise.reject(Object.assign(new Error("disk full"), { code: "E_FULL" }));
    rpc.serve(endpoint, { save, hang: () => new Promise(() => {}) });
    const client = rpc.createClient(endpoint);
    const codes = [];
    process.on("unhandledRejection", ({ code }) => codes.push(code));
    const round = async () => {
      client.call("save");
      client.call("svae");
      await client.stream("save").next().catch(Boolean);
      await client.call("save").catch(Boolean);
    };
    await round();
    const channels = process.getBuiltinModule("node:diagnostics_channel");
    channels.subscribe("tracing:ucxjs:call:start", () => {});
    await round();
    client.call("hang");
    await worker.close({ force: true });
    setImmediate(() => tell(codes));
  });
  const round = ["E_FULL", "ERR_UNKNOWN_METHOD"];
  expect(await heard()).toEqual([...round, ...round, "UCS_ERR_CANCELED"]);
});

test("a traced handler's result is what it was when the handler returned", async () => {
  const [channel, subscriber] = [tracingChannel("ucxjs:call"), { start() {} }];
  channel.subscribe(subscriber);
  onTestFinished(() => void channel.unsubscribe(subscriber));
  const [toServer, toClient] = await pair();
  const state = { count: 0 };
  serve(toClient, { next: () => (state.count++, queueMicrotask(() => state.count++), state) });
  expect(await createClient(toServer).call("next")).toEqual({ count: 1 });
});

const project = projectWithUcxjs();

test.each([
  [
    "examples/rpc-service.js",
    "total: 6\nslow: TimeoutError\nthe handler gave up\ntick 1\ntick 2\ntick 3\ndrained\n",
  ],
  ["examples/rpc-pool.js", "UCS_ERR_CONNECTION_RESET 55 6765 832040\n"],
  ["examples/rpc-process-pool.js", "UCS_ERR_CONNECTION_RESET 55 6765 832040\n"],
])("%s runs, and ends by itself", async (example, stdout) => {
  const copy = join(project, example);
  cpSync(join(ROOT, example), copy);
  const outcome = await run(process.execPath, [copy], { env: { FORCE_COLOR: undefined } });
  expect(outcome).toMatchObject({ code: 0, stdout, stderr: "" });
});
