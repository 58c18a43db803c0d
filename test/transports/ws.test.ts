import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { Agent, createServer, request } from "node:http";
import { createSecureServer } from "node:http2";
import { createServer as createHttpsServer, request as httpsRequest } from "node:https";
import { connect } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import type { Endpoint, WebListenOptions, Worker, WorkerOptions } from "../../src/index.js";
import { MAX_MESSAGE_BYTES } from "../../src/transports/ws/message-pipe.js";
import { expectBytes, MIB, pattern } from "../support/bytes.js";
import { httpServer, urlOf } from "../support/http.js";
import { testWorker } from "../support/lanes.js";

/** A worker that accepts every client at one path, and a worker to dial it with. */
async function serve(options: Partial<WebListenOptions> = {}, workerOptions: WorkerOptions = {}) {
  const server = options.server ?? (await httpServer());
  const worker: Worker = await testWorker(workerOptions);
  const client: Worker = await testWorker();
  const listener = await worker.listen({ path: "/ucx", ...options, server });
  const accepted: Endpoint[] = [];
  void (async () => {
    for await (const request of listener) accepted.push(request.accept());
  })();
  return { server, worker, client, listener, accepted, url: urlOf(listener, "/ucx") };
}

async function expectWorking(endpoint: Endpoint, worker: Worker): Promise<void> {
  await endpoint.tagSendObject(1, "hello");
  expect((await worker.tagRecvObject(1)).value).toBe("hello");
}

/** Relays between a client and `url`, so that a test can add messages or stop reading. */
async function intercept(url: string) {
  const server = await httpServer();
  const sides = once(new WebSocketServer({ server }), "connection").then(async ([near]) => {
    near.pause();
    const far = new WebSocket(url);
    await once(far, "open");
    near.on("message", (data: Buffer) => far.send(data)).resume();
    far.on("message", (data) => near.send(data));
    onTestFinished(() => [near, far].forEach((socket) => socket.terminate()));
    return { toClient: near as WebSocket, toServer: far };
  });
  return { url: urlOf(server.address() as { port: number }), sides };
}

const rejected = { code: "UCS_ERR_REJECTED", message: expect.stringContaining("HTTP 403") };
const notConnected = (status: number) => ({
  code: "UCS_ERR_NOT_CONNECTED",
  message: expect.stringContaining(`HTTP ${status}`),
});

