import { describe, expect, test } from "vitest";
import { createWorker, escapeText } from "../../src/index.js";
import { simulate, simulatedPair } from "../reliability/support.js";
import { describeLanes, testWorker } from "../support/lanes.js";
import { collect, failure } from "../support/outcomes.js";

/** 255 bytes of UTF-8. */
const LONGEST = `${"é".repeat(127)}x`;

describeLanes("a worker's name", ({ connect, native }) => {
  test(native ? "is not told to the peer" : "shows in the peer's errors and stats", async () => {
    const { a, b, toA, toB } = await connect({ name: "trainer 3" });
    expect(a.name).toBe("trainer 3");
    for (const { name } of [toA, toB]) {
      if (native) expect(name).not.toContain("trainer");
      else expect(name).toMatch(/^peer trainer 3 \(\S+\)$/);
    }
    const receiving = toA.tagRecv(1);
    expect(b.stats().pending).toMatchObject([{ peer: toA.name }]);
    await toB.close({ force: true });
    expect((await failure(receiving, "UCS_ERR_CONNECTION_RESET")).message).toContain(toA.name);
  });
});

describe("a worker's name", () => {
  test("goes before the place that names an unnamed worker", async () => {
    const simulation = simulate();
    const named = await simulation.createWorker({ name: "server" });
    const unnamed = await simulation.createWorker();
    const listener = await named.listen();
    const { port } = listener;
    const [toNamed, toUnnamed] = await Promise.all([unnamed.connect({ port }), listener.accept()]);
    expect(toNamed.name).toBe(`peer server (127.0.0.1:${port})`);
    expect(toUnnamed.name).toMatch(/^peer 127\.0\.0\.1:\d+$/);
  });

  test("is learnt in both directions when one side dials an address", async () => {
    const simulation = simulate();
    const a = await simulation.createWorker({ name: "a" });
    const b = await simulation.createWorker({ name: "b" });
    const names = collect(1, (handler) => b.onEndpoint(({ name }) => handler(name)));
    const toB = await a.connect({ address: await b.getAddress() });
    const where = toB.name.slice("peer ".length);
    await toB.ready;
    expect(toB.name).toBe(`peer b (${where})`);
    expect((await names)[0]).toMatch(/^peer a \(\S+\)$/);
  });

  test("has its control characters escaped at the peer, and not at home", async () => {
    const name = "red\u001b[31m\nline\u202e";
    const { a, toA } = await simulatedPair({ a: { name } });
    expect(a.name).toBe(name);
    expect(toA.name).toContain(`peer ${escapeText(name)} (`);
  });

  test("of 255 bytes reaches a peer that takes only the smallest frames", async () => {
    const both = { name: LONGEST, tcp: { maxReceiveFrameBytes: 128 } };
    const { toA, toB } = await simulatedPair({ both });
    for (const { name } of [toA, toB]) expect(name).toContain(`peer ${LONGEST} (`);
  });

  test("is refused if it is empty, too long or no string", async () => {
    expect((await testWorker({ name: LONGEST })).name).toBe(LONGEST);
    for (const name of ["", "x".repeat(256), "é".repeat(128), 7, {}]) {
      const { message } = await failure(createWorker({ name }), "UCS_ERR_INVALID_PARAM");
      expect(message).toContain("name");
    }
  });
});
