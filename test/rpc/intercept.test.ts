// Interceptors, a handler's `Call`, and what says which call has failed or waits.
import { Readable } from "node:stream";
import { setImmediate as turn } from "node:timers/promises";
import { inspect } from "node:util";
import { expect, test } from "vitest";
import { createClient, RemoteError, serve } from "../../src/rpc.js";
import { KIB } from "../support/bytes.js";
import { httpServer, urlOf } from "../support/http.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { failure, track } from "../support/outcomes.js";
import { aborted, all, count, gate, thrown, upTo } from "./support.js";

const echo = (value) => value;

async function start(api, serveOptions = {}, clientOptions = {}) {
  const [a, b] = [await testWorker(), await testWorker()];
  const [toB, toA] = await joinByListener(a, b);
  const server = serve(toA, api, serveOptions);
  return { a, b, toB, server, client: createClient(toB, clientOptions) };
}

const PASS_ON = {
  plain: (argument, call, next) => next(argument, { ...call }),
  async: async (argument, call, next) => (await turn(), next(argument, { ...call })),
};

test.each(Object.keys(PASS_ON))(
  "%s interceptors pass on calls, streams, errors and aborts",
  async (kind) => {
    const [running, stopped] = [gate(), gate()];
    async function* idle(_, { signal }) {
      running.open();
      stopped.open(await aborted(signal));
      yield;
    }
    const api = {
      echo,
      all,
      idle,
      count: (to) => count(to),
      fail: () => Promise.reject(new Error("no")),
    };
    const options = { intercept: PASS_ON[kind] };
    const { client } = await start(api, options, options);
    expect(await client.call("echo", { big: 1n })).toEqual({ big: 1n });
    expect(await client.call("all", client.stream("count", 3))).toEqual([0, 1, 2]);
    expect(await all(client.stream("echo", count(2)))).toEqual([0, 1]);
    expect((await thrown(client.call("fail"))).message).toBe("no");
    await expect(client.call("echo", 0, { signal: AbortSignal.abort("stop") })).rejects.toBe(
      "stop",
    );
    await failure(all(client.stream("count", 1, { timeout: 1 })), "UCS_ERR_INVALID_PARAM");

    const stream = client.stream("idle");
    const first = stream.next();
    await running;
    await stream.return();
    expect([(await first).done, (await stopped).code]).toEqual([true, "UCS_ERR_CANCELED"]);
  },
);

test("a client's interceptor can change a call, repeat it, or answer it", async () => {
  let failures = 2;
  const api = {
    read: (argument, { metadata, deadline }) => [argument, metadata, deadline !== undefined],
    flaky: () => (failures-- > 0 ? Promise.reject(new Error("again")) : "done"),
  };
  const intercept = (argument, call, next) => {
    if (call.method === "cached") return "hit";
    if (call.method === "typo") return next(argument, { ...call, timeout: 1 });
    const again = () => next(argument, call);
    if (call.method === "flaky") return again().catch(again).catch(again);
    return next(argument + 1, {
      ...call,
      timeoutMs: 9000,
      metadata: { ...call.metadata, token: "t" },
    });
  };
  const { client } = await start(api, {}, { intercept });
  expect(await client.call("read", 1, { metadata: { id: "1" } })).toEqual([
    2,
    { id: "1", token: "t" },
    true,
  ]);
  expect(await client.call("flaky")).toBe("done");
  await expect(client.call("typo")).rejects.toThrow('unknown option "timeout" of next');
  await expect(all(client.stream("cached"))).rejects.toThrow('intercept gave "hit" for a stream');

  const unsent = Readable.from([1]);
  expect([await client.call("cached", unsent), await turn(), unsent.destroyed]).toEqual([
    "hit",
    undefined,
    true,
  ]);
  failures = 1;
  await expect(client.call("flaky", count(1))).rejects.toThrow("can be sent only once");
});

test.each([8, 200 * KIB])(
  "an interceptor that waits sends the %i bytes that the call was made with",
  async (length) => {
    const { client } = await start(
      { last: ({ bytes }) => bytes.at(-1) },
      {},
      { intercept: PASS_ON.async },
    );
    const bytes = new Uint8Array(length);
    const calls = upTo(3).map((index) => client.call("last", { bytes: bytes.fill(index) }));
    expect(await Promise.all(calls)).toEqual([0, 1, 2]);
  },
);

test("a server's interceptor can refuse a call or add to it, and sees only known methods", async () => {
  const seen = [];
  const intercept = (argument, call, next) => {
    seen.push(call.method);
    if (!call.metadata.user) throw new RemoteError("who?", { code: "E_AUTH" });
    return next(argument, { ...call, user: call.metadata.user });
  };
  const { client } = await start({ who: (_, { user }) => user }, { intercept });
  expect(await client.call("who", 0, { metadata: { user: "ada" } })).toBe("ada");
  expect((await thrown(client.call("who"))).code).toBe("E_AUTH");
  expect((await thrown(client.call("constructor"))).code).toBe("ERR_UNKNOWN_METHOD");
  expect(seen).toEqual(["who", "who"]);
});

