// Callbacks run in the asynchronous context in which they were registered, and carry a `context`.
import { AsyncLocalStorage } from "node:async_hooks";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, onTestFinished, test } from "vitest";
import { text } from "../support/bytes.js";
import { httpServer, urlOf } from "../support/http.js";
import { describeLanes, testWorker } from "../support/lanes.js";
import { until } from "../support/resources.js";

const storage = new AsyncLocalStorage();

/** `register` gets a callback, and runs in a store that is named like it. */
function recorder() {
  const seen = {};
  const record = (name) => () => {
    (seen[name] ??= new Set()).add(storage.getStore());
    return true;
  };
  return { seen, record, within: (name, register) => storage.run(name, register, record(name)) };
}

const eachInItsOwn = (names) => Object.fromEntries(names.map((name) => [name, new Set([name])]));

describeLanes(
  "context",
  ({ connect }) => {
    test("handlers never see the store of a request that happened to send", async () => {
      const { a, b, toA, toB } = await connect();
      const { seen, within } = recorder();
      b.onTag(1, () => Promise.all([toA.tagSend(2, text("")), toA.streamSend(text("x"))]));
      b.onAm(1, () => Promise.all([2, 3].map((id) => toA.amSend(id, text("")))));
      within("onTag", (handler) => a.onTag(2, handler));
      within("onAm", (handler) => a.onAm(2, handler));
      within("deferred", (handler) => a.onAm(3, handler, { deferred: true }));
      within("duplex", (handler) => toB.duplex().on("data", handler));
      for (let request = 0; request < 20; request++)
        await storage.run(request, async () => {
          await Promise.all([toB.tagSend(1, text("")), toB.amSend(1, text(""))]);
          await toB.flush();
          expect(storage.getStore()).toBe(request);
        });
      await toA.flush();
      expect(seen).toEqual(eachInItsOwn(["onTag", "onAm", "deferred", "duplex"]));
    });
  },
  (lane) => !lane.world,
);

test("so it is with the worker's own hooks", async () => {
  const { seen, record, within } = recorder();
  const server = await within("worker", (hook) => testWorker({ onError: hook, onWarning: hook }));
  const http = await httpServer();
  const listener = await within("authorize", (authorize) =>
    server.listen({ server: http, authorize }),
  );
  within("onEndpoint", (handler) => server.onEndpoint(handler));
  server.onTag(1, () => Promise.reject(new Error("for onError")));
  await storage.run("request", async () => {
    const client = await testWorker();
    await Promise.all([client.connect({ url: urlOf(listener) }), listener.accept()]);
    await (await client.connect({ address: await server.getAddress() })).tagSend(1, text(""));
    await until(() => seen.worker);
  });
  expect(seen).toEqual(eachInItsOwn(["worker", "authorize", "onEndpoint"]));

  const subscriber = record("alone");
  const alone = await storage.run("alone", testWorker);
  await server.close();
  subscribe("ucxjs:frame", subscriber);
  onTestFinished(() => void unsubscribe("ucxjs:frame", subscriber));
  const endpoint = await alone.connect({ address: await alone.getAddress() });
  await storage.run("request", () =>
    Promise.all([endpoint.tagSend(1, text("")), alone.tagRecv(1)]),
  );
  expect(seen.alone).toEqual(new Set(["alone"]));
});

test("what authorize gives reaches the request and the endpoint", async () => {
  const [server, client] = [await testWorker(), await testWorker()];
  const listener = await server.listen({
    server: await httpServer(),
    authorize: ({ headers }) => ({ context: { user: headers.user } }),
  });
  const connecting = client.connect({ url: urlOf(listener), headers: new Headers({ user: "u1" }) });
  const { value: request } = await listener.requests().next();
  expect(request.context).toEqual({ user: "u1" });
  request.context = { ...request.context, admin: true };
  request.accept();
  await (await connecting).tagSend(1, text(""));
  expect((await server.tagRecv(1)).endpoint.context).toEqual({ user: "u1", admin: true });
  expect((await connecting).context).toBeUndefined();
});

test("a handler for new peers that removes itself has had its peer", async () => {
  const [server, client] = [await testWorker(), await testWorker()];
  const address = await server.getAddress();
  const peers = new Set();
  for (let left = 2; left > 0; left--) {
    const next = new Promise((resolve) => {
      const stop = server.onEndpoint((endpoint) => resolve([endpoint, stop()][0]));
    });
    await client.connect({ address });
    peers.add(await next);
  }
  expect(peers.size).toBe(2);
});