describe("an HTTP server", () => {
  test("can start to listen later, and keeps its pages and its port after the listener", async () => {
    const server = createServer((_, response) => response.end("page"));
    const { worker, client, listener } = await serve({ server });
    expect(listener).toMatchObject({ host: "", port: 0 });
    await httpServer(server);
    const endpoint = await client.connect({ url: urlOf(listener, "/ucx?room=1#top") });
    await listener.close();
    await expectWorking(endpoint, worker);
    expect(server.listenerCount("upgrade")).toBe(0);
    expect(await (await fetch(urlOf(listener, "/", "http"))).text()).toBe("page");
  });

  test.each([
    ["h2c", "/ucx", "/ucx"],
    ["h2c", "/page", undefined],
    ["websocket", "/page", "/ucx"],
  ])("still answers a request with Upgrade: %s for %s, beside %s", async (upgrade, page, path) => {
    const server = await httpServer(createServer((request, response) => request.pipe(response)));
    const { worker, client, listener, url } = await serve({ server, path });
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    onTestFinished(() => agent.destroy());
    for (const size of [0, 10, MIB, 0]) {
      const headers = { connection: "Upgrade", upgrade };
      const options = { method: size ? "POST" : "GET", headers, agent };
      const sent = request(urlOf(listener, page, "http"), options).end(pattern(size));
      const [response] = await once(sent, "response");
      expect(response.statusCode).toBe(200);
      expectBytes(await buffer(response), pattern(size));
    }
    await expectWorking(await client.connect({ url }), worker);
  });

  test.each([
    [503, "maxPendingRequests"],
    [502, "a proxy that cannot reach"],
    [429, "how often"],
    [301, "redirect"],
    [404, "at that path"],
  ])("that answers %i is explained", async (status, cause) => {
    const server = await httpServer(
      createServer((_, response) => response.writeHead(status).end()),
    );
    const url = urlOf(server.address() as { port: number });
    await expect((await testWorker()).connect({ url })).rejects.toThrow(cause);
  });

  test("without TLS is named as that to a wss client", async () => {
    const { client, listener } = await serve();
    const url = urlOf(listener, "/ucx", "wss");
    await expect(client.connect({ url })).rejects.toThrow("does not speak TLS; use a ws: URL");
  });

  test("serves several paths, each by its own listener, and no other", async () => {
    const first = await serve();
    const second = await serve({ server: first.server, path: "/other" });
    const dial = (path: string) => first.client.connect({ url: urlOf(first.listener, path) });
    await expectWorking(await dial("/ucx"), first.worker);
    await expectWorking(await dial("/other"), second.worker);
    await expect(dial("/none")).rejects.toMatchObject(notConnected(404));
    await expect(serve({ server: first.server })).rejects.toMatchObject({ code: "UCS_ERR_BUSY" });
    const rest = await serve({ server: first.server, path: undefined });
    await expectWorking(await dial("/none"), rest.worker);
  });

  test("leaves other paths to the application's own upgrade handler", async () => {
    const { server, listener } = await serve();
    const chat = new WebSocketServer({ noServer: true });
    server.on("upgrade", (request, socket, head) =>
      chat.handleUpgrade(request, socket, head, (peer) => peer.close(1000, "chat")),
    );
    const [, reason] = await once(new WebSocket(urlOf(listener, "/chat")), "close");
    expect(String(reason)).toBe("chat");
  });

  test("passes on each client's address and id, and can reject it", async () => {
    const [worker, client] = [await testWorker(), await testWorker()];
    const listener = await worker.listen({ server: await httpServer() });
    const connecting = client.connect({ url: urlOf(listener), clientId: 42n });
    const { value: request } = await listener.requests().next();
    expect(request).toMatchObject({ clientId: 42n, clientAddress: { host: "127.0.0.1" } });
    request!.reject();
    await expect(connecting).rejects.toMatchObject({ code: "UCS_ERR_REJECTED" });
  });
});