test("every way to copy a call keeps its fields", async () => {
  const copiers = [
    (call) => ({ ...call }),
    (call) => Object.create(call),
    (call) => Object.defineProperties({}, Object.getOwnPropertyDescriptors(call)),
    Object.freeze,
  ];
  const copy = (index, call) => {
    const { method, signal, draining, endpoint } = copiers[index](call);
    const same = signal === call.signal && draining === call.draining && endpoint === call.endpoint;
    return [method, signal.aborted, draining.aborted, same];
  };
  const { client } = await start({ copy });
  for (const index of copiers.keys())
    expect(await client.call("copy", index)).toEqual(["copy", false, false, true]);
});

test("draining aborts when the server begins to close, also for a call that starts later", async () => {
  const running = gate();
  const wait = async (_, { draining, signal }) => (
    running.open(),
    await aborted(draining),
    signal.aborted
  );
  const { client, server, toB } = await start({ wait }, { maxConcurrentCalls: 20 });
  const calls = upTo(30).map(() => client.call("wait"));
  await Promise.all([running, toB.flush()]);
  await server.close();
  expect(await Promise.all(calls)).toEqual(Array(30).fill(false));
});

test("errors and both workers' stats name the method", async () => {
  const api = { hang: () => gate(), later: echo, fail: () => Promise.reject(new Error("no")) };
  const { client, a, b, toB } = await start(api, { maxConcurrentCalls: 1, sendStacks: false });
  const remote = await thrown(client.call("fail"));
  expect([remote.method, inspect(remote)]).toEqual([
    "fail",
    expect.stringContaining('at call "fail"'),
  ]);
  expect((await failure(client.call("later", echo))).message).toMatch(/^call "later": /);

  const long = "a".repeat(40);
  const controller = new AbortController();
  track(client.call("hang", 0, { signal: controller.signal }));
  const waiting = [client.call("later", new Map()), client.call(long)].map((call) => failure(call));
  await toB.flush();
  expect(a.stats().pending.map(({ method }) => method)).toEqual(["hang", "later", long]);
  controller.abort();
  await toB.flush();
  expect(b.stats().pending).toMatchObject([
    { operation: "incoming call", method: "later", waitingFor: "earlier calls to finish" },
    { method: long },
    { method: "hang", waitingFor: "its handler, though the call was aborted" },
  ]);
  await b.close({ force: true });
  expect((await waiting[0]).message).toMatch(/^call "later": /);
});

test("a client that HTTP 403 refuses fails at once, after one dial", async () => {
  const worker = await testWorker();
  let dials = 0;
  const listener = await worker.listen({
    server: await httpServer(),
    authorize: () => (dials++, false),
  });
  const client = createClient(() => worker.connect({ url: urlOf(listener) }));
  const { message } = await failure(client.call("echo"), "UCS_ERR_REJECTED");
  expect([message, dials]).toEqual([expect.stringContaining("HTTP 403"), 1]);
});

test.each(["before", "after"])(
  "a result is what its handler returned, though the interceptor waits %s it",
  async (when) => {
    const [canvas, woken] = [new Uint8Array(100 * KIB), gate()];
    let waiting = 0;
    const intercept = async (argument, call, next) => {
      const result = when === "after" ? next(argument, call) : undefined;
      if (++waiting === 3) woken.open();
      await woken;
      return result ?? next(argument, call);
    };
    const { client } = await start({ draw: (user) => canvas.fill(user) }, { intercept });
    const pictures = await Promise.all([1, 2, 3].map((user) => client.call("draw", user)));
    expect(pictures.map((picture) => picture.at(-1))).toEqual([1, 2, 3]);
  },
);

test("a call whose interceptor waits can be aborted, times out, and never runs later", async () => {
  const [token, ran] = [gate(), []];
  const intercept = async (argument, call, next) => (await token, next(argument, call));
  const { client } = await start({ run: (name) => void ran.push(name) }, {}, { intercept });
  const aborter = new AbortController();
  const abortedCall = client.call("run", "aborted", { signal: aborter.signal });
  aborter.abort("enough");
  await expect(abortedCall).rejects.toBe("enough");
  await expect(client.call("run", "late", { timeoutMs: 5 })).rejects.toThrow("its interceptor");
  const kept = client.call("run", "kept");
  const closed = client.close();
  token.open();
  await Promise.all([kept, closed]);
  expect(ran).toEqual(["kept"]);
});

test("a forced close rejects a call whose interceptor waits", async () => {
  const { client } = await start({ echo }, {}, { intercept: () => new Promise(() => {}) });
  const error = failure(client.call("echo"));
  await client.close({ force: true });
  expect((await error).code).toBe("UCS_ERR_CANCELED");
});

test("an error in a result keeps its secrets behind an interceptor too", async () => {
  const error = Object.assign(new Error("failed"), { toJSON: () => ({ password: "secret" }) });
  const options = { intercept: PASS_ON.async, sendStacks: false };
  const { client } = await start({ report: () => ({ error }) }, options);
  const report = await client.call("report");
  expect([report.error.message, inspect(report).includes("secret")]).toEqual(["failed", false]);
});
