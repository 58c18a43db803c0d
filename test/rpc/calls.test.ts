import { expect, test } from "vitest";
import { UcxError } from "../../src/index.js";
import { createClient, serve } from "../../src/rpc.js";
import { expectBytes, KIB, MIB, pattern, shared } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { awaitedLater, failure, track } from "../support/outcomes.js";
import { aborted, describeCalls, gate, thrown, upTo } from "./support.js";

const echo = (value) => value;

describeCalls("a call", ({ start, connect }) => {
  test("carries rich values both ways, with metadata and the caller's endpoint", async () => {
    const seen = [];
    const { client, toA } = await start({
      echo(value, { metadata, endpoint, signal }) {
        seen.push({ metadata, endpoint, aborted: signal.aborted });
        return value;
      },
    });
    const value = { map: new Map([[1n, new Set(["a"])]]), at: new Date(5), no: undefined };
    expect(await client.call("echo", value, { metadata: { trace: "7" } })).toStrictEqual(value);
    expect(await client.call("echo")).toBeUndefined();
    expect(seen.map(({ metadata }) => metadata)).toEqual([{ trace: "7" }, {}]);
    expect(seen.every(({ endpoint, aborted }) => endpoint === toA && !aborted)).toBe(true);
  });

  test("gives each long array a buffer of its own, in its type", async () => {
    const { client } = await start({ echo });
    const sizes = [0, 20 * KIB, 64 * KIB - 1, 64 * KIB, MIB + 3, 5 * MIB];
    const bytes = sizes.map((size) => pattern(size, size));
    const floats = new Float64Array(pattern(80_008).buffer, 8);
    const rest = { floats, buffer: pattern(70_000).buffer, shared: shared(pattern(70_000), 3) };
    const back = await client.call("echo", { bytes, ...rest, text: "é".repeat(100_000) });
    back.bytes.forEach((each, index) => expectBytes(each, bytes[index]));
    expect(back.bytes.map(({ buffer }) => buffer.byteLength)).toEqual(sizes);
    expect(back.floats).toBeInstanceOf(Float64Array);
    expectBytes(new Uint8Array(back.floats.buffer), new Uint8Array(floats.buffer, 8));
    expectBytes(new Uint8Array(back.buffer), pattern(70_000));
    expectBytes(back.shared, pattern(70_000));
    expect(back.text).toBe("é".repeat(100_000));
  });

  test("starts in the order made, and is answered in any", async () => {
    const started = [];
    const last = gate();
    const { client } = await start({
      async run({ index }) {
        started.push(index);
        if (index === 299) last.open();
        else await last;
        return index;
      },
    });
    const pad = (index) => new Uint8Array(index % 50 === 0 ? 200 * KIB : index);
    const calls = upTo(300).map((index) => client.call("run", { index, pad: pad(index) }));
    expect(await Promise.all(calls)).toEqual(upTo(300));
    expect(started).toEqual(upTo(300));
  });

  test.each([0, 1, 20, 39])(
    "is answered as number %i of a burst whose others wait",
    async (quick) => {
      const others = gate();
      const { client } = await start({ run: (index) => (index === quick ? index : others) });
      await client.call("run", quick);
      const calls = upTo(40).map((index) => client.call("run", index));
      expect(await calls[quick]).toBe(quick);
      others.open();
      await Promise.all(calls);
    },
  );

  test("reaches only a plain object's own functions, or the listed methods", async () => {
    class Base {
      inherited = () => "field";
      shared() {
        return "base";
      }
    }
    class Api extends Base {
      #secret = 4;
      hidden() {}
      method() {
        return this.#secret;
      }
    }
    const listed = await start(new Api(), { methods: ["method", "shared"] });
    expect(await listed.client.call("method")).toBe(4);
    expect(await listed.client.call("shared")).toBe("base");
    const names = ["constructor", "toString", "__proto__", "inherited", "hidden", "\u001b[2J"];
    const plain = await start({ hidden: 1 });
    const narrowed = await start({ echo, hidden: echo }, { methods: ["echo"] });
    for (const { client } of [listed, plain, narrowed])
      for (const name of names) {
        const error = await thrown(client.call(name));
        expect(error.code).toBe("ERR_UNKNOWN_METHOD");
        expect(error.message).not.toContain("\u001b");
      }
  });

  test("that cannot be sent or answered fails alone, and names the cause", async () => {
    const api = { echo, bytes: (length) => new Uint8Array(length), symbol: () => Symbol() };
    const { client } = await start(api, {}, { limits: { maxMessageBytes: 100 * KIB } });
    await failure(client.call("echo", new Uint8Array(MIB)), "UCS_ERR_EXCEEDS_LIMIT");
    await failure(client.call("echo", Symbol()), "UCS_ERR_INVALID_PARAM");
    await failure(client.call("echo", 1, { metadata: { a: 1 } }), "UCS_ERR_INVALID_PARAM");
    await failure(client.call(7), "UCS_ERR_INVALID_PARAM");
    expect((await thrown(client.call("bytes", MIB))).message).toContain("maxMessageBytes");
    expect((await thrown(client.call("symbol"))).message).toContain("is a symbol");
    expect(await client.call("echo", 1)).toBe(1);
  });

  test("names the part of its argument that cannot be sent", async () => {
    const { client } = await start({ echo });
    const error = await failure(client.call("echo", { a: [Symbol()] }), "UCS_ERR_INVALID_PARAM");
    expect(error.message).toContain(": value.a[0] is a symbol");
  });

  test("names the metadata that is no string", async () => {
    const { client } = await start({ echo });
    const call = client.call("echo", 1, { metadata: { user: "a", trace: undefined } });
    const { message } = await failure(call, "UCS_ERR_INVALID_PARAM");
    expect(message).toBe('call "echo": metadata["trace"] must be a string, not undefined');
  });

  test("sends the metadata that it has checked", async () => {
    const { client } = await start({ read: (_, { metadata }) => metadata });
    const answers = ["first", Symbol()];
    const metadata = {
      get trace() {
        return answers.shift();
      },
    };
    expect(await client.call("read", 0, { metadata })).toEqual({ trace: "first" });
  });

  test.each([Infinity, 1])(
    "keeps its own value in a burst of every short length, with room for %d handlers",
    async (maxConcurrentCalls) => {
      const api = { echo, later: async (value) => value };
      const { client } = await start(api, { maxConcurrentCalls });
      const values = upTo(600).map((length) => pattern(length, length));
      const calls = values.map((value, index) => client.call(index % 3 ? "echo" : "later", value));
      (await Promise.all(calls)).forEach((result, index) => expectBytes(result, values[index]));
    },
  );

  test("that is aborted rejects, aborts its handler, and drops the late reply", async () => {
    const [running, stopped] = [gate(), gate()];
    const { client, a, b } = await start({
      echo,
      async wait(_, { signal }) {
        running.open();
        stopped.open(await aborted(signal));
        return pattern(MIB);
      },
    });
    const controller = new AbortController();
    const call = client.call("wait", 0, { signal: controller.signal });
    await running;
    expect(a.stats().pending).toContainEqual(
      expect.objectContaining({ operation: "call", method: "wait" }),
    );
    expect(b.stats().pending).toContainEqual(
      expect.objectContaining({ operation: "incoming call", method: "wait" }),
    );
    controller.abort("enough");
    await expect(call).rejects.toBe("enough");
    expect(await stopped).toMatchObject({ code: "UCS_ERR_CANCELED" });
    await expect(client.call("echo", 1, { signal: controller.signal })).rejects.toBe("enough");
    expect(await client.call("echo", 2)).toBe(2);
    expect([a.stats().pending, a.stats().retainedBytes, b.stats().retainedBytes]).toEqual([
      [],
      0,
      0,
    ]);
  });

  test("that is aborted on its way lets go of its array, and later calls go on", async () => {
    const seen = [];
    const { client } = await start({ take: (bytes) => void seen.push(bytes) });
    await client.call("take", Uint8Array.of(1));
    const controller = new AbortController();
    const arrays = upTo(3).map(() => new Uint8Array(16 * MIB).fill(1));
    const calls = arrays.map((bytes) => client.call("take", bytes, { signal: controller.signal }));
    controller.abort();
    for (const bytes of arrays) bytes.fill(2);
    for (const call of calls) await expect(call).rejects.toMatchObject({ name: "AbortError" });
    await client.call("take", Uint8Array.of(1));
    expect(seen.at(-1)).toEqual(Uint8Array.of(1));
    expect(seen.filter((bytes) => bytes.includes(2))).toEqual([]);
  });

  test("rejects when its peer is lost, and the handler is aborted", async () => {
    const [running, stopped] = [gate(), gate()];
    const { client, toA } = await start({
      wait: (_, { signal }) => (running.open(), aborted(signal).then(stopped.open)),
    });
    const call = awaitedLater(client.call("wait"));
    await running;
    await toA.close({ force: true });
    await failure(call, "UCS_ERR_CONNECTION_RESET");
    expect(await stopped).toBeInstanceOf(UcxError);
    await failure(client.call("wait"), "UCS_ERR_CONNECTION_RESET");
  });

  test("may call back, with both sides serving", async () => {
    const down = (n, { endpoint }) =>
      n === 0 ? "bottom" : createClient(endpoint).call("down", n - 1);
    const { client, toB } = await start({ down });
    serve(toB, { down });
    expect(await client.call("down", 9)).toBe("bottom");
  });

  test("waits for a server", async () => {
    const { toA, toB, sleep } = await connect();
    const call = createClient(toB).call("echo", 1);
    await sleep(5);
    serve(toA, { echo });
    expect(await call).toBe(1);
  });

  test("takes no tag or active message id, and needs none of their credit", async () => {
    const limits = { maxUnexpectedMessages: 2 };
    const { client, toB, toA, b } = await start({ echo }, {}, { limits, onWarning() {} });
    const sends = upTo(5).flatMap(() => [toB.tagSend(0, pattern(8)), toB.amSend(0, pattern(8))]);
    expectBytes(await client.call("echo", pattern(MIB)), pattern(MIB));
    expect(b.stats().unexpectedMessages).toBe(2);
    b.onAm(0, () => {});
    await Promise.all([...upTo(5).map(() => toA.tagRecv(0, { mask: 0 })), ...sends]);
    expect(toA.tagProbe(0, { mask: 0 })).toBeUndefined();
  });

  test.each([
    [{ maxConcurrentCalls: 3 }, 3],
    [{ maxCallBytes: 250 * KIB }, 3],
  ])("waits its turn under %o, and does not run if aborted meanwhile", async (options, most) => {
    const [started, release] = [[], gate()];
    const api = { run: ({ index }) => (started.push(index), release.then(() => index)) };
    const { client, toB, until } = await start(api, options);
    const controller = new AbortController();
    const calls = upTo(8).map((index) =>
      client.call(
        "run",
        { index, pad: new Uint8Array(100 * KIB) },
        { signal: index === 3 || index === 6 ? controller.signal : undefined },
      ),
    );
    const settled = Promise.allSettled(calls);
    await until(() => started.length === most);
    // The endpoint's own flush would wait for the calls that lack credit.
    await toB.peer.flush();
    controller.abort();
    await toB.peer.flush();
    expect(started).toEqual(upTo(most));
    release.open();
    const outcomes = await settled;
    expect(outcomes.map(({ value }) => value)).toEqual([0, 1, 2, undefined, 4, 5, undefined, 7]);
    expect(started).toEqual([0, 1, 2, 4, 5, 7]);
  });
});

