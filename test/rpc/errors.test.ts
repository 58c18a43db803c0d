// What a handler or a source throws: how much of it travels, and that somebody hears of it.
import { EventEmitter, on, once } from "node:events";
import { PassThrough } from "node:stream";
import { inspect } from "node:util";
import { expect, test } from "vitest";
import { UcxError } from "../../src/index.js";
import { createClient, RemoteError, serve } from "../../src/rpc.js";
import { KIB } from "../support/bytes.js";
import { joinByListener, testWorker } from "../support/lanes.js";
import { aborted, all, describeCalls, gate, thrown } from "./support.js";

const leaky = () =>
  Object.assign(new RangeError("too far", { cause: new Error("hunter2") }), {
    code: "E_FAR",
    input: "hunter2",
  });
const raise = (error) => {
  throw error;
};
const leaks = (value) => /hunter2|errors\.test/.test(inspect(value, { depth: 9 }));

describeCalls("an error", ({ start, transport }) => {
  test.each([undefined, true, false])(
    "is whole or brief, as sendStacks: %s says",
    async (sendStacks) => {
      const whole = sendStacks ?? ["self", "shm"].includes(transport);
      const api = {
        fail: () => raise(Object.assign(leaky(), { bad: Symbol(), retry() {} })),
        give: () => Promise.allSettled([Promise.reject(leaky())]),
        json: () => Object.assign(new Error("m"), { toJSON: () => ({ header: "hunter2" }) }),
        wrap: () => raise(new RemoteError("wrapped", { cause: leaky(), inner: [leaky()] })),
        object: () => raise({ message: "no error", code: 7, input: "hunter2" }),
        async *items() {
          yield leaky();
        },
      };
      const { client } = await start(api, { sendStacks });
      const wrapped = await thrown(client.call("wrap"));
      const errors = [
        await thrown(client.call("fail")),
        (await client.call("give"))[0].reason,
        ...(await all(client.stream("items"))),
        wrapped.cause,
        wrapped.inner[0],
      ];
      for (const error of errors) {
        expect(error).toMatchObject({ name: "RangeError", message: "too far", code: "E_FAR" });
        expect(Object.keys(error)).toEqual(whole ? ["code", "input"] : ["code"]);
        expect(error.cause?.message).toBe(whole ? "hunter2" : undefined);
        expect(error.stack.includes("errors.test")).toBe(whole);
      }
      const object = await thrown(client.call("object"));
      expect(object).toMatchObject({ name: "Error", message: "no error", code: 7 });
      expect([wrapped, object, await client.call("json")].map(leaks)).toEqual([
        whole,
        whole,
        whole,
      ]);
    },
  );

  test("has all its fields if it is a RemoteError, and is one whatever was thrown", async () => {
    class QuotaError extends RemoteError {}
    const { client } = await start({
      quota: () =>
        raise(new QuotaError("over quota", { code: "E_QUOTA", limit: 10n, name: "Quota" })),
      busy: () => raise(new UcxError("UCS_ERR_BUSY", "its own trouble")),
      raise,
    });
    const error = await thrown(client.call("quota"));
    expect([error.name, error.message, { ...error }]).toEqual([
      "Quota",
      "over quota",
      { code: "E_QUOTA", limit: 10n },
    ]);
    const busy = await thrown(client.call("busy"));
    expect(busy).toMatchObject({ name: "UcxError", code: "UCS_ERR_BUSY" });
    expect(busy).not.toBeInstanceOf(UcxError);
    for (const value of ["no", null, undefined])
      expect((await thrown(client.call("raise", value))).message).toBe(String(value));
  });

  test("that a gateway lets through keeps its fields only if they were meant for callers", async () => {
    const [toInner, toGateway] = await joinByListener(await testWorker(), await testWorker());
    serve(toGateway, {
      fail: () => raise(leaky()),
      quota: () => raise(new RemoteError("q", { limit: 1 })),
    });
    const inner = createClient(toInner);
    const { client } = await start(
      { relay: (method) => inner.call(method) },
      { sendStacks: false },
    );
    expect(leaks(await thrown(inner.call("fail")))).toBe(true);
    const relayed = await thrown(client.call("relay", "fail"));
    expect([leaks(relayed), relayed.code]).toEqual([false, "E_FAR"]);
    expect((await thrown(client.call("relay", "quota"))).limit).toBe(1);
  });
});

