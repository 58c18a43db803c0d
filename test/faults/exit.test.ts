import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createServer as createTlsServer } from "node:https";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { bundledLibrary, inProcess, inThread } from "../support/elsewhere.js";
import { httpServer, urlOf } from "../support/http.js";
import { testWorker } from "../support/lanes.js";
import { temporaryFolder } from "../support/project.js";

const folder = temporaryFolder();
const tcp = { transports: ["tcp"] };
const ipc = { transports: ["ipc", "tcp"] };
const streams = { tcp: { useDescriptors: false } };
const tinyRings = { shm: { ringBytes: 4096 } };

const BETWEEN_PROCESSES = [
  { name: "tcp", transport: "tcp", options: tcp },
  { name: "tcp through Node's streams", transport: "tcp", options: { ...tcp, ...streams } },
  { name: "tcp in UCX's own handshake", transport: "tcp", options: { extensions: false } },
  { name: "ipc", transport: "ipc", options: ipc },
  { name: "ipc through Node's streams", transport: "ipc", options: { ...ipc, ...streams } },
  { name: "ws", transport: "ws", options: {} },
];
const BETWEEN_THREADS = [
  { name: "shm", transport: "shm", options: tinyRings },
  { name: "shm through Node's streams", transport: "shm", options: { ...tinyRings, ...streams } },
  { name: "ipc from a thread", transport: "ipc", options: ipc },
  { name: "ws from a thread", transport: "ws", options: {} },
].map((lane) => ({ ...lane, thread: true }));

/** A longer send would wait for room in a ring, and not be queued. */
const BYTES = 500;
const stall = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
let logs = 0;

/** Runs `body` in a process. `ended()` gives its exit code and its stderr. */
function run(body, data) {
  const log = join(folder, `stderr-${logs++}`);
  const child = inProcess(body, data, `exec 2>'${log}'`);
  const stderr = () => readFileSync(log, "utf8");
  return { ...child, stderr, ended: async () => [await child.exited, stderr()] };
}

async function serve({ transport, options }) {
  const worker = await testWorker(options);
  if (transport !== "ws") {
    const listener = await worker.listen();
    return { worker, listener, target: { port: listener.port } };
  }
  const listener = await worker.listen({ server: await httpServer(), grantMemory: true });
  return { worker, listener, target: { url: urlOf(listener) } };
}

async function sendAndExit(ucx, { options, target, call, count, bytes }) {
  const endpoint = await (await ucx.createWorker(options)).connect(target);
  const remote = endpoint.remoteMemory((await endpoint.tagRecvObject(0)).value);
  const send = {
    tagSend: (record) => endpoint.tagSend(1, record),
    amSend: (record) => endpoint.amSend(1, record),
    streamSend: (record) => endpoint.streamSend(record),
    put: (record, index) => remote.put(index * bytes, record),
  }[call];
  for (let index = 0; index < count; index++)
    await send(new Uint8Array(bytes).fill(1 + (index % 255)), index);
  process.exit(7);
}

function records(count) {
  return Buffer.concat(
    Array.from({ length: count }, (_, index) => Buffer.alloc(BYTES, 1 + (index % 255))),
  );
}

