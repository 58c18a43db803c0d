// Shared and transferred memory in calls.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { createClient, transfer } from "../../src/rpc.js";
import { expectBytes, KIB, MIB, pattern } from "../support/bytes.js";
import { inThread } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { all, describeCalls } from "./support.js";

const own = (size, fill = 1) => Uint8Array.from(pattern(size, fill));
const sharedView = (size, offset = 0) => new Int32Array(new SharedArrayBuffer(size), offset);

describeCalls("a transfer", ({ start }) => {
  test.each([8, 64 * KIB, 3 * MIB])("of %i bytes detaches at once, and arrives", async (size) => {
    const given = [];
    const back = ({ bytes }) => (given.push(bytes), transfer({ bytes }, [bytes.buffer]));
    const { client, toB } = await start({
      back,
      async *items(value) {
        yield back(value);
      },
    });
    const intercepted = createClient(() => toB, { intercept: (value, _, next) => next(value) });
    const ways = [
      (value) => client.call("back", value),
      (value) => intercepted.call("back", value),
      (value) => all(client.stream("items", value)).then(([item]) => item),
    ];
    for (const way of ways) {
      const [bytes, unused] = [own(size), new ArrayBuffer(8)];
      const answer = way(transfer({ bytes }, [bytes.buffer, unused]));
      expect([bytes.length, unused.byteLength]).toEqual([0, 0]);
      expectBytes((await answer).bytes, pattern(size, 1));
      expect(given.pop().length).toBe(0);
    }
  });

  test("gives each view of one buffer a buffer of its own", async () => {
    const { client } = await start({ echo: (value) => value });
    const whole = own(200 * KIB);
    const views = [whole, whole.subarray(8, 100 * KIB), new Float64Array(whole.buffer, 16, 2)];
    const expected = views.map((view) => view.slice());
    const arrived = await client.call("echo", transfer(views, [whole.buffer]));
    expect(arrived.map(({ buffer }) => buffer.byteLength)).toEqual([200 * KIB, 100 * KIB - 8, 16]);
    arrived.forEach((view, index) =>
      expectBytes(new Uint8Array(view.buffer), new Uint8Array(expected[index].buffer)),
    );
  });

  test("holds anywhere in a value, for that one call, and takes a pooled Buffer", async () => {
    const { client } = await start({ echo: (value) => value });
    const [bytes, small] = [own(100 * KIB), Buffer.from("small")];
    const inner = transfer({}, [bytes.buffer, small.buffer]);
    const answer = client.call("echo", { bytes, small, inner });
    expect(bytes.length).toBe(0);
    expectBytes((await answer).bytes, pattern(100 * KIB, 1));
    expect(String((await answer).small)).toBe("small");
  });

  test("of a value that is refused keeps its buffers", async () => {
    const { client } = await start({ echo: (value) => value });
    const bytes = own(MIB);
    const value = transfer({ bytes, done() {} }, [bytes.buffer]);
    await expect(client.call("echo", value)).rejects.toThrow("value.done is a function");
    expect(bytes.length).toBe(MIB);
  });
});

describeCalls("shared memory", ({ start, transport }) => {
  const isShared = transport === "shm";

  test(isShared ? "arrives as the same memory" : "is copied from a view", async () => {
    const { client, toB } = await start({ bump: (words) => (words[0]++, words) });
    const intercept = async (value, _, next) => next(await value);
    const intercepted = [toB, () => toB].map((to) => createClient(to, { intercept }));
    for (const caller of [client, createClient(() => toB), ...intercepted])
      for (const words of [sharedView(16, 4), sharedView(MIB)]) {
        words[0] = 5;
        const answer = caller.call("bump", words);
        words[1] = 7;
        const back = await answer;
        expect([back.constructor, back.length]).toEqual([Int32Array, words.length]);
        expect([words[0], back[0], back[1]]).toEqual(isShared ? [6, 6, 7] : [5, 6, 0]);
      }
  });

  test(`is ${isShared ? "shared" : "refused"} as a bare buffer`, async () => {
    const { client } = await start({
      set: ({ memory }) => void (new Uint8Array(memory)[0] = 9),
      make: () => new SharedArrayBuffer(8),
    });
    const memory = new SharedArrayBuffer(8);
    const outcomes = await Promise.allSettled([
      client.call("set", { memory }),
      client.call("make"),
    ]);
    if (isShared) {
      expect(new Uint8Array(memory)[0]).toBe(9);
      expect(outcomes[1].value).toBeInstanceOf(SharedArrayBuffer);
    } else
      for (const { reason } of outcomes)
        expect(reason.message).toContain("only a call to another thread");
  });
});

describe("between real threads", () => {
  async function callThread(options = {}) {
    const worker = await testWorker(options);
    const listener = await worker.listen();
    inThread(
      async (ucx, { port, options }) => {
        const worker = await ucx.createWorker(options);
        ucx.rpc.serve(await worker.connect({ port }), {
          back: (bytes) => ucx.rpc.transfer(bytes, [bytes.buffer]),
          set: (words) => void words.fill(3, -1),
        });
      },
      { port: listener.port, options },
    );
    return createClient(await listener.accept());
  }

  test("transferred buffers keep their order and their bytes, from the first call on", async () => {
    const client = await callThread();
    const sizes = [MIB, 8, 64 * KIB, 2 * MIB];
    for (let round = 0; round < 5; round++) {
      const sent = sizes.map((size, index) => own(size, index + round));
      const back = await Promise.all(
        sent.map((bytes) => client.call("back", transfer(bytes, [bytes.buffer]))),
      );
      back.forEach((bytes, index) => expectBytes(bytes, pattern(sizes[index], index + round)));
    }
    expect(process.listenerCount("workerMessage")).toBe(0);
  });

  test.each([16, MIB])("a resizable buffer of %i bytes arrives fixed", async (size) => {
    const client = await callThread();
    const bytes = new Uint8Array(new ArrayBuffer(size, { maxByteLength: 2 * MIB })).fill(5);
    const { buffer } = await client.call("back", transfer(bytes, [bytes.buffer]));
    expect([buffer.resizable, buffer.byteLength]).toEqual([false, size]);
  });

  test("memory that is given counts against no limit", async () => {
    const client = await callThread({ limits: { maxMessageBytes: MIB } });
    const words = sharedView(64 * MIB);
    await client.call("set", words);
    expect(words.at(-1)).toBe(3);
  });

  test("a program's own listener hears nothing of a transfer", async () => {
    const heard = [];
    const listener = (message) => heard.push(message);
    process.on("workerMessage", listener);
    onTestFinished(() => void process.off("workerMessage", listener));
    const client = await callThread();
    const bytes = own(MIB);
    expectBytes(await client.call("back", transfer(bytes, [bytes.buffer])), pattern(MIB, 1));
    await sleep(50);
    expect(heard).toEqual([]);
  });
});

test("transfer names what it cannot take", () => {
  const bytes = new Uint8Array(8);
  expect(() => transfer("text", [])).toThrow("takes an object");
  expect(() => transfer(bytes, bytes.buffer)).toThrow("takes a list of buffers");
  expect(() => transfer(bytes, [bytes])).toThrow("such as an array's .buffer");
  expect(() => transfer(bytes, [new SharedArrayBuffer(8)])).toThrow("takes ArrayBuffers");
});