describeCalls("onError", (lane) => {
  /** `told` gives the messages so far, once both sides have nothing left to say. */
  const start = async (api, options = {}) => {
    const messages = [];
    const onError = (error) => messages.push(error.message);
    const pair = await lane.start({ ...api, ping() {} }, {}, { onError, ...options });
    const told = async (count = 0) => {
      await pair.until(() => messages.length >= count);
      await createClient(pair.toB).call("ping").catch(Boolean);
      await pair.sleep(5);
      return messages.splice(0).sort();
    };
    return { ...pair, told };
  };
  const abortOnce = async (client, method, running) => {
    const controller = new AbortController();
    const call = client.call(method, 0, { signal: controller.signal });
    await running;
    controller.abort("enough");
    await expect(call).rejects.toBe("enough");
  };

  test("hears what a handler throws after an abort, or across it", async () => {
    const running = gate();
    const controller = new AbortController();
    const { client, told } = await start({
      async late(_, { signal }) {
        running.open();
        await aborted(signal);
        throw new UcxError("UCS_ERR_CANCELED", "rollback failed");
      },
      crossing: () => (
        controller.abort("enough"),
        raise(new UcxError("UCS_ERR_CANCELED", "crossed"))
      ),
    });
    await abortOnce(client, "late", running);
    await expect(client.call("crossing", 0, { signal: controller.signal })).rejects.toBe("enough");
    expect(await told(2)).toEqual(["crossed", "rollback failed"]);
  });

  test("hears nothing of a handler that only gives up, on an abort or a departure", async () => {
    let running;
    const ways = {
      reason: async (signal) => raise(await aborted(signal)),
      node: (signal) => once(new EventEmitter(), "never", { signal }),
      wrapped: async (signal) => raise(new Error("stopped", { cause: await aborted(signal) })),
    };
    const api = Object.fromEntries(
      Object.entries(ways).map(([name, way]) => [
        name,
        (_, { signal }) => (running.open(), way(signal)),
      ]),
    );
    const { client, told, toB } = await start({
      ...api,
      back: (_, { endpoint }) => (running.open(), createClient(endpoint).call("unserved")),
      events: (_, { signal }) => (running.open(), on(new EventEmitter(), "never", { signal })),
      quiet: () => (running.open(), new PassThrough()),
    });
    for (const name of Object.keys(ways)) await abortOnce(client, name, (running = gate()));
    for (const name of ["events", "quiet"]) {
      running = gate();
      const items = client.stream(name);
      await Promise.all([items.next(), running.then(() => items.return())]);
    }
    expect(await told()).toEqual([]);
    running = gate();
    const calls = Promise.allSettled([client.call("reason"), client.call("back")]);
    await toB.flush();
    await running;
    await toB.close({ force: true });
    await calls;
    expect(await told()).toEqual([]);
  });

  test("hears of a source's cleanup, and of an error that no reader came to", async () => {
    const dirty = (name) => ({
      [Symbol.asyncIterator]: () => ({
        next: async () => ({ value: 1 }),
        return: async () => raise(new Error(name)),
      }),
    });
    const ranDry = gate();
    const { client, told } = await start({
      dirty,
      first: async (items) => void (await items.next()),
      async *dry() {
        yield* [1, 2];
        ranDry.open();
        throw new Error("ran dry");
      },
    });
    for await (const item of client.stream("dirty", "results")) if (item) break;
    await client.call("first", dirty("arguments"));
    await client.call("ping", new PassThrough().destroy(new Error("never read")));
    for await (const item of client.stream("dry")) if (await ranDry.then(() => item)) break;
    expect(await told(4)).toEqual(["arguments", "never read", "ran dry", "results"]);
    await thrown(all(client.stream("dry")));
    await thrown(all(client.stream("ping")));
    await expect(
      client.call("first", new PassThrough().destroy(new Error("read"))),
    ).rejects.toThrow("read");
    expect(await told()).toEqual([]);
  });

  test("hears what the caller could not be told", async () => {
    const long = "x".repeat(200 * KIB);
    const api = {
      long: () => raise(new Error(long)),
      field: () => raise(new RemoteError("partly", { retry() {}, limit: 1 })),
    };
    const { client, told } = await start(api, { limits: { maxMessageBytes: 100 * KIB } });
    expect((await thrown(client.call("long"))).message).toContain("maxMessageBytes");
    expect({ ...(await thrown(client.call("field"))) }).toEqual({ limit: 1 });
    expect(await told(2)).toEqual([expect.stringContaining("value.retry is a function"), long]);
  });
});