describe.each([...BETWEEN_PROCESSES, ...BETWEEN_THREADS])("an exit over $name", (lane) => {
  test.each(["tagSend", "amSend", "streamSend", "put"])(
    "delivers every %s that has resolved to a slow peer that talks",
    async (call) => {
      const count = lane.transport === "shm" ? 300 : 10_000;
      const { worker, listener, target } = await serve(lane);
      const data = { options: lane.options, target, call, count, bytes: BYTES };
      const client = (lane.thread ? inThread : run)(sendAndExit, data);
      const endpoint = await listener.accept();
      const [region, parts] = [Buffer.alloc(count * BYTES), []];
      worker.onTag(1, ({ data }) => void parts.push(data));
      worker.onAm(1, ({ data }) => void parts.push(data));
      const { address, length, rkey } = worker.mapMemory(region);
      await endpoint.tagSendObject(0, { address, length, rkey });
      const slowing = setInterval(() => {
        stall(10);
        endpoint.tagSend(9, new Uint8Array(10)).catch(() => {});
      });
      try {
        for (let part; (part = await endpoint.streamRecv().catch(() => null));) parts.push(part);
        await endpoint.closed;
      } finally {
        clearInterval(slowing);
      }
      const arrived = call === "put" ? region : Buffer.concat(parts);
      expect([endpoint.lanes[0].transport, arrived.length]).toEqual([
        lane.transport,
        region.length,
      ]);
      expect(arrived.equals(records(count))).toBe(true);
      if (lane.thread) expect(await client.exited).toEqual({ code: 7 });
      else expect(await client.ended()).toEqual([7, ""]);
    },
  );
});

async function answerAndExit(ucx, { options, transport, count }, { tell, builtin }) {
  const worker = await ucx.createWorker(options);
  const server = transport === "ws" ? builtin("node:http").createServer() : undefined;
  if (server) await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  const listener = await worker.listen(server && { server });
  tell(server ? { url: `ws://127.0.0.1:${listener.port}` } : { port: listener.port });
  const endpoint = await listener.accept();
  await endpoint.tagRecv(0);
  for (let index = 0; index < count; index++) await endpoint.tagSend(1, new Uint8Array(1000));
  let calls = 0;
  worker.onTag(2, () => process.exit(7 + calls++));
}

describe.each(BETWEEN_PROCESSES)("over $name", (lane) => {
  const { transport, options } = lane;

  test("an exit from a server's handler outlasts closeMs while its client reads, and runs no other", async () => {
    const count = 3000;
    const server = run(answerAndExit, {
      options: { ...options, timeouts: { closeMs: 1000 } },
      transport,
      count,
    });
    const endpoint = await (await testWorker(options)).connect(await server.heard());
    let arrived = 0;
    endpoint.onTag(1, () => {
      stall(0.7);
      arrived++;
      endpoint.tagSend(2, new Uint8Array(1)).catch(() => {});
    });
    await endpoint.tagSend(0, new Uint8Array(1));
    await endpoint.closed;
    expect([arrived, await server.ended()]).toEqual([count, [7, ""]]);
  });

  test("an exit gives up on a peer that reads nothing, and says so", async () => {
    const { listener, target } = await serve(lane);
    const client = run(
      async (ucx, { options, target }) => {
        const endpoint = await (await ucx.createWorker(options)).connect(target);
        await endpoint.tagRecv(0);
        // More than a ring holds: what is in shared memory outlives the exit.
        for (let left = 20; left > 0; left--) await endpoint.tagSend(1, new Uint8Array(500));
        process.exit(7);
      },
      { options: { ...options, ...tinyRings, timeouts: { closeMs: 100 } }, target },
    );
    const endpoint = await listener.accept();
    await endpoint.ready;
    await sleep(50);
    void endpoint.tagSend(0, new Uint8Array(1));
    for (let left = 2000; left > 0 && !client.stderr(); left--) stall(10);
    expect(await client.ended()).toEqual([
      7,
      expect.stringMatching(/^ucxjs: .*peer .* may be lost, .* 100 ms \(timeouts.closeMs\).*\n$/),
    ]);
  });

  test("two processes that exit together do not wait for each other", async () => {
    const body = async (ucx, { options, transport, target }, { tell, builtin }) => {
      const worker = await ucx.createWorker({ ...options, timeouts: { closeMs: Infinity } });
      const web = transport === "ws" && !target;
      const server = web ? builtin("node:http").createServer() : undefined;
      if (web) await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
      const listener = await worker.listen(server && { server });
      tell(web ? { url: `ws://127.0.0.1:${listener.port}` } : { port: listener.port });
      const endpoint = await (target ? worker.connect(target) : listener.accept());
      await endpoint.tagSend(0, new Uint8Array(1));
      await endpoint.tagRecv(0);
      await new Promise((resolve) => setTimeout(resolve, 50));
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 200);
      for (let index = 0; index < 50; index++) void endpoint.tagSend(1, new Uint8Array(1000));
      process.exit(7);
    };
    const server = run(body, lane);
    const client = run(body, { ...lane, target: await server.heard() });
    expect([...(await server.ended()), ...(await client.ended())]).toEqual([7, "", 7, ""]);
  });

  test("a peer knows that its sends were read before an exit", async () => {
    const { listener, target } = await serve(lane);
    const client = run(
      async (ucx, { options, target }) => {
        const endpoint = await (await ucx.createWorker(options)).connect(target);
        await endpoint.tagRecv(1);
        process.exit(7);
      },
      { options, target },
    );
    const endpoint = await listener.accept();
    await endpoint.tagSend(1, new Uint8Array(1));
    await endpoint.closed;
    await expect(endpoint.close()).resolves.toBeUndefined();
    expect(await client.ended()).toEqual([7, ""]);
  });
});

