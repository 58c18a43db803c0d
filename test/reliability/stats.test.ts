import { describe, expect, it } from "vitest";
import { KIB, MIB, pattern } from "../support/bytes.js";
import { PROTOCOLS, simulate, simulatedPair } from "./support.js";

describe.each(PROTOCOLS)("worker.stats() in $name", ({ extensions }) => {
  it("counts the same traffic at both ends, and keeps it after a close", async () => {
    const { sleep, a, b, toB } = await simulatedPair({ both: { extensions } });
    const [startOfA, startOfB] = [a.stats(), b.stats()];
    for (let count = 0; count < 3; count++) await toB.tagSend(1, pattern(100));
    await sleep(1);
    const bytes = 3 * (5 + 8 + 100);
    const [bytesSent, framesSent] = ["bytesSent", "framesSent"].map(
      (key) => a.stats()[key] - startOfA[key],
    );
    // Receipts and probes count too.
    expect(bytesSent).toBeGreaterThanOrEqual(bytes);
    expect(framesSent).toBeGreaterThanOrEqual(3);
    expect(b.stats().bytesReceived - startOfB.bytesReceived).toBe(bytesSent);
    expect(b.stats().framesReceived - startOfB.framesReceived).toBe(framesSent);
    await toB.close();
    expect(a.stats().bytesSent).toBeGreaterThan(bytes);
    expect(a.stats().endpoints).toBe(0);
  });

  it("shows what waits to be consumed", async () => {
    const { b, toB } = await simulatedPair({ both: { extensions } });
    b.mapMemory(new Uint8Array(8));
    await Promise.all([
      toB.tagSend(1, pattern(10)),
      toB.streamSend(pattern(20)),
      toB.amSend(1, pattern(30)),
      toB.flush(),
    ]);
    expect(b.stats()).toMatchObject({
      endpoints: 1,
      mappedRegions: 1,
      unexpectedMessages: 1,
      unexpectedBytes: 10,
      streamBacklogBytes: 20,
      amBacklogBytes: 30,
    });
  });

  it("shows a wrong tag beside the one that is awaited", async () => {
    const { sleep, b, toB } = await simulatedPair({ both: { extensions } });
    const receiving = b.tagRecv(0x1337);
    const sends = [8, 8, MIB].map((size) => toB.tagSend(0xffff_0000_0000_1338n, pattern(size)));
    for (let tag = 0; tag < 20; tag++) await toB.tagSend(tag, pattern(1));
    await sleep(1);
    const { pending, unexpectedTags } = b.stats();
    expect(pending).toContainEqual(expect.objectContaining({ tagHex: "0x1337" }));
    expect(unexpectedTags).toHaveLength(16);
    expect(unexpectedTags.slice(0, 2)).toEqual([
      { tag: 0xffff_0000_0000_1338n, tagHex: "0xffff000000001338", peer: expect.any(String) },
      { tag: 0n, tagHex: "0x0", peer: expect.any(String) },
    ]);
    const json = JSON.parse(JSON.stringify(b.stats()));
    expect(json.pending).toContainEqual(expect.objectContaining({ tag: "0x1337" }));
    expect(BigInt(json.unexpectedTags[0].tag)).toBe(0xffff_0000_0000_1338n);
    expect(BigInt(JSON.parse(JSON.stringify(b.info())).uuid)).toBe(b.info().uuid);
    await toB.tagSend(0x1337, pattern(1));
    await receiving;
    for (let count = 0; count < 23; count++) await b.tagRecv(0, { mask: 0 });
    await Promise.all(sends);
    expect(b.stats().unexpectedTags).toEqual([]);
  });

  it("shows a connect that stalls, until it is accepted", async () => {
    const { sleep, a, b } = await simulatedPair({ both: { extensions } });
    const listener = await b.listen();
    const connecting = a.connect({ host: listener.host, port: listener.port });
    await sleep(1000);
    const [waitingFor, peer] = [/to be accepted/, `:${listener.port}`].map((text) =>
      expect.stringMatching(text),
    );
    expect(a.stats().pending).toEqual([{ operation: "connect", waitingFor, peer }]);
    await Promise.all([connecting, listener.accept()]);
    expect(a.stats().pending).toEqual([]);
  });

  it("says what each pending operation waits for, and forgets it when it settles", async () => {
    const { a, b, toB, partition } = await simulatedPair({ both: { extensions } });
    const remote = toB.remoteMemory(b.mapMemory(new Uint8Array(8)));
    const peer = toB.name;
    partition();
    const operations = [
      a.tagRecv(1),
      toB.tagRecv(2),
      toB.streamRecv({ length: 5 }),
      toB.tagSend(3, pattern(MIB)),
      remote.get(0, 8),
      remote.atomic64("xor", 0, 1),
      toB.flush(),
    ];
    expect(new Set(a.stats().pending)).toEqual(
      new Set([
        { operation: "tagRecv", waitingFor: "a matching message", tag: 1n, tagHex: "0x1" },
        { operation: "tagRecv", waitingFor: "a matching message", tag: 2n, tagHex: "0x2", peer },
        { operation: "streamRecv", waitingFor: "stream bytes", bytes: 5, peer },
        {
          operation: "tagSend",
          waitingFor: extensions ? "its data to be taken" : "a matching receive at the peer",
          tag: 3n,
          tagHex: "0x3",
          bytes: MIB,
          peer,
        },
        { operation: "get", waitingFor: "the peer's reply", bytes: 8, peer },
        { operation: "atomic xor", waitingFor: "the peer's reply", peer },
        { operation: "flush", waitingFor: "the peer to confirm earlier operations", peer },
      ]),
    );
    await Promise.allSettled([...operations, a.close({ force: true })]);
    expect(a.stats().pending).toEqual([]);
  });

  it("shows a send that waits for wireup", async () => {
    const simulation = simulate();
    const worker = await simulation.createWorker({ extensions });
    const endpoint = await worker.connect({
      address: await (await simulation.createWorker()).getAddress(),
    });
    void endpoint.streamSend(pattern(8));
    expect(worker.stats().pending).toMatchObject([
      { operation: "connect", peer: endpoint.name },
      { operation: "streamSend", waitingFor: "wireup" },
    ]);
  });
});

it("worker.stats() shows a send that waits for credit", async () => {
  const { a, toB } = await simulatedPair({ b: { limits: { maxUnexpectedBytes: KIB } } });
  await toB.tagSend(1, pattern(KIB));
  void toB.tagSend(1, pattern(1));
  expect(a.stats().pending).toMatchObject([
    { operation: "tagSend", waitingFor: expect.stringMatching(/^credit/) },
  ]);
});

it("a server says what the wireup of a native client waits for", async () => {
  const { sleep, a, b, partition } = await simulatedPair({ both: { extensions: false } });
  const listener = await b.listen();
  const connecting = a.connect({ host: listener.host, port: listener.port });
  await sleep(10);
  partition();
  const endpoint = await listener.accept();
  await sleep(10);
  const waitingFor = expect.stringMatching(/data port .*:\d+|client to confirm/);
  const pending = [{ operation: "connect", waitingFor, peer: endpoint.name }];
  expect([b.stats().pending, endpoint.stats().pending]).toEqual([pending, pending]);
  expect(endpoint.explain()).toContain(`wireup is ${b.stats().pending[0].waitingFor}`);
  await Promise.allSettled([connecting, a.close({ force: true }), b.close({ force: true })]);
});