describe("admission", () => {
  test("without a hook, takes its own pages and refuses those of another origin", async () => {
    const { client, worker, listener, url, accepted } = await serve({}, { onWarning() {} });
    const from = (origin: string) => client.connect({ url, headers: { origin } });
    for (const origin of ["http://other.test", "http://127.0.0.1:1", "null", ""])
      await expect(from(origin)).rejects.toMatchObject(rejected);
    expect(accepted).toEqual([]);
    await expectWorking(await from(`http://127.0.0.1:${listener.port}`), worker);
  });

  test("with a hook, is up to the hook, which sees origin, headers and URL", async () => {
    const seen: unknown[] = [];
    const { client, worker, url } = await serve({
      origins: ["http://other.test"],
      async authorize({ origin, sameOrigin, headers, url }) {
        seen.push({ origin, sameOrigin, url });
        return headers.authorization === "Bearer good";
      },
    });
    const headers = { origin: "http://other.test", authorization: "Bearer good" };
    await expectWorking(await client.connect({ url: `${url}?a=1`, headers }), worker);
    const refusal = await client.connect({ url: `${url}?secret` }).catch((error) => error);
    expect(refusal).toMatchObject(rejected);
    expect(refusal.message).not.toContain("secret");
    expect(seen).toEqual([
      { origin: "http://other.test", sameOrigin: false, url: "/ucx?a=1" },
      { origin: undefined, sameOrigin: false, url: "/ucx?secret" },
    ]);
  });

  test("of another origin is refused before a hook is asked, and the server says what to set", async () => {
    const [asked, warnings]: unknown[][] = [[], []];
    const { client, url } = await serve(
      { authorize: ({ origin }) => asked.push(origin) > 0 },
      { onWarning: ({ message }) => warnings.push(message) },
    );
    for (let count = 0; count < 40; count++) {
      const headers = { origin: `https://${count >> 1}.test` };
      await expect(client.connect({ url, headers })).rejects.toMatchObject(rejected);
    }
    expect(asked).toEqual([]);
    expect(warnings[0]).toMatch(/"https:\/\/0\.test".* origins option/);
    expect(new Set(warnings).size).toBe(8);
    expect(warnings).toHaveLength(8);
  });

  test.each([
    ["https://app.test", "https://app.test"],
    [" HTTPS://App.Test:443/ ", "https://app.test"],
    ["http://localhost:5173", "http://localhost:5173"],
    ["http://[::1]:80", "http://[::1]"],
    ["https://bücher.test", "https://xn--bcher-kva.test"],
    ["chrome-extension://abcdef/", "chrome-extension://abcdef"],
    ["file://", "file://"],
  ])("takes %j in origins for %s, and for nothing like it", async (listed, origin) => {
    const { client, worker, url } = await serve({ origins: [listed] }, { onWarning() {} });
    const from = (origin: string) => client.connect({ url, headers: { origin } });
    await expectWorking(await from(origin), worker);
    for (const other of [`${origin}.evil.test`, `${origin}:8`, `x${origin}`, "null"])
      await expect(from(other)).rejects.toMatchObject(rejected);
  });

  test('takes any origin with "*", and still asks the hook', async () => {
    const authorize = ({ origin }) => origin === "null";
    const { client, worker, url } = await serve({ origins: ["*"], authorize });
    const from = (origin: string) => client.connect({ url, headers: { origin } });
    await expectWorking(await from("null"), worker);
    await expect(from("https://app.test")).rejects.toMatchObject(rejected);
  });

  test("refuses origins that no browser would send", async () => {
    const texts = ["app.test", "localhost:3000", "https://app.test/page", "https://*.app.test"];
    const more = [
      "wss://app.test",
      "https://me@app.test",
      "https://",
      "null",
      "",
      /app/,
      undefined,
    ];
    for (const origins of ["https://app.test", "*", ...[...texts, ...more].map((each) => [each])])
      await expect(serve({ origins })).rejects.toMatchObject({
        code: "UCS_ERR_INVALID_PARAM",
        message: expect.stringMatching(/^origins.*"https:\/\/app\.example"/),
      });
  });

  test.each([
    [() => false, undefined],
    [() => undefined, undefined],
    [() => null, undefined],
    [() => JSON.parse("{"), /JSON/],
    [() => ({ ok: false }), /not an object with the key "ok"/],
    [async () => ({ context: 1, allowed: false }), /not an object with the key "allowed"/],
    [() => [], /not an array/],
    [() => new Error("no"), /not an instance of a class/],
    [() => new Response(null, { status: 401 }), /not an instance of a class/],
    [() => "a-token", /not a string; the client is refused$/],
    [() => ({ grantMemory: "no" }), /grantMemory must be/],
  ])("is refused by the hook %s", async (authorize, complaint) => {
    const errors: unknown[] = [];
    const { client, url } = await serve(
      { authorize },
      { onError: ({ message }) => errors.push(message) },
    );
    await expect(client.connect({ url })).rejects.toMatchObject(rejected);
    expect(errors).toEqual(complaint ? [expect.stringMatching(complaint)] : []);
  });

  test("that hangs is bounded in time and in number, and ends with the listener", async () => {
    let onAsked = () => {};
    const asked = new Promise<void>((resolve) => (onAsked = resolve));
    const authorize = () => new Promise<boolean>(() => onAsked());
    const full = await serve({ authorize }, { limits: { maxPendingRequests: 1 } });
    const waiting = full.client.connect({ url: full.url }).catch((error) => error);
    await asked;
    await expect(full.client.connect({ url: full.url })).rejects.toMatchObject(notConnected(503));
    await full.listener.close();
    expect(await waiting).toMatchObject(notConnected(503));

    const slow = await serve({ authorize }, { timeouts: { handshakeMs: 20 } });
    await expect(slow.client.connect({ url: slow.url })).rejects.toMatchObject(notConnected(503));
  });

  test("survives a client that resets, or gives up, while the hook decides", async () => {
    const decisions: (() => void)[] = [];
    const { client, listener, url, accepted } = await serve({
      authorize: () => new Promise((resolve) => decisions.push(() => resolve(true))),
    });
    const raw = connect(listener.port, "127.0.0.1");
    raw.write("GET /ucx HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    const controller = new AbortController();
    const connecting = client.connect({ url, signal: controller.signal });
    await expect.poll(() => decisions.length).toBe(2);
    raw.resetAndDestroy();
    controller.abort("enough");
    await expect(connecting).rejects.toBe("enough");

    const next = client.connect({ url });
    await expect.poll(() => decisions.length).toBe(3);
    decisions.forEach((decide) => decide());
    await next;
    expect(accepted).toHaveLength(1);
  });
});

describe("mapped memory", () => {
  const ACCESSES = {
    put: (remote) => remote.put(0, Uint8Array.of(9)),
    "a long put": (remote) => remote.put(0, pattern(MIB, 1)),
    get: (remote) => remote.get(0, 1),
    atomic: (remote) => remote.atomic32("add", 0, 9),
  };

  /** Whether `endpoint` got at memory of `owner`, which is otherwise untouched. */
  async function reaches(endpoint: Endpoint, owner: Worker, access = ACCESSES.put) {
    const memory = new Uint8Array(MIB);
    try {
      await access(endpoint.remoteMemory(owner.mapMemory(memory)));
      await endpoint.flush();
      return true;
    } catch (error) {
      expect(String(error)).toContain("was not granted mapped memory");
      expectBytes(memory, new Uint8Array(MIB));
      return false;
    }
  }

  test.each(Object.entries(ACCESSES))("is closed to %s in both directions", async (_, access) => {
    const { worker, client, url, accepted } = await serve();
    expect(await reaches(await client.connect({ url }), worker, access)).toBe(false);
    await client.connect({ url });
    expect(await reaches(accepted[1]!, client, access)).toBe(false);
  });

  test("is opened only by its owner", async () => {
    const { worker, client, url, accepted } = await serve();
    const endpoint = await client.connect({ url, grantMemory: true });
    expect(await reaches(accepted[0]!, client)).toBe(true);
    expect(await reaches(endpoint, worker)).toBe(false);
  });

  test.each([
    [false, { grantMemory: true }, true],
    [false, true, false],
    [true, { grantMemory: false }, false],
    [true, {}, true],
  ])(
    "with grantMemory %s and a hook that answers %j is open: %s",
    async (grantMemory, answer, open) => {
      const { worker, client, url } = await serve({ grantMemory, authorize: () => answer });
      expect(await reaches(await client.connect({ url }), worker)).toBe(open);
    },
  );
});

describe("a misbehaving peer", () => {
  test.each([
    ["an oversized message", new Uint8Array(MAX_MESSAGE_BYTES + 1), "Max payload size exceeded"],
    ["a text message", "hello", "text message"],
    ["a frame of no known kind", Uint8Array.of(200, 0, 0, 0, 0), "unknown (200)"],
  ])("that sends %s ends only its own endpoint, on either side", async (_, message, cause) => {
    const { worker, client, url, accepted } = await serve();
    const bystander = await client.connect({ url });
    for (const side of ["toServer", "toClient"] as const) {
      const relay = await intercept(url);
      const dialled = await client.connect({ url: relay.url });
      (await relay.sides)[side].send(message);
      const { error } = await (side === "toServer" ? accepted.at(-1)! : dialled).closed;
      expect(error?.message).toContain(cause);
    }
    await expectWorking(bystander, worker);
  });

  test("that opens a socket and says nothing is dropped unseen", async () => {
    const { url, accepted } = await serve({}, { timeouts: { handshakeMs: 20 } });
    await once(new WebSocket(url), "close");
    expect(accepted).toEqual([]);
  });

  test("that never answers a close does not keep the socket open", async () => {
    const { server, worker, client, url } = await serve();
    const relay = await intercept(url);
    await client.connect({ url: relay.url });
    (await relay.sides).toServer.pause();
    await worker.close({ force: true });
    await expect.poll(promisify(server.getConnections.bind(server)), { timeout: 10_000 }).toBe(0);
  });

  test("that stops reading makes sends wait, and later gets each as it was", async () => {
    const { client, url, accepted } = await serve();
    const relay = await intercept(url);
    const endpoint = await client.connect({ url: relay.url });
    const { toServer } = await relay.sides;
    toServer.pause();
    const buffer = new Uint8Array(100_000);
    const total = 400;
    let sent = 0;
    const sending = (async () => {
      for (; sent < total; sent++) await accepted[0]!.tagSend(1, buffer.fill(sent));
    })();
    // Sends that are not held back take at least one step in every turn.
    for (let before = -1; before !== sent;) {
      before = sent;
      for (let turn = 0; turn < 20; turn++) await nextTurn();
    }
    expect(sent).toBeLessThan(total / 2);
    toServer.resume();
    for (let index = 0; index < total; index++)
      expectBytes((await endpoint.tagRecv(1)).data, new Uint8Array(buffer.length).fill(index));
    await sending;
  });
});

test.each([
  ["HTTPS", createHttpsServer],
  ["HTTP/2", (options) => createSecureServer({ ...options, allowHTTP1: true })],
])(
  "wss on %s needs a certificate that the client trusts, and refuses a page without TLS",
  async (_, create) => {
    const folder = mkdtempSync(join(tmpdir(), "ucxjs-tls-"));
    onTestFinished(() => rmSync(folder, { recursive: true }));
    const request =
      "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -keyout key " +
      "-out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
    execFileSync("openssl", request.split(" "), { cwd: folder, stdio: "pipe" });
    const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(folder, name)));
    const server = await httpServer(create({ key, cert }));
    const { worker, client, listener } = await serve({ server });
    const url = urlOf(listener, "/ucx", "wss");
    const from = (scheme: string) =>
      client.connect({ url, tls: { ca: cert }, headers: { origin: urlOf(listener, "", scheme) } });

    await expect(client.connect({ url })).rejects.toThrow("SELF_SIGNED_CERT");
    await expect(client.connect({ url: urlOf(listener, "/ucx") })).rejects.toThrow(
      "needs a wss: URL",
    );
    server.on("request", (_, response) => response.end());
    const offer = { ca: cert, agent: false, headers: { connection: "Upgrade", upgrade: "h2c" } };
    const [page] = await once(httpsRequest(urlOf(listener, "/", "https"), offer).end(), "response");
    expect(page.resume().statusCode).toBe(200);
    await expect(from("http")).rejects.toMatchObject(rejected);
    const endpoint = await from("https");
    const data = pattern(5 * MIB, 1);
    const [message] = await Promise.all([worker.tagRecv(1), endpoint.tagSend(1, data)]);
    expectBytes(message.data, data);
    await endpoint.close();
    expect(await message.endpoint!.closed).toEqual({});
  },
);

