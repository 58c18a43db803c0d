// Calls that come close together share buffers and writes, which must not show.
import { createHook } from "node:async_hooks";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer } from "node:net";
import { Duplex } from "node:stream";
import { expect, onTestFinished, test } from "vitest";
import { encodeObject } from "../../src/index.js";
import { createClient, serve } from "../../src/rpc.js";
import { inThread } from "../support/elsewhere.js";
import { urlOf } from "../support/http.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { gate, upTo } from "./support.js";

const echo = (value) => value;

async function direct(api) {
  const [toServer, toClient] = await joinByListener(await testWorker(), await testWorker());
  serve(toClient, api);
  return createClient(toServer);
}

/** The server's HTTP connection is a stream of the program's own, whose hooks may be replaced. */
async function tunnelled(api) {
  const hooks = { onWrite() {}, onData: (deliver) => deliver() };
  const http = createHttpServer();
  const front = createServer((socket) => {
    const tunnel = new Duplex({
      read() {},
      write(chunk, _, done) {
        hooks.onWrite();
        socket.write(chunk);
        done();
      },
      final: (done) => socket.end(done),
    });
    socket.on("data", (chunk) => hooks.onData(() => tunnel.push(chunk)));
    socket.on("end", () => tunnel.push(null)).on("error", () => tunnel.destroy());
    http.emit("connection", tunnel);
  });
  await once(front.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void front.close());
  serve(await (await testWorker()).listen({ server: http }), api);
  const endpoint = await (await testWorker()).connect({ url: urlOf(front.address()) });
  return { client: createClient(endpoint), hooks };
}

test("an answer stays whole though the write before it encodes another value", async () => {
  const { client, hooks } = await tunnelled({ text: (length) => "x".repeat(length) });
  await client.call("text", 1);
  hooks.onWrite = () => encodeObject("another value");
  const lengths = [1, 1, 40_000, 40_000, 20];
  const answers = await Promise.all(lengths.map((length) => client.call("text", length)));
  expect(answers).toEqual(lengths.map((length) => "x".repeat(length)));
});

test("a request stays whole though another arrives just before it is read", async () => {
  const [first, { client: second, hooks }] = [await direct({ echo }), await tunnelled({ echo })];
  await Promise.all([first.call("echo"), second.call("echo")]);
  const held = gate();
  hooks.onData = held.open;
  const inner = second.call("echo", "inner");
  const deliveries = [await held];
  hooks.onData = (deliver) => deliver();
  const hook = createHook({ init: (_, type) => type === "ucxjs" && deliveries.pop()?.() }).enable();
  onTestFinished(() => void hook.disable());
  expect(await Promise.all([first.call("echo", "outer"), inner])).toEqual(["outer", "inner"]);
});

/**
 * A server on a thread of its own. `burst` makes calls that it reads all at once, and its handlers
 * can wait for `words[1]`, which `raise` counts up.
 */
async function threaded() {
  const worker = await testWorker({ transports: ["shm"] });
  const words = new Int32Array(new SharedArrayBuffer(8));
  const arriving = gate();
  worker.onEndpoint(arriving.open);
  const thread = inThread(
    async (ucx, { address, words }, { tell }) => {
      const endpoint = await (await ucx.createWorker()).connect({ address });
      let patience = 10;
      const reaches = (count) => {
        for (let seen; (seen = Atomics.load(words, 1)) < count;)
          if (Atomics.wait(words, 1, seen, 1000) === "timed-out" && --patience <= 0) return false;
        return true;
      };
      const slow = (answersDue) => (Atomics.wait(words, 0, 1, 5), reaches(answersDue));
      ucx.rpc.serve(endpoint, {
        pause: () => void setImmediate(() => (tell("paused"), Atomics.wait(words, 0, 0))),
        send: () => (void endpoint.tagSend(1, new Uint8Array(1)), reaches(1)),
        plain: slow,
        async: async (answersDue) => slow(answersDue),
        nothing() {},
      });
    },
    { address: await worker.getAddress(), words },
  );
  const client = createClient(await arriving);
  const raise = (index = 1) => (Atomics.add(words, index, 1), Atomics.notify(words, index));
  const burst = async (makeCalls) => {
    await client.call("pause");
    await thread.heard();
    const calls = makeCalls();
    await new Promise(setImmediate);
    raise(0);
    return Promise.all(calls);
  };
  return { worker, client, burst, raise };
}

test.each(["plain", "async"])(
  "in a burst, a slow %s handler's answer leaves before the next one runs",
  async (method) => {
    const { client, burst, raise } = await threaded();
    const call = (index) => client.call(method, index).finally(raise);
    expect(await burst(() => upTo(12).map(call))).toEqual(Array(12).fill(true));
  },
);

test("a handler's first send leaves at once, even in a burst", async () => {
  const { worker, client, burst, raise } = await threaded();
  worker.onTag(1, () => raise());
  const [arrived] = await burst(() =>
    upTo(20).map((index) => client.call(index ? "nothing" : "send")),
  );
  expect(arrived).toBe(true);
});
