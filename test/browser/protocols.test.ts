// ucxjs/browser, bundled as an application would, in Chromium against a worker in this process.
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { buildSync, transformSync } from "esbuild";
import { expect, test, type TestContext } from "vitest";
import type { Worker } from "../../src/index.js";
import { createClient, serve } from "../../src/rpc.js";
import { expectBytes, MIB, pattern } from "../support/bytes.js";
import { httpServer, urlOf } from "../support/http.js";
import { testWorker } from "../support/lanes.js";
import { codeIn } from "../support/markdown.js";
import { ROOT } from "../support/project.js";
import { useChromium } from "./chromium.js";

const openPage = useChromium();
const [bundle] = buildSync({
  absWorkingDir: ROOT,
  stdin: {
    resolveDir: ROOT,
    contents: 'export * from "./src/browser.ts"; export * as rpc from "./src/rpc-browser.ts";',
  },
  bundle: true,
  globalName: "ucxjs",
  platform: "browser",
  write: false,
}).outputFiles;

/** These give a page SharedArrayBuffer, and forbid it `eval`. */
const HEADERS = {
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-embedder-policy": "require-corp",
  "content-security-policy": "script-src 'self'",
};

async function site(context: TestContext, listenOptions = {}) {
  const server = await httpServer(
    createServer((request, response) => {
      const isScript = request.url === "/ucxjs.js";
      response.writeHead(200, {
        ...HEADERS,
        "content-type": isScript ? "text/javascript" : "text/html",
      });
      response.end(isScript ? bundle!.text : '<script src="/ucxjs.js"></script>');
    }),
  );
  const worker: Worker = await testWorker();
  const listener = await worker.listen({ server, grantMemory: true, ...listenOptions });
  const page = await openPage(context, urlOf(listener, "/", "http"));
  return { page, worker, listener, server, url: urlOf(listener) };
}

/** The page gets the globals `worker` and `endpoint`. */
async function connected(context: TestContext) {
  const { page, worker, listener, url } = await site(context);
  const [toPage] = await Promise.all([
    listener.accept(),
    page.evaluate(async (url) => {
      globalThis.worker = await ucxjs.createWorker();
      globalThis.endpoint = await globalThis.worker.connect({ url });
    }, url),
  ]);
  return { page, node: worker, toPage };
}

test("tag messages of every size go both ways, also from shared memory", async (context) => {
  const { page, toPage } = await connected(context);
  await page.evaluate(() => {
    worker.onTag(1, ({ data }) => {
      const shared = new Uint8Array(new SharedArrayBuffer(data.length));
      shared.set(data);
      return endpoint.tagSend(2, shared);
    });
  });
  // The last is several times what the page lets wait in its socket.
  for (const size of [0, 8, 100_000, 400_000, 24 * MIB]) {
    const data = pattern(size, size);
    const [echo] = await Promise.all([toPage.tagRecv(2), toPage.tagSend(1, data)]);
    expectBytes(echo.data, data);
  }
});

test("objects, active messages, streams and remote memory work, and a close is clean", async (context) => {
  const { page, node, toPage } = await connected(context);
  const words = new Uint32Array(4);
  const { address, length, rkey } = node.mapMemory(words);
  node.onAm(7, ({ header, endpoint }) => endpoint!.streamSend(header));
  const message = { region: { address, length, rkey }, sets: Array(5).fill({ of: new Set([1n]) }) };
  await toPage.tagSendObject(1, message, { richTypes: true });

  const seen = await page.evaluate(async () => {
    const { value } = await worker.tagRecvObject(1, { richTypes: true });
    const remote = endpoint.remoteMemory(value.region);
    await remote.put(0, Uint32Array.of(5));
    const old = await remote.atomic32("add", 0, 2);
    const got = await remote.get(0, 1);
    await endpoint.amSend(7, new Uint8Array(), { header: Uint8Array.of(3, 4) });
    const streamed = await endpoint.streamRecv({ length: 2 });
    for (let index = 0; index < 1000; index++) endpoint.tagSendObject(2, { index });
    await worker.close();
    return { old, got: [...got], streamed: [...streamed], kept: value.sets[4].of.has(1n) };
  });
  expect(seen).toEqual({ old: 5, got: [7], streamed: [3, 4], kept: true });
  expect(words[0]).toBe(7);
  expect(await toPage.closed).toEqual({});
  for (let index = 0; index < 1000; index++)
    expect((await toPage.tagRecvObject(2)).value).toEqual({ index });
});

