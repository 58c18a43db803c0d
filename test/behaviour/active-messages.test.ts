import { expect, test } from "vitest";
import { expectBytes, KIB, MIB, pattern, text, textOf } from "../support/bytes.js";
import { describeLanes } from "../support/lanes.js";
import { collect, failure, track } from "../support/outcomes.js";

describeLanes("active messages", ({ connect, native }) => {
  test.each([undefined, "eager", "rendezvous"])(
    "arrive in order with their headers (protocol: %s)",
    async (protocol) => {
      const { b, toB, toA } = await connect();
      const cases = [0, 1, 65512, 65520, 65521, 400_000, 3].flatMap((size) =>
        [0, 8, 32 * KIB].map((headerSize) => ({ size, headerSize })),
      );
      const arriving = collect(cases.length, (push) => b.onAm(65535, push));
      for (const { size, headerSize } of cases)
        void toB.amSend(65535, pattern(size), {
          header: pattern(headerSize, 2),
          protocol,
          reply: size > 1,
        });
      for (const [index, message] of (await arriving).entries()) {
        expectBytes(message.data, pattern(cases[index].size));
        expectBytes(message.header, pattern(cases[index].headerSize, 2));
        expect(message.endpoint).toBe(toA);
      }
    },
  );

  test("keep their order across ids", async () => {
    const { b, toB } = await connect();
    const arriving = collect(3, (push) => [1, 2].forEach((id) => b.onAm(id, push)));
    for (const [id, size] of [
      [1, MIB],
      [2, 8],
      [1, 9],
    ])
      void toB.amSend(id, pattern(size));
    expect((await arriving).map(({ id, length }) => [id, length])).toEqual([
      [1, MIB],
      [2, 8],
      [1, 9],
    ]);
  });

  test("can be answered on their endpoint", async () => {
    const { a, b, toB } = await connect();
    b.onAm(1, ({ data, endpoint }) => endpoint.amSend(2, data));
    const replies = collect(1, (push) => a.onAm(2, push));
    await toB.amSend(1, [text("ec"), text("ho")]);
    expect(textOf((await replies)[0].data)).toBe("echo");
  });

  test("wait for a handler, without holding back other ids", async () => {
    const { b, toB } = await connect();
    const other = collect(1, (push) => b.onAm(2, push));
    const sends = [8, 400_000, 9].map((size) => toB.amSend(1, pattern(size)));
    await toB.amSend(2, text("passes"));
    await other;
    const held = await collect(3, (push) => b.onAm(1, push));
    expect(held.map(({ length }) => length)).toEqual([8, 400_000, 9]);
    await Promise.all(sends);
  });

  test.each([8, 100_000, 400_000])(
    "of %d bytes can be deferred, then received or dropped",
    async (size) => {
      const { b, toB } = await connect();
      const arriving = collect(3, (push) => b.onAm(1, push, { deferred: true }));
      const sends = [1, 2, 3].map((seed) =>
        toB.amSend(1, pattern(size, seed), { header: Uint8Array.of(seed) }),
      );
      const [first, second, third] = await arriving;
      expect([second.length, ...second.header]).toEqual([size, 2]);
      expectBytes((await third.receive({ into: new Uint8Array(size) })).data, pattern(size, 3));
      second.drop();
      await failure(second.receive(), "UCS_ERR_INVALID_PARAM");
      await failure(first.receive({ into: new Uint8Array(size - 1) }), "UCS_ERR_MESSAGE_TRUNCATED");
      await Promise.all(sends);
      await toB.flush();
      expect(b.stats()).toMatchObject({ amBacklogBytes: 0, pending: [] });
    },
  );

  test("whose handler throws or rejects reach onError, and the next is handled", async () => {
    const errors = [];
    const { b, toB, until } = await connect({ onError: (error) => errors.push(error.message) });
    b.onAm(1, () => {
      throw new Error("thrown");
    });
    b.onAm(2, () => Promise.reject(new Error("rejected")), { deferred: true });
    await toB.amSend(1, text(""));
    await toB.amSend(2, pattern(400_000));
    await until(() => errors.length === 2);
    expect(errors).toEqual(["thrown", "rejected"]);
  });

  test("have one handler per id, until it is removed", async () => {
    const { b, toB } = await connect();
    const off = b.onAm(1, () => expect.unreachable());
    expect(() => b.onAm(1, () => {})).toThrow(/already has a handler/);
    off();
    const arriving = collect(1, (push) => b.onAm(1, push));
    await toB.amSend(1, text("new"));
    expect(textOf((await arriving)[0].data)).toBe("new");
  });

  if (!native) {
    test("slow their sender while handlers' promises are at the limit, and tags still pass", async () => {
      const { b, toB, sleep } = await connect({ limits: { maxAmBacklogBytes: 4000 } });
      let release;
      const gate = new Promise((resolve) => (release = resolve));
      let handled = 0;
      b.onAm(1, () => (handled++, gate));
      const sends = Array.from({ length: 20 }, () => track(toB.amSend(1, pattern(1000))));
      await Promise.all([toB.tagSend(1, text("passes")), b.tagRecv(1), sleep(20)]);
      expect(handled).toBe(4);
      expect(sends.filter(({ settled }) => settled).length).toBeLessThanOrEqual(8);
      release();
      await toB.flush();
      await sleep(5);
      expect(handled).toBe(20);
    });
  }
});
