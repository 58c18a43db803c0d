import { once } from "node:events";
import { connect, createServer } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { decodeAddress } from "../../src/index.js";
import { freePort } from "../interop/support/processes.js";
import { expectBytes, MIB, pattern, text, textOf } from "../support/bytes.js";
import { inProcess } from "../support/elsewhere.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";
import { activeResources, openDescriptors, openPorts, until } from "../support/resources.js";

const HANDSHAKES = [
  ["ucxjs's handshake", { transports: ["tcp"] }],
  ["ucxjs's handshake and shm", {}],
  ["UCX's handshake", { extensions: false }],
];

async function plainServer(onSocket, port = 0) {
  const server = createServer(onSocket).listen(port, "127.0.0.1");
  onTestFinished(() => void server.close());
  await once(server, "listening");
  return server.address().port;
}

function plainClient(port) {
  const socket = connect(port, "127.0.0.1")
    .on("error", () => {})
    .resume();
  onTestFinished(() => void socket.destroy());
  return { socket, closed: new Promise((resolve) => socket.on("close", resolve)) };
}

describe.each(HANDSHAKES)("with %s", (_, options) => {
  test("many-listeners: 200 clients of 4 listeners each come once, and are accepted late, in any order, on any worker", async () => {
    const [server, helper, client] = [
      await testWorker(options),
      await testWorker(options),
      await testWorker(options),
    ];
    const listeners = await Promise.all([0, 1, 2, 3].map(() => server.listen()));
    const ids = Array.from({ length: 200 }, (_, index) => 2n ** 63n + BigInt(index));
    const connecting = ids.map((clientId, index) =>
      client.connect({ port: listeners[index % 4].port, clientId }),
    );
    const requests = [];
    for (const [index, listener] of listeners.entries()) {
      for await (const request of listener) {
        expect(request.clientId % 4n).toBe(BigInt(index));
        if (requests.push(request) % 50 === 0) break;
      }
    }
    expect(new Set(requests.map(({ clientId }) => clientId))).toEqual(new Set(ids));
    expect(
      new Set(
        requests.map(({ clientAddress, clientId }) => `${clientAddress.port} ${clientId % 4n}`),
      ).size,
    ).toBe(200);
    for (const [index, request] of requests.reverse().entries()) {
      void request
        .accept({ worker: index % 2 ? helper : server })
        .tagSend(1, BigUint64Array.of(request.clientId));
      expect(() => request.accept()).toThrow(/already/);
      expect(() => request.reject()).toThrow(/already/);
    }
    for (const [index, endpoint] of (await Promise.all(connecting)).entries()) {
      expect(Buffer.from((await endpoint.tagRecv(1)).data).readBigUInt64LE()).toBe(ids[index]);
    }
    expect([server.stats().endpoints, helper.stats().endpoints]).toEqual([100, 100]);
  });

  test("a client is rejected, by the user or by a listener that closes", async () => {
    const [server, client] = [await testWorker(options), await testWorker(options)];
    const listener = await server.listen();
    const rejected = failure(client.connect({ port: listener.port }), "UCS_ERR_REJECTED");
    (await listener.requests().next()).value.reject();
    expect((await rejected).message).toContain(`127.0.0.1:${listener.port}`);
    const unseen = failure(client.connect({ port: listener.port }), "UCS_ERR_REJECTED");
    await until(() => server.stats().pendingRequests === 1);
    await listener.close();
    await unseen;
    await failure(listener.accept(), "UCS_ERR_CANCELED");
    await failure(client.connect({ port: listener.port }), "UCS_ERR_NOT_CONNECTED");
  });

  const sendEveryKind = (endpoint) => [
    ...[8, 4096, 100_000, MIB].map((size) => endpoint.tagSend(1, pattern(size))),
    endpoint.tagSend(1, pattern(1), { sync: true }),
    endpoint.amSend(1, pattern(MIB)),
    endpoint.streamSend(pattern(100_000)),
  ];

  test("sends of every kind made before wireup arrive in order, from both sides", async () => {
    const workers = [await testWorker(options), await testWorker(options)];
    const addresses = [await workers[1].getAddress(), await workers[0].getAddress()];
    const sides = workers.map(async (worker, index) => {
      const endpoint = await worker.connect({ address: addresses[index] });
      const sends = sendEveryKind(endpoint);
      const active = new Promise((resolve) => worker.onAm(1, resolve));
      for (const size of [8, 4096, 100_000, MIB, 1])
        expectBytes((await endpoint.tagRecv(1)).data, pattern(size));
      expectBytes((await active).data, pattern(MIB));
      expectBytes(await endpoint.streamRecv({ length: 100_000 }), pattern(100_000));
      await Promise.all(sends);
    });
    await Promise.all(sides);
    expect(workers.map((worker) => worker.stats().endpoints)).toEqual([1, 1]);
  });

  test("sends made before a wireup that is refused all reject", async () => {
    const [gone, worker] = [await testWorker(options), await testWorker(options)];
    const address = await gone.getAddress();
    await gone.close();
    const endpoint = await worker.connect({ address });
    for (const call of [...sendEveryKind(endpoint), endpoint.ready])
      await failure(call, "UCS_ERR_NOT_CONNECTED");
  });

  test("500 rounds of closes, resets, rejects and abandoned handshakes leave no descriptor or timer", async () => {
    const [server, client] = [await testWorker(options), await testWorker(options)];
    const listener = await server.listen();
    const requests = listener.requests();
    const round = async (index) => {
      const controller = new AbortController();
      const connecting = client.connect({ port: listener.port, signal: controller.signal });
      const { value: request } = await requests.next();
      if (index % 4 < 2) {
        const accepted = request.accept();
        const endpoint = await connecting;
        await Promise.all([endpoint.tagSend(1, text("x")), accepted.tagRecv(1)]);
        await Promise.all([endpoint.close({ force: index % 4 === 1 }), accepted.closed]);
        return;
      }
      if (index % 4 === 2) request.reject();
      else controller.abort();
      await expect(connecting).rejects.toThrow();
    };
    await round(0);
    const [descriptors, timers] = [openDescriptors(), activeResources("Timeout")];
    for (let index = 0; index < 500; index++) await round(index);
    await until(() => openDescriptors() <= descriptors && activeResources("Timeout") <= timers);
    for (const worker of [server, client])
      expect(worker.stats()).toMatchObject({ endpoints: 0, pendingRequests: 0, pending: [] });
  });

  test("listening on ::1 binds just that, and a dual-stack listener gives an IPv4 client an IPv4 lane", async () => {
    const [server, client] = [await testWorker(options), await testWorker(options)];
    const six = await server.listen({ host: "::1" });
    await failure(client.connect({ host: "127.0.0.1", port: six.port }), "UCS_ERR_NOT_CONNECTED");
    const mapped = await server.listen({ host: "::ffff:127.0.0.1" });
    for (const [listener, host, seenAs] of [
      [six, "::1", "::1"],
      [mapped, "localhost", "127.0.0.1"],
    ]) {
      const connecting = client.connect({ host, port: listener.port });
      const { value: request } = await listener.requests().next();
      expect(request.clientAddress.host).toBe(seenAs);
      await request.accept().tagSend(1, text(host));
      expect(textOf((await (await connecting).tagRecv(1)).data)).toBe(host);
    }
  });
});