const SELF = { name: "self", transport: "self", options: {} };

test.each([...BETWEEN_PROCESSES, ...BETWEEN_THREADS, SELF])(
  "an exit does not wait for a worker of its own thread over $name",
  async (lane) => {
    const body = async (ucx, { options, transport }) => {
      const create = () => ucx.createWorker({ ...options, timeouts: { closeMs: Infinity } });
      const [a, b] = [await create(), await create()];
      // The test runner would rewrite a plain import().
      const http = new Function("return import('node:http')");
      const server = transport === "ws" ? (await http()).createServer() : undefined;
      if (server) await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
      const listener = await (transport === "self" ? a : b).listen(server && { server });
      const { port } = listener;
      const target = server ? { url: `ws://127.0.0.1:${port}` } : { port };
      const [endpoint] = await Promise.all([a.connect(target), listener.accept()]);
      for (let index = 0; index < 500; index++) await endpoint.tagSend(1, new Uint8Array(1000));
      for (let index = 0; index < 50; index++) void endpoint.tagSend(1, new Uint8Array(1000));
      process.exit(endpoint.lanes[0].transport === transport ? 7 : 1);
    };
    if (lane.thread) expect(await inThread(body, lane).exited).toEqual({ code: 7 });
    else expect(await run(body, lane).ended()).toEqual([7, ""]);
  },
);

describe.each(["port", "address"])("in UCX's own handshake by %s", (way) => {
  test.each(["has only just been dialled", "closes", "has closed by force"])(
    "an exit does not wait for a worker of its own thread that %s",
    async (state) => {
      const body = async (ucx, { way, state }) => {
        const options = { extensions: false, timeouts: { closeMs: 2000 } };
        const [a, b] = [await ucx.createWorker(options), await ucx.createWorker(options)];
        const listener = await b.listen();
        void listener.accept().catch(() => {});
        const endpoint = await a.connect(
          way === "port"
            ? { port: listener.port }
            : { address: await b.getAddress({ native: true }) },
        );
        if (state !== "has only just been dialled") {
          await Promise.all([endpoint.tagSend(0, new Uint8Array(1), { sync: true }), b.tagRecv(0)]);
          void b.close({ force: state !== "closes" });
        }
        void endpoint.tagSend(1, new Uint8Array(8));
        process.exit(7);
      };
      expect(await run(body, { way, state }).ended()).toEqual([7, ""]);
    },
  );
});

test("an exit does not wait for a worker of its own thread behind a proxy", async () => {
  const client = run(async (ucx) => {
    const net = await new Function("return import('node:net')")();
    const options = { transports: ["tcp"], timeouts: { closeMs: Infinity } };
    const [a, b] = [await ucx.createWorker(options), await ucx.createWorker(options)];
    const listener = await b.listen();
    const proxy = net.createServer((near) =>
      near.pipe(net.connect(listener.port, "127.0.0.1")).pipe(near),
    );
    await new Promise((resolve) => proxy.listen(0, "127.0.0.1", resolve));
    const [endpoint] = await Promise.all([
      a.connect({ port: proxy.address().port }),
      listener.accept(),
    ]);
    await endpoint.tagSend(1, new Uint8Array(8));
    process.exit(7);
  }, {});
  expect(await client.ended()).toEqual([7, ""]);
});

