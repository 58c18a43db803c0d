// Closes that meet a busy process, a blocked thread or a slow network.
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { MIB, pattern } from "../support/bytes.js";
import { inProcess, inThread } from "../support/elsewhere.js";
import { httpServer, urlOf } from "../support/http.js";
import { testWorker } from "../support/lanes.js";
import { until } from "../support/resources.js";

test.each([
  { on: "onTag", call: "tagSend", extensions: true },
  { on: "onAm", call: "amSend", extensions: true },
  { on: "onTag", call: "tagSend", extensions: false },
])(
  "a busy $on gets all that a process sent before worker.close() (extensions: $extensions)",
  async ({ on, call, extensions }) => {
    const worker = await testWorker({ extensions });
    const received = [];
    worker[on](1, ({ data }) => {
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3);
      received.push([data.length, data.at(-1)]);
    });
    const listener = await worker.listen();
    const sender = inProcess(
      async (ucx, { port, call }, { tell }) => {
        const warnings = [];
        const worker = await ucx.createWorker({
          timeouts: { closeMs: Infinity },
          onWarning: ({ message }) => warnings.push(message),
        });
        const endpoint = await worker.connect({ port });
        const sends = Array.from({ length: 12 }, (_, index) =>
          endpoint[call](1, new Uint8Array(1 << 20).fill(index)),
        );
        await worker.close();
        const outcomes = await Promise.allSettled(sends);
        tell({ sent: outcomes.filter(({ status }) => status === "fulfilled").length, warnings });
      },
      { port: listener.port, call },
    );
    const endpoint = await listener.accept();
    expect(await sender.heard()).toEqual({ sent: 12, warnings: [] });
    expect(await endpoint.closed).toEqual({});
    await until(() => received.length === 12);
    expect(received).toEqual(Array.from({ length: 12 }, (_, index) => [MIB, index]));
  },
);

test.each(["tcp", "shm", "ws"])(
  "a thread that was blocked while its peer closed learns the truth over %s",
  async (transport) => {
    const options = transport === "tcp" ? { transports: ["tcp"] } : {};
    const worker = await testWorker(options);
    const listener = await worker.listen(transport === "ws" ? { server: await httpServer() } : {});
    const target = transport === "ws" ? { url: urlOf(listener) } : { port: listener.port };
    const gate = new Int32Array(new SharedArrayBuffer(4));
    const { thread, heard } = inThread(
      async (ucx, { options, target, gate }, { tell, threads }) => {
        const worker = await ucx.createWorker(options);
        const [early, late] = [await worker.connect(target), await worker.connect(target)];
        await early.tagSend(1, new Uint8Array(8));
        await new Promise((resolve) => threads.parentPort.once("message", resolve));
        tell("blocked");
        Atomics.wait(gate, 0, 0);
        const [{ status }] = await Promise.allSettled([late.tagSend(2, new Uint8Array(8))]);
        await new Promise((resolve) => setTimeout(resolve, 20));
        await Promise.allSettled([early.close(), late.close()]);
        const codeOf = async ({ closed }) => (await closed).error?.code ?? "clean";
        tell({ status, early: await codeOf(early), late: await codeOf(late) });
      },
      { options, target, gate },
    );
    const endpoints = [await listener.accept(), await listener.accept()];
    await worker.tagRecv(1);
    expect(endpoints[1].lanes[0].transport).toBe(transport);
    thread.postMessage("block");
    await heard();
    await Promise.all(endpoints.map((endpoint) => endpoint.close()));
    Atomics.store(gate, 0, 1);
    Atomics.notify(gate, 0);

    const { status, early, late } = await heard();
    expect(early, "the endpoint whose message had arrived").toBe("clean");
    if (status === "fulfilled" && !worker.tagProbe(2))
      expect(late, "the endpoint whose message was lost").toBe("UCS_ERR_CONNECTION_RESET");
  },
);

/** Takes all that a client sends at once, and passes on `bytesPerTick` of it every 10 ms. */
async function throttle(port: number, bytesPerTick: number): Promise<{ port: number }> {
  const server = createServer((client) => {
    const upstream = connect({ host: "127.0.0.1", port, noDelay: true });
    let waiting = Buffer.alloc(0);
    client.setNoDelay().on("data", (chunk) => (waiting = Buffer.concat([waiting, chunk])));
    upstream.pipe(client);
    const timer = setInterval(() => {
      if (waiting.length > 0) upstream.write(waiting.subarray(0, bytesPerTick));
      else if (client.destroyed) upstream.end();
      waiting = waiting.subarray(bytesPerTick);
    }, 10);
    for (const socket of [client, upstream]) socket.on("error", () => undefined);
    onTestFinished(() => {
      clearInterval(timer);
      for (const socket of [client, upstream]) socket.destroy();
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return server.address() as AddressInfo;
}

test("a close over a throttled WebSocket takes as long as it needs", async () => {
  // The proxy shares this thread, so a stall of the machine stops it and the deadline alike.
  const options = { timeouts: { closeMs: 600 } };
  const [client, server] = [await testWorker(options), await testWorker(options)];
  const listener = await server.listen({ server: await httpServer() });
  const url = urlOf(await throttle(listener.port, 12_000));
  const [toServer, toClient] = await Promise.all([
    client.connect({ url, errorMode: "none" }),
    listener.accept(),
  ]);
  const data = pattern(1000);
  for (let index = 0; index < 1600; index++) void toServer.tagSend(1, data);
  await toServer.close();
  expect(await toClient.closed).toEqual({});
  expect(server.stats().unexpectedMessages).toBe(1600);
});