test("two ucxjs workers need only the listener's port, as through a tunnel", async () => {
  const [server, client] = [
    await testWorker({ transports: ["tcp"] }),
    await testWorker({ transports: ["tcp"] }),
  ];
  const listener = await server.listen();
  let tunnelled = 0;
  const port = await plainServer((outside) => {
    const inside = plainClient(listener.port).socket;
    outside.on("data", (chunk) => (tunnelled += chunk.length)).on("error", () => {});
    outside.pipe(inside).pipe(outside);
  });
  const before = await openPorts();
  const [endpoint] = await Promise.all([client.connect({ port }), listener.accept()]);
  await Promise.all([endpoint.tagSend(1, pattern(MIB)), server.tagRecv(1)]);
  expect(tunnelled).toBeGreaterThan(MIB);
  expect(await openPorts()).toBe(before);
});

test("a worker opens no port until one is needed, and obeys its port range and advertised address", async () => {
  const port = await freePort();
  const before = await openPorts();
  const worker = await testWorker({ tcp: { portRange: [port, port] } });
  expect(await openPorts()).toBe(before);
  expect(decodeAddress(await worker.getAddress()).entries[0]).toMatchObject({
    transport: "tcp",
    host: "127.0.0.1",
    port,
  });
  const second = await testWorker({ tcp: { portRange: [port, port] } });
  expect((await failure(second.getAddress(), "UCS_ERR_BUSY")).message).toContain(
    `from ${port} to ${port}`,
  );
  const behindNat = await testWorker({ tcp: { advertise: { host: "198.51.100.7", port: 4000 } } });
  expect(decodeAddress(await behindNat.getAddress()).entries[0]).toMatchObject({
    host: "198.51.100.7",
    port: 4000,
  });
});

test("stray connections to a listener and to a data port are dropped, unseen, while peers carry on", async () => {
  const worker = await testWorker({ timeouts: { handshakeMs: 1500 } });
  const listener = await worker.listen();
  const dataPort = decodeAddress(await worker.getAddress()).entries[0].port;
  const [endpoint] = await joinByListener(await testWorker({ transports: ["tcp"] }), worker);
  worker.onEndpoint(() => expect.unreachable());
  const hugeLength = Buffer.from("78563412bebafeca20ffffffff", "hex");
  const strays = [listener.port, dataPort].flatMap((port) =>
    [
      (socket) => socket.end(),
      () => {},
      (socket) => socket.write("GET / HTTP/1.1\r\nHost: x\r\n\r\n"),
      (socket) => socket.write(hugeLength),
    ].map((act) => {
      const { socket, closed } = plainClient(port);
      act(socket);
      return closed;
    }),
  );
  await Promise.all(strays);
  expect(worker.stats()).toMatchObject({ pendingRequests: 0, endpoints: 1 });
  await endpoint.tagSend(1, text("still here"));
  expect(textOf((await worker.tagRecv(1)).data)).toBe("still here");
});

test("connecting to something that is not UCX says so", async () => {
  const port = await plainServer((socket) =>
    socket.on("error", () => {}).end("HTTP/1.1 400 Bad Request\r\n\r\n"),
  );
  expect((await failure((await testWorker()).connect({ port }))).message).toMatch(
    /does not speak UCX/,
  );
});

test("under a low descriptor limit, connect names the cause and existing endpoints carry on", async () => {
  const server = await testWorker();
  const listener = await server.listen();
  void (async () => {
    for await (const request of listener) request.accept();
  })();
  const client = inProcess(
    async (ucx, { port }, { tell }) => {
      const worker = await ucx.createWorker();
      const first = await worker.connect({ port });
      try {
        for (;;) await worker.connect({ port });
      } catch (error) {
        tell([error.code, error.message]);
      }
      await first.tagSend(1, new Uint8Array(5));
      await worker.close();
    },
    { port: listener.port },
    "ulimit -n 64",
  );
  expect(await client.heard()).toEqual([
    "UCS_ERR_NO_RESOURCE",
    expect.stringMatching(/EMFILE; raise the limit/),
  ]);
  expect([(await server.tagRecv(1)).length, await client.exited]).toEqual([5, 0]);
});