test("a server that is not there, or ws turned off, is named as the cause", async () => {
  const { server, client, url } = await serve();
  await once(server.close(), "close");
  await expect(client.connect({ url })).rejects.toMatchObject({
    code: "UCS_ERR_NOT_CONNECTED",
    message: `peer ${url}: cannot open the WebSocket: ECONNREFUSED`,
  });
  const tcpOnly = await testWorker({ transports: ["tcp"] });
  await expect(tcpOnly.connect({ url })).rejects.toThrow('needs the "ws" transport');
});

test("a ws: URL that leads to a plain listener suggests connect({ port })", async () => {
  const worker = await testWorker();
  const { port } = await worker.listen();
  await expect(worker.connect({ url: `ws://127.0.0.1:${port}/` })).rejects.toThrow(
    "connect({ port })",
  );
});

test.each([
  ["listen", { server: {} }, "server must be an http.Server"],
  ["listen", { server: undefined }, "server must be an http.Server"],
  ["listen", { server: createServer(), path: "ucx" }, 'path must start with "/"'],
  ["listen", { server: createServer(), port: 80 }, "port does not go with server"],
  ["listen", { server: createServer(), authorize: true }, "authorize must be a function"],
  ["listen", { server: createServer(), grantMemory: "no" }, "grantMemory must be true or false"],
  ["listen", { authorize: () => false }, "authorize needs server"],
  ["connect", { url: "ftp://127.0.0.1:1" }, "url must be a ws: or wss: URL"],
  ["connect", { url: "ws://127.0.0.1:1", tls: {} }, "tls needs a wss: URL"],
  ["connect", { url: "ws://127.0.0.1:1", headers: "a: b" }, "headers must be an object"],
  ["connect", { port: 1, tls: {} }, "tls needs url"],
])("%s refuses bad options: %#", async (call, options, message) => {
  await expect((await testWorker())[call](options)).rejects.toMatchObject({
    code: "UCS_ERR_INVALID_PARAM",
    message: expect.stringContaining(message),
  });
});