describeCalls("closing", ({ start }) => {
  test("a server finishes its calls, refuses new ones, and makes way for another", async () => {
    const release = gate();
    let started = 0;
    const api = { slow: (value) => (started++, release.then(() => value)) };
    const { client, server, toA, toB, until } = await start(api, { maxConcurrentCalls: 1 });
    const calls = [client.call("slow", pattern(MIB)), client.call("slow", 2)];
    await until(() => started === 1);
    await toB.flush();
    await toB.flush();
    expect(() => serve(toA, {})).toThrow("served already");
    const closing = track(server.close());
    await failure(client.call("slow", 3), "UCS_ERR_REJECTED");
    expect(closing.settled).toBe(false);
    release.open();
    await closing.promise;
    expectBytes(await calls[0], pattern(MIB));
    expect([await calls[1], started]).toEqual([2, 2]);
    serve(toA, { echo });
    expect(await client.call("echo", 4)).toBe(4);
  });

  test("a server's close that is aborted cuts its calls short", async () => {
    const signals = [];
    const api = { hang: (_, { signal }) => (signals.push(signal), new Promise(() => {})) };
    const { client, server, toB, until } = await start(api, { maxConcurrentCalls: 1 });
    const calls = [client.call("hang"), client.call("hang")].map(awaitedLater);
    await until(() => signals.length === 1);
    await toB.flush();
    await expect(server.close({ signal: AbortSignal.abort("now") })).rejects.toBe("now");
    expect((await thrown(calls[0])).message).toContain("closed by force");
    await failure(calls[1], "UCS_ERR_REJECTED");
    expect(signals.map((signal) => signal.aborted)).toEqual([true]);
    await server.close();
  });

  test("a server does not wait for ever for a handler whose call is aborted", async () => {
    const running = gate();
    const api = { hang: () => (running.open(), new Promise(() => {})) };
    const { client, server } = await start(api, {}, { timeouts: { closeMs: 200 } });
    const call = client.call("hang");
    await running;
    const closing = server.close();
    await failure(Promise.all([call, client.close()]), "UCS_ERR_TIMED_OUT");
    await closing;
  });

  test("a client waits for its calls, takes no more, and leaves the endpoint open", async () => {
    const release = gate();
    const { client, toB } = await start({ slow: () => release, echo });
    const call = client.call("slow");
    const closing = client.close();
    await failure(client.call("echo"), "UCS_ERR_CANCELED");
    release.open(1);
    await closing;
    expect(await call).toBe(1);
    const other = createClient(toB);
    expect(await other.call("echo", 2)).toBe(2);
    const cut = awaitedLater(other.call("slow"));
    await other.close({ force: true });
    await failure(cut, "UCS_ERR_CANCELED");
  });
});

describeLanes(
  "calls",
  ({ connect }) =>
    test("fail at once", async () => {
      const { toA, toB } = await connect();
      await failure(createClient(toB).call("echo"), "UCS_ERR_UNSUPPORTED");
      await failure(createClient(() => toB).call("echo"), "UCS_ERR_UNSUPPORTED");
      expect(() => serve(toA, { echo })).toThrow("only UCX's protocol");
    }),
  (lane) => lane.native,
);

describeLanes(
  "a call",
  ({ connect }) =>
    test("waits for a server only for timeouts.connectMs", async () => {
      const { toB } = await connect({ timeouts: { connectMs: 500 } });
      const error = await failure(createClient(toB).call("echo"), "UCS_ERR_TIMED_OUT");
      expect(error.message).toContain("has not begun to serve");
    }),
  // On a real clock, the same limit would bound the wireup too.
  (lane) => lane.world,
);
