// What Node's own APIs do with signals, iterators, streams, arguments and servers.
import { getEventListeners, once } from "node:events";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { finished } from "node:stream/promises";
import { expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { UcxError } from "../../src/index.js";
import { text, textOf } from "../support/bytes.js";
import { bundledLibrary } from "../support/elsewhere.js";
import { httpServer, urlOf } from "../support/http.js";
import { describeLanes, joinByListener, testWorker } from "../support/lanes.js";
import { awaitedLater } from "../support/outcomes.js";

async function pair() {
  const [a, b] = [await testWorker(), await testWorker()];
  const [toB, toA] = await joinByListener(a, b);
  return { a, b, toA, toB };
}

test("a call that has ended leaves no listener on its signal", async () => {
  const { a, b, toA, toB } = await pair();
  const options = { signal: new AbortController().signal };
  const listener = await b.listen(options);
  const region = b.mapMemory(new Uint8Array(8));
  const messages = toA.tagMessages(2, options);
  await Promise.all([
    b.tagRecv(1, options),
    toB.tagSend(1, text(""), { ...options, sync: true }),
    messages.next().then(() => messages.return()),
    toB.tagSend(2, text("")),
    toA.streamRecv(options),
    toB.streamSend(text("x"), options),
    region.changed(options),
    toB.remoteMemory(region).atomic32("add", 0, 1, options),
    a.flush(options),
    a.getAddress(options),
    a.connect({ port: listener.port, ...options }),
    listener.accept(options),
  ]);
  await toB.close(options);
  await a.close(options);
  expect(getEventListeners(options.signal, "abort")).toEqual([]);
});

test("a signal is known by its shape, and needs no reason", async () => {
  const { b } = await pair();
  const signal = Object.assign(new EventTarget(), { aborted: false });
  const receiving = b.tagRecv(1, { signal });
  signal.aborted = true;
  signal.dispatchEvent(new Event("abort"));
  for (const call of [receiving, b.tagRecv(1, { signal })])
    await expect(call).rejects.toMatchObject({ name: "AbortError" });
});

const LEAVINGS = {
  "return()": async (iterator) => {
    const next = iterator.next();
    await iterator.return();
    expect(await next).toMatchObject({ done: true });
  },
  "a stream's destroy()": async (iterator) => {
    const stream = Readable.from(iterator).resume();
    await new Promise(setImmediate);
    await once(stream.destroy(), "close");
  },
};

test.each(Object.keys(LEAVINGS))(
  "an iterator that is left by %s takes nothing more",
  async (how) => {
    const { a, b, toB } = await pair();
    const listener = await b.listen();
    await LEAVINGS[how](b.tagMessages(1));
    await LEAVINGS[how](listener.requests());
    await toB.tagSend(1, text("kept"));
    expect(textOf((await b.tagRecv(1)).data)).toBe("kept");
    await Promise.all([a.connect({ port: listener.port }), listener.accept()]);
  },
);

describeLanes(
  "duplex()",
  ({ connect }) => {
    test.each([
      ["its close event, unread", (duplex) => once(duplex, "close")],
      ["finished()", (duplex) => finished(duplex)],
      ["a web stream", (duplex) => Readable.toWeb(duplex).pipeTo(new WritableStream())],
    ])("ends as a socket does for %s", async (_, wait) => {
      const { toA, toB } = await connect();
      const duplex = toA.duplex();
      await Promise.all([wait(duplex), toB.close()]);
      expect(duplex).toMatchObject({ readableEnded: true, errored: null });
    });

    test("gives all that came before the end, and then closes", async () => {
      const { toA, toB } = await connect();
      const duplex = toA.duplex();
      await toB.streamSend(text("last"));
      await Promise.all([toB.close(), toA.closed]);
      const chunks = [];
      await finished(duplex.on("data", (chunk) => chunks.push(chunk)));
      expect(`${Buffer.concat(chunks)}`).toBe("last");
    });

    test("has no end after our own close by force", async () => {
      const { toA, toB } = await connect();
      const reading = awaitedLater(toA.duplex().toArray());
      await toB.streamSend(text("half"));
      await toA.close({ force: true });
      await expect(reading).rejects.toMatchObject({ code: "ERR_STREAM_PREMATURE_CLOSE" });
    });

    test("fails, unread, when its peer is lost", async () => {
      const { toA, toB } = await connect({}, { errorMode: "peer" });
      const ending = awaitedLater(finished(toA.duplex()));
      await toB.close({ force: true });
      const { error } = await toA.closed;
      expect(await ending.catch((thrown) => thrown)).toBe(error);
    });
  },
  (lane) => !lane.world,
);

test("a port may be text, an option undefined, and a URL http", async () => {
  const [a, b] = [
    await testWorker({ name: undefined, tcp: { noDelay: undefined } }),
    await testWorker(),
  ];
  const listener = await b.listen({ port: "0", server: undefined, host: undefined });
  await Promise.all([a.connect({ port: `${listener.port}`, url: undefined }), listener.accept()]);
  const web = await b.listen({ server: await httpServer() });
  const [endpoint] = await Promise.all([a.connect({ url: urlOf(web, "/", "http") }), web.accept()]);
  expect(endpoint.lanes[0].transport).toBe("ws");
  await expect(b.listen({ server: undefined })).rejects.toThrow("server must be");
  await expect(b.listen(8080)).rejects.toThrow("options such as { port }");
});

test.each([0, 50])(
  "a listener without a path leaves alone a handler that takes %i ms",
  async (ms) => {
    const [server, chat] = [
      await httpServer(createServer()),
      new WebSocketServer({ noServer: true }),
    ];
    const [a, b] = [await testWorker(), await testWorker()];
    const listener = await b.listen({ server, authorize: ({ url }) => url !== "/chat" });
    server.on("upgrade", (request, socket, head) => {
      const answer = () => chat.handleUpgrade(request, socket, head, (client) => client.send("hi"));
      if (request.url === "/chat") void (ms ? setTimeout(answer, ms) : answer());
    });
    const client = new WebSocket(urlOf(listener, "/chat"));
    expect(`${await once(client, "message")}`).toContain("hi");
    await Promise.all([a.connect({ url: urlOf(listener, "/ucx") }), listener.accept()]);
    // A browser cannot say what it is, and is taken once nobody else has.
    const unmarked = new WebSocket(urlOf(listener, "/ucx"));
    await once(unmarked, "open");
    expect(client.readyState).toBe(WebSocket.OPEN);
    for (const each of [client, unmarked]) each.terminate();
  },
);

test("an error of another copy of the package is a UcxError, and a look-alike is not", async () => {
  const { UcxError: Other } = await import(bundledLibrary());
  class Special extends UcxError {}
  const [ours, theirs] = [UcxError, Other].map((Class) => new Class("UCS_ERR_BUSY", "busy"));
  expect(Other).not.toBe(UcxError);
  expect([theirs instanceof UcxError, ours instanceof Other]).toEqual([true, true]);
  const strangers = [Object.assign(new Error(), ours), null, "UcxError", Object.create(null)];
  expect(strangers.filter((each) => each instanceof UcxError)).toEqual([]);
  expect([ours, theirs].filter((each) => each instanceof Special)).toEqual([]);
});

test("worker.closed resolves when a close has finished", async () => {
  const worker = await testWorker();
  const endpoint = await worker.connect({ address: await worker.getAddress() });
  const stateAtEnd = worker.closed.then(() => endpoint.state);
  await endpoint.flush();
  void worker.close();
  expect(await stateAtEnd).toBe("closed");
});