test("a page makes and serves calls, under the identity that authorize gave it", async (context) => {
  const authorize = ({ url }) => ({ context: { user: url.split("?user=")[1] } });
  const { page, listener, url } = await site(context, { authorize });
  let aborts = 0;
  const server = serve(listener, {
    whoAmI: (_, { endpoint, metadata }) => [endpoint.context.user, metadata.trace],
    askBack: (bytes, { endpoint }) => createClient(endpoint).call("reverse", bytes),
    async *double(numbers) {
      for await (const number of numbers) yield 2n * number;
    },
    fail() {
      throw Object.assign(new RangeError("too far"), { code: "E_FAR" });
    },
    hang: (_, { signal }) => new Promise((done) => (signal.onabort = () => done(aborts++))),
    drop: (_, { endpoint }) => endpoint.close({ force: true }),
  });
  const seen = await page.evaluate(async (url) => {
    const { createClient, RemoteError, serve } = ucxjs.rpc;
    const worker = await ucxjs.createWorker();
    const client = createClient(async () => {
      const endpoint = await worker.connect({ url: `${url}?user=ada` });
      serve(endpoint, { reverse: (floats) => floats.reverse() });
      return endpoint;
    });
    async function* numbers() {
      for (let number = 0n; number < 1000n; number++) yield number;
    }
    const who = await client.call("whoAmI", null, { metadata: { trace: "t" } });
    const floats = await client.call("askBack", new Float32Array(3_000_000).fill(1.5, 0, 1));
    let sum = 0n;
    for await (const number of client.stream("double", numbers())) sum += number;
    const error = await client.call("fail").catch((error) => error);
    const signal = AbortSignal.timeout(20);
    const late = await client.call("hang", 0, { signal }).catch(({ name }) => name);
    const lost = await client.call("drop").catch(({ code }) => code);
    const [again] = await client.call("whoAmI");
    await client.close();
    const thrown = [error instanceof RemoteError, error.code, error.stack];
    return { who, last: floats.at(-1), sum: Number(sum), thrown, late, lost, again };
  }, url);
  expect(seen).toEqual({
    who: ["ada", "t"],
    last: 1.5,
    sum: 999_000,
    thrown: [true, "E_FAR", expect.stringMatching(/^RangeError: too far\n +at call "fail" .*$/)],
    late: "TimeoutError",
    lost: "UCS_ERR_CONNECTION_RESET",
    again: "ada",
  });
  await server.close();
  expect(aborts).toBe(1);
});

test("a page's memory is closed to the server unless granted", async (context) => {
  const { page, toPage } = await connected(context);
  await page.evaluate(() => {
    const { address, length, rkey } = worker.mapMemory(new Uint8Array(8));
    return endpoint.tagSendObject(1, { address, length, rkey });
  });
  const remote = toPage.remoteMemory((await toPage.tagRecvObject(1)).value);
  await expect(remote.get(0, 8)).rejects.toThrow("not granted mapped memory");
});

test("a page that goes away fails what waits for it", async (context) => {
  const { page, toPage } = await connected(context);
  const receive = toPage.tagRecv(1);
  await page.goto("about:blank");
  await expect(receive).rejects.toMatchObject({ code: "UCS_ERR_CONNECTION_RESET" });
});

test("a page is refused by another origin, and told what a browser cannot do", async (context) => {
  const { page, worker: node, url } = await site(context);
  const elsewhere = urlOf(await node.listen({ server: await httpServer() }));
  const errors = await page.evaluate(
    async ([url, elsewhere]) => {
      const worker = await ucxjs.createWorker();
      const attempts = [
        worker.connect({ url: elsewhere }),
        worker.connect({ url, headers: { a: "b" } }),
        worker.connect({ port: 1 }),
        worker.listen({ server: {} }),
      ];
      return (await Promise.allSettled(attempts)).map(({ reason }) => reason?.message);
    },
    [url, elsewhere],
  );
  const causes = ["refused this page", "sets headers", 'the "tcp" transport', "cannot listen"];
  expect(errors).toEqual(causes.map((cause) => expect.stringContaining(cause)));
});

test("the manual's subscription resumes in a page after a drain, and after a loss", async (context) => {
  const { page, url, listener, worker, server } = await site(context);
  const { code } = codeIn("docs/recipes.md").find(({ heading }) =>
    heading.includes("subscription"),
  )!;
  const { code: recipe } = transformSync(/^const api[^]*?^}$/m.exec(code)![0], { loader: "ts" });
  const [api, follow] = recipe.split(/(?=async function\* follow)/);
  const events = new Function("sleep", `${api}; return api;`)(sleep);
  const endpoints = [];
  const intercept = (argument, call, next) => (endpoints.push(call.endpoint), next(argument, call));
  const first = serve(listener, events, { intercept });
  const ids = page.evaluate(`(async () => {
    const { UcxError, createWorker, rpc } = ucxjs;
    ${follow}
    const worker = await createWorker();
    const ids = [];
    for await (const { id } of follow(rpc.createClient(() => worker.connect({ url: "${url}" }))))
      if (ids.push(id) === 150) return ids;
  })()`);
  await expect.poll(() => endpoints.length, { timeout: 10_000 }).toBe(1);
  await first.close();
  serve(await worker.listen({ server }), events, { intercept });
  await expect.poll(() => endpoints.length, { timeout: 10_000 }).toBe(2);
  await endpoints[1].close({ force: true });
  expect(await ids).toEqual(Array.from({ length: 150 }, (_, index) => index + 1));
  expect(endpoints.length).toBe(3);
});