test("the sends of a later exit listener arrive", async () => {
  const listener = await (await testWorker(tcp)).listen();
  const client = run(
    async (ucx, { port }) => {
      const endpoint = await (await ucx.createWorker()).connect({ port });
      process.on("exit", () => {
        for (let tag = 0; tag < 10; tag++) void endpoint.tagSend(tag, new Uint8Array(100));
      });
      process.exit(7);
    },
    { port: listener.port },
  );
  const endpoint = await listener.accept();
  await endpoint.closed;
  expect([endpoint.stats().unexpectedMessages, await client.ended()]).toEqual([10, [7, ""]]);
});

test("the main thread's exit does not wait for a busy thread", async () => {
  const main = run(
    async (ucx, { library }, { builtin }) => {
      const options = { shm: { ringBytes: 4096 }, timeouts: { closeMs: Infinity } };
      const listener = await (await ucx.createWorker(options)).listen();
      const source = `(async () => {
        const worker = await (await import("${library}")).createWorker({ shm: { ringBytes: 4096 } });
        const endpoint = await worker.connect({ port: ${listener.port} });
        await endpoint.tagSend(0, new Uint8Array(1));
        await endpoint.flush();
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
      })()`;
      new (builtin("node:worker_threads").Worker)(source, { eval: true });
      const endpoint = await listener.accept();
      await endpoint.tagRecv(0);
      await new Promise((resolve) => setTimeout(resolve, 100));
      for (let index = 0; index < 20; index++) await endpoint.tagSend(1, new Uint8Array(400));
      process.exit(7);
    },
    { library: bundledLibrary() },
  );
  expect(await main.ended()).toEqual([7, ""]);
});

test("a peer knows that its sends were read by an unref'd worker whose process has ended", async () => {
  const { listener, target } = await serve({ transport: "tcp", options: tcp });
  const client = run(async (ucx, target) => {
    await (await (await ucx.createWorker()).unref().connect(target)).tagRecv(1);
  }, target);
  const endpoint = await listener.accept();
  await endpoint.ready;
  await sleep(50);
  await endpoint.tagSend(1, new Uint8Array(1));
  stall(300);
  await endpoint.closed;
  await expect(endpoint.close()).resolves.toBeUndefined();
  expect(await client.ended()).toEqual([0, ""]);
});

test.each([
  [1, /^$/],
  [50, /^ucxjs: peer .* may be lost, as this connection cannot be written during an exit.*\n$/],
])("over wss an exit after %i sends says whether any are left", async (count, said) => {
  const request =
    "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key " +
    "-out cert -subj /CN=test -addext subjectAltName=IP:127.0.0.1";
  execFileSync("openssl", request.split(" "), { cwd: folder, stdio: "ignore" });
  const [key, cert] = ["key", "cert"].map((name) => readFileSync(join(folder, name), "utf8"));
  const worker = await testWorker();
  const listener = await worker.listen({
    server: await httpServer(createTlsServer({ key, cert })),
  });
  const client = run(
    async (ucx, { target, count }) => {
      const endpoint = await (await ucx.createWorker()).connect(target);
      await new Promise((resolve) => setTimeout(resolve, 50));
      for (let index = 0; index < count; index++) await endpoint.tagSend(1, new Uint8Array(1));
      process.exit(7);
    },
    { target: { url: urlOf(listener, "/", "wss"), tls: { ca: cert } }, count },
  );
  await (await listener.accept()).tagRecv(1);
  expect(await client.ended()).toEqual([7, expect.stringMatching(said)]);
});
