import { EventEmitter, on } from "node:events";
import { createReadStream } from "node:fs";
import { PassThrough, Readable } from "node:stream";
import { expect, test } from "vitest";
import { createClient, serve } from "../../src/rpc.js";
import { expectBytes, KIB, MIB, pattern } from "../support/bytes.js";
import { failure } from "../support/outcomes.js";
import { aborted, all, count, describeCalls, gate, thrown, upTo } from "./support.js";

/** An endless source that counts its items, and says when it is left. */
function endless(item = 0) {
  const source = { produced: 0, left: gate() };
  async function* items() {
    try {
      for (;;) yield (source.produced++, item);
    } finally {
      source.left.open();
    }
  }
  return Object.assign(source, { items });
}

describeCalls("a stream", ({ start }) => {
  test("of results, of arguments or of both keeps its order", async () => {
    const { client } = await start({
      count: (to) => count(to),
      later: async (to) => Readable.from(upTo(to)),
      all: (items) => all(items),
      async *double(items) {
        for await (const item of items) yield 2 * item;
      },
    });
    expect(await all(client.stream("count", 3000))).toEqual(upTo(3000));
    expect(await all(client.stream("count", 0))).toEqual([]);
    expect(await all(client.stream("later", 3))).toEqual([0, 1, 2]);
    expect(await client.call("all", count(3000))).toEqual(upTo(3000));
    expect(await client.call("all", count(0))).toEqual([]);
    expect(await all(client.stream("double", count(500)))).toEqual(upTo(500).map((n) => 2 * n));
  });

  test("carries items of every length, and its source may use one buffer again", async () => {
    const sizes = [0, 70 * KIB, 5 * MIB, 9, 5 * MIB, 30 * KIB, MIB];
    const { client } = await start({
      async *echo(items) {
        yield* items;
      },
    });
    const buffer = new Uint8Array(5 * MIB);
    const fill = (index) => (
      buffer.set(pattern(sizes[index], index)),
      buffer.subarray(0, sizes[index])
    );
    const back = await all(client.stream("echo", count(sizes.length, fill)));
    expect(back.length).toBe(sizes.length);
    back.forEach((bytes, index) => expectBytes(bytes, pattern(sizes[index], index)));
  });

  test("gives the items before an error, and then throws it", async () => {
    const { client } = await start({
      async *fail() {
        yield* count(2);
        throw new TypeError("dry");
      },
    });
    const items = client.stream("fail");
    expect([(await items.next()).value, (await items.next()).value]).toEqual([0, 1]);
    expect(await thrown(items.next())).toMatchObject({ name: "TypeError", message: "dry" });
  });

  test("says so if the method is of the other kind", async () => {
    const { client } = await start({ one: () => 1, many: () => count(1) });
    expect((await thrown(all(client.stream("one")))).message).toContain("use call()");
    expect((await thrown(client.call("many"))).message).toContain("use stream()");
  });

  test.each([
    [8, 200],
    [MIB, 3],
  ])("of %i-byte items that is stalled stops its source, and nothing else", async (size, most) => {
    const [down, up] = [endless(new Uint8Array(size)), endless(new Uint8Array(size))];
    const { client, toB } = await start({
      down: down.items,
      up: (items) => items.next().then(() => new Promise(() => {})),
      back: (value, { endpoint }) => createClient(endpoint).call("echo", value),
    });
    serve(toB, { echo: (value) => value });
    await client.stream("down").next();
    client.call("up", up.items()).catch(() => {});
    for (let round = 0; round < 20; round++) expect(await client.call("back", round)).toBe(round);
    for (const { produced } of [down, up]) {
      expect(produced).toBeGreaterThan(0);
      expect(produced).toBeLessThanOrEqual(most);
    }
  });

  test("that is left aborts its handler, even while both wait", async () => {
    const [source, events, stopped] = [endless(), new EventEmitter(), gate()];
    const { client, until, b } = await start({
      items: (_, { signal }) => (void aborted(signal).then(stopped.open), source.items()),
      events: () => on(events, "tick"),
    });
    for await (const item of client.stream("items")) if (item === 0) break;
    await Promise.all([stopped, source.left]);

    const ticks = client.stream("events");
    const next = ticks.next();
    await until(() => events.listenerCount("tick") === 1);
    await ticks.return();
    expect(await next).toEqual({ done: true, value: undefined });
    await until(() => events.listenerCount("tick") === 0 && b.stats().retainedBytes === 0);
  });

  test.each([10, Infinity])("of %d items gives no more once it is aborted", async (length) => {
    const { client, toB } = await start({ count: (to) => count(to) });
    const controller = new AbortController();
    const items = client.stream("count", length, { signal: controller.signal });
    await items.next();
    await toB.flush();
    controller.abort("enough");
    await expect(items.next()).rejects.toBe("enough");
  });

  test("of arguments that throws fails the call, and is never taken for whole", async () => {
    const [reading, outcome] = [gate(), gate()];
    const { client } = await start({
      sum: (items) => (reading.open(), all(items).then(outcome.open, outcome.open)),
    });
    async function* failing() {
      yield 1;
      await reading;
      throw "broken";
    }
    await expect(client.call("sum", failing())).rejects.toBe("broken");
    expect(await outcome).toMatchObject({ code: "UCS_ERR_CANCELED" });
    await failure(client.call("sum", count(1, Symbol)), "UCS_ERR_INVALID_PARAM");
  });

  test("of arguments is left when the handler has answered", async () => {
    const source = endless(5);
    const { client } = await start({ first: async (items) => (await items.next()).value });
    expect(await client.call("first", source.items())).toBe(5);
    await source.left;
  });

  test("of Node's is destroyed by a call that does not read it, and its error ends no process", async () => {
    const [opened, running] = [[], gate()];
    const open = () => opened[opened.push(createReadStream("no such file")) - 1];
    const { client, until } = await start({
      open,
      late: (_, { signal }) => (running.open(), aborted(signal).then(open)),
      deny: () => Promise.reject(new Error("denied")),
      all,
    });
    await thrown(client.call("open"));
    expect((await thrown(all(client.stream("open")))).code).toBe("ENOENT");
    await thrown(client.call("deny", open()));
    await expect(client.call("all", open())).rejects.toMatchObject({ code: "ENOENT" });
    await expect(client.call("all", open(), { signal: AbortSignal.abort(1) })).rejects.toBe(1);
    const late = client.stream("late");
    void late.next();
    await running;
    await late.return();
    await until(() => opened.length === 6 && opened.every(({ closed }) => closed));
    expect((await failure(client.call("all", { inner: Readable.from([]) }))).message).toContain(
      "is a stream",
    );
  });

  test("of Node's or the web's that has gone quiet is ended when it is left", async () => {
    let ended = 0;
    const quiet = {
      node: () => new PassThrough().on("close", () => ended++),
      web: () => new ReadableStream({ start: (to) => to.enqueue(1), cancel: () => void ended++ }),
    };
    const withOne = (kind) => {
      const stream = quiet[kind]();
      stream.write?.("1");
      return stream;
    };
    const api = { withOne, first: async (items) => void (await items.next()) };
    const { client, until } = await start(api, { maxConcurrentCalls: 1 });
    for (const kind of ["node", "web"]) {
      for await (const item of client.stream("withOne", kind)) if (item) break;
      await client.call("first", withOne(kind));
    }
    await until(() => ended === 4);
  });

  test("whose peer is lost throws after what had arrived, and both sources are left", async () => {
    const [down, up] = [endless(), endless()];
    const { client, toA, until } = await start({
      both: (items) => (void items.next().catch(() => {}), down.items()),
    });
    const items = client.stream("both", up.items());
    await items.next();
    await until(() => up.produced > 0);
    await toA.close({ force: true });
    await failure(all(items), "UCS_ERR_CONNECTION_RESET");
    await Promise.all([down.left, up.left]);
  });

  test("is finished by a server that closes, and ended by a client that does", async () => {
    const source = endless();
    const { client, server, toB } = await start({ count: (to) => count(to), items: source.items });
    const other = createClient(toB);
    const [counted, items] = [client.stream("count", 2000), other.stream("items")];
    await Promise.all([counted.next(), items.next()]);
    const closing = server.close();
    await other.close();
    await failure(all(items), "UCS_ERR_CANCELED");
    expect((await all(counted)).length).toBe(1999);
    await Promise.all([closing, source.left]);
  });
});
