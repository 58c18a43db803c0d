// A call's value is what it was when the program gave it.
import { expect, test } from "vitest";
import { createClient } from "../../src/rpc.js";
import { KIB, MIB } from "../support/bytes.js";
import { checkOwnership } from "../support/ownership.js";
import { all, describeCalls, gate, upTo } from "./support.js";

const scribble = ({ arrays }) => {
  for (const array of arrays) new Uint8Array(array.buffer ?? array).fill(0xdd);
};

describeCalls("a value", ({ start }) => {
  test("arrives in its type, and with every key", async () => {
    const { client } = await start({ echo: (value) => value, text: (bytes) => bytes.toString() });
    expect(await client.call("text", Buffer.from("hi"))).toBe("hi");
    const text = '{"1001":0,"__proto_":1,"__proto__":2,"\\ud800":"\\udc00"}';
    expect(JSON.stringify(await client.call("echo", JSON.parse(text)))).toBe(text);
    await expect(client.call("echo", { then: 1, done() {} })).rejects.toThrow("value.done is a");
  });

  test.each([8, MIB])("has the %i bytes that each toJSON gave at its time", async (size) => {
    const { client } = await start({ ends: (arrays) => arrays.map((array) => array.at(-1)) });
    const scratch = new Uint8Array(size);
    const value = [1, 2, 3].map((byte) => ({ toJSON: () => scratch.fill(byte) }));
    expect(await client.call("ends", value)).toEqual([1, 2, 3]);
  });

  test("shares no memory with the program, whatever either side does with its buffers", async () => {
    const { client, toB } = await start({
      echo: (value) => (queueMicrotask(() => scribble(value)), value),
      async *once(value) {
        yield value;
        scribble(value);
      },
    });
    const dialling = createClient(() => toB);
    await checkOwnership(
      2,
      [
        (value) => client.call("echo", value),
        (value) => dialling.call("echo", value),
        async (value) => (await all(client.stream("once", value)))[0],
      ],
      4,
    );
  });

  test("of a streamed argument is what its source yielded", async () => {
    const { client } = await start({ all });
    const way = async (value, dispose) => {
      const copy = { arrays: value.arrays.map((array) => copyOf(array)) };
      async function* source() {
        yield copy;
        copy.arrays.forEach(dispose);
      }
      return (await client.call("all", source()))[0];
    };
    const copyOf = (array) =>
      Buffer.isBuffer(array) ? Buffer.from(new Uint8Array(array).buffer) : structuredClone(array);
    await checkOwnership(3, [way], 4);
  });

  test.each([8, 100 * KIB, 6 * MIB])(
    "of %i bytes that a server draws on again is each user's own",
    async (size) => {
      const canvas = new Uint8Array(size);
      const { client } = await start({
        now: (user) => canvas.fill(user),
        later: async (user) => canvas.fill(user),
        async *frames(user) {
          for (let left = 2; left > 0; left--) yield canvas.fill(user);
        },
      });
      const ask = (user) =>
        user % 3
          ? all(client.stream("frames", user))
          : Promise.all([client.call("now", user), client.call("later", user)]);
      const pictures = await Promise.all(upTo(4).map(ask));
      const isAll = (user) => (picture) => Buffer.alloc(size, user).equals(picture);
      expect(pictures.map((pair, user) => pair.map(isAll(user)))).toEqual(
        Array(4).fill([true, true]),
      );
    },
  );

  test.each([Infinity, 3])(
    "of an async handler in a burst is as it was returned, with room for %d",
    async (maxConcurrentCalls) => {
      const account = { balance: 0 };
      const add = async () => (account.balance++, account);
      const api = {
        add,
        sync: () => (account.balance++, account),
        async nested() {
          for (let left = 20; left > 0; left--) await null;
          return add();
        },
      };
      const { client } = await start(api, { maxConcurrentCalls });
      const results = await Promise.all(
        upTo(60).map((n) => client.call(["add", "add", "nested", "sync"][n % 4])),
      );
      expect(results.map(({ balance }) => balance - 1)).toEqual(upTo(60));
    },
  );

  test("of a handler that another has woken is as it was returned", async () => {
    const [account, changed] = [{ balance: 0 }, gate()];
    const { client } = await start({
      watch: async () => (await changed, account),
      add: async () => (account.balance++, changed.open(), account),
    });
    const results = await Promise.all(["watch", "add", "add"].map((name) => client.call(name)));
    expect(results.map(({ balance }) => balance)).toEqual([1, 1, 2]);
  });
});

describeCalls("values of every short length", ({ start }) => {
  test("stay whole while others come and go", async () => {
    const release = gate();
    const api = { hold: (value) => release.then(() => value), echo: (value) => value };
    const { client } = await start(api, { maxConcurrentCalls: 20 });
    const valueOf = (index) => ({
      text: String.fromCharCode(97 + (index % 26)).repeat(index * 7),
      bytes: new Uint8Array(index * 11).fill(index),
    });
    const calls = upTo(300).map((index) =>
      client.call(index % 9 ? "echo" : "hold", valueOf(index)),
    );
    await calls[1];
    release.open();
    expect(await Promise.all(calls)).toEqual(upTo(300).map(valueOf));
  });
});
