import { expect, test } from "vitest";
import { decodeObject, encodeObject } from "../../src/index.js";
import { checkOwnership } from "../support/ownership.js";
import { text } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";

const rich = { richTypes: true };

describeLanes("objects", ({ connect, native }) => {
  test("arrive as they were when sent, in order with other messages", async () => {
    const { b, toA, toB } = await connect();
    const value = { job: "résumé", sizes: [1, -2, 2.5, 2 ** 40], done: false, owner: null };
    const original = structuredClone(value);
    const sent = [toB.tagSendObject(0x11, value), toB.tagSend(0x12, text("after"))];
    value.sizes.length = 0;
    const message = await b.tagRecvObject(0x10, { mask: ~0xf });
    expect(message).toMatchObject({ tag: 0x11n, value: original });
    expect(message.endpoint).toBe(toA);
    expect(await toA.tagRecv(0x10, { mask: ~0xf })).toMatchObject({ tag: 0x12n });
    await Promise.all(sent);
  });

  test("of rendezvous size arrive whole, whatever is encoded while they wait", async () => {
    const { toA, toB } = await connect();
    const values = ["a", "b"].map((letter) => ({ body: letter.repeat(400_000) }));
    const sent = values.map((value) => toB.tagSendObject(1, value));
    for (const value of values) expect((await toA.tagRecvObject(1)).value).toEqual(value);
    await Promise.all(sent);
  });

  test("keep JavaScript's own types on request", async () => {
    const { toA, toB } = await connect();
    const value = {
      map: new Map<unknown, unknown>([
        [{ key: 1 }, new Set([1n, 2n ** 100n])],
        [100, undefined],
      ]),
      when: new Date(1_700_000_000_123),
      arrays: [Float64Array.of(1.5), BigInt64Array.of(-1n), Uint8Array.of(1, 2, 3).subarray(1)],
    };
    for (let round = 0; round < 5; round++) {
      await toB.tagSendObject(1, value, rich);
      expect((await toA.tagRecvObject(1, rich)).value).toStrictEqual(value);
    }
  });

  test("arrive as sent from a ucxjs peer, and as plain MessagePack has them from a native one", async () => {
    const { toA, toB } = await connect();
    const proto = JSON.parse('{ "__proto_": 1, "__proto__": 2 }');
    const value = [Buffer.from("hi"), new Set([1n]), { no: undefined }, new Map([[1, /a/g]])];
    const mapped = [text("hi"), [1], { no: null }, { 1: "/a/g" }];
    for (const each of [value, proto]) await toB.tagSendObject(1, each);
    await toB.tagSendObject(1, value, rich);
    expect((await toA.tagRecvObject(1)).value).toStrictEqual(native ? mapped : value);
    expect(JSON.stringify((await toA.tagRecvObject(1)).value)).toBe(JSON.stringify(proto));
    expect((await toA.tagRecvObject(1)).value).toStrictEqual(value);
    await expect(toB.tagSendObject(1, { done() {} })).rejects.toThrow("value.done is a function");
  });

  test("have maps for a receiver with richTypes only where an object will not do", async () => {
    const { toA, toB } = await connect();
    const keyed = new Map([[[1], 2]]);
    for (const each of [{ a: 1 }, keyed]) await toB.tagSendObject(1, each, { richTypes: false });
    expect((await toA.tagRecvObject(1, rich)).value).toEqual(
      native ? new Map([["a", 1]]) : { a: 1 },
    );
    expect((await toA.tagRecvObject(1, rich)).value).toEqual(keyed);
  });

  test("share no memory with the program, whatever it does with its buffers", async () => {
    const { toA, toB } = await connect();
    const options = native ? rich : undefined;
    const receive = async (sent) => (await Promise.all([toA.tagRecvObject(1), sent]))[0].value;
    await checkOwnership(1, [
      (value) => receive(toB.tagSendObject(1, value, options)),
      async (value, dispose) => {
        const document = encodeObject(value);
        expect(document.buffer.byteLength).toBe(document.length);
        const decoded = decodeObject(document);
        dispose(document);
        return decoded;
      },
    ]);
  });

  test("that cannot be decoded fail one receive, which names the sender", async () => {
    const { b, toA, toB } = await connect();
    await toB.tagSend(1, Uint8Array.of(0x93, 1));
    await toB.tagSendObject(1, "next");
    await expect(b.tagRecvObject(1)).rejects.toMatchObject({
      code: "UCS_ERR_IO_ERROR",
      message: expect.stringContaining(`${toA.name}: malformed data`),
    });
    expect((await b.tagRecvObject(1)).value).toBe("next");
  });

  test("can be waited for with a signal, and by a synchronous send", async () => {
    const { b, toB } = await connect();
    const controller = new AbortController();
    const aborted = b.tagRecvObject(1, { signal: controller.signal });
    controller.abort("enough");
    await expect(aborted).rejects.toBe("enough");
    const [message] = await Promise.all([
      b.tagRecvObject(1),
      toB.tagSendObject(1, [1], { sync: true }),
    ]);
    expect(message.value).toEqual([1]);
  });
});
