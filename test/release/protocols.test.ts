// The current code against the release, through the public API alone: on every lane, with the
// release in each role, and with each protocol in each direction.
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { describe, expect, onTestFinished, test } from "vitest";
import * as current from "../../src/index.js";
import { expectBytes, KIB, MIB, pattern, shared } from "../support/bytes.js";
import { joinByAddress, joinByListener, joinByUrl } from "../support/joining.js";
import { collect, track } from "../support/outcomes.js";
import { until } from "../support/resources.js";
import { describeRelease } from "./describe-release.js";

async function joinByOneAddress(client, server) {
  const arriving = new Promise((resolve) => server.onEndpoint(resolve));
  return Promise.all([client.connect({ address: await server.getAddress() }), arriving]);
}

const SUITES = [tags, activeMessages, streams, memory, objects, closing];
const tcpOnly = { transports: ["tcp"] };
const LANES = [
  { name: "tcp", transport: "tcp", options: tcpOnly, join: joinByListener },
  { name: "tcp by address", transport: "tcp", options: tcpOnly, join: joinByOneAddress },
  { name: "ws", transport: "ws", join: joinByUrl },
  { name: "shm", transport: "shm", join: joinByListener },
  { name: "shm by address", transport: "shm", join: joinByOneAddress },
  // Crossed dials only decide which connection is kept, so one suite is enough.
  {
    name: "tcp, both dialling",
    transport: "tcp",
    options: tcpOnly,
    join: joinByAddress,
    suites: [closing],
  },
  { name: "shm, both dialling", transport: "shm", join: joinByAddress, suites: [closing] },
];

const [EAGER, FRAGMENTED, RENDEZVOUS] = [100, 200_000, MIB + 3];
const SIZES = [0, EAGER, FRAGMENTED, RENDEZVOUS];
/** Large messages that are under way together, with small ones that must not overtake them. */
const FLOW = [RENDEZVOUS, 300_000, EAGER, 400_000, FRAGMENTED, 500_000, 1].map((size) =>
  pattern(size, size),
);
const KINDS = [
  ["private", (bytes) => bytes],
  ["shared", shared],
];

const expectCode = (promise, code) => expect(promise).rejects.toMatchObject({ code });

function expectMessages(messages, expected) {
  expect(messages.length).toBe(expected.length);
  messages.forEach(({ data }, index) => expectBytes(data, expected[index]));
}

describeRelease("the current code and the release", async (release) => {
  const released = await import(pathToFileURL(join(release, "dist/index.js")).href);
  const libraries = { current, released };

  describe.each(LANES)("over $name", (lane) => {
    describe.each([
      ["released", "current"],
      ["current", "released"],
    ])("%s client, %s server", (...versions) => {
      describe.each(["client", "server"])("from the %s", (sender) => {
        /** Worker `a` is the sender or initiator, and `b` the receiver or target. */
        async function connect(options = {}) {
          const workers = [];
          for (const version of versions) {
            const worker = await libraries[version].createWorker({ ...lane.options, ...options });
            onTestFinished(() => worker.close({ force: true }));
            workers.push(worker);
          }
          const endpoints = await lane.join(workers[0], workers[1]);
          for (const endpoint of endpoints) {
            await endpoint.ready;
            expect(endpoint.lanes.map(({ transport }) => transport)).toEqual([lane.transport]);
          }
          const [from, to] = sender === "client" ? [0, 1] : [1, 0];
          return { a: workers[from], b: workers[to], toB: endpoints[from], toA: endpoints[to] };
        }

        for (const declare of lane.suites ?? SUITES) declare(connect);
      });
    });
  });
});

function tags(connect) {
  test.each([false, true])("tags, awaited and unexpected (sync: %s)", async (sync) => {
    const { b, toB, toA } = await connect();
    const tag = 0xfedc_ba98_7654_3210n;
    for (const size of SIZES) {
      const data = pattern(size, size);
      const [awaited] = await Promise.all([b.tagRecv(tag), toB.tagSend(tag, data, { sync })]);
      expect([awaited.tag, awaited.endpoint === toA]).toEqual([tag, true]);

      const sending = track(toB.tagSend(tag, data, { sync }));
      await toB.flush();
      expect(b.tagProbe(tag).length).toBe(size);
      expect(sending.settled).toBe(!sync && size !== RENDEZVOUS);
      expectMessages([awaited, await toA.tagRecv(tag)], [data, data]);
      await sending.promise;
    }
  });

  test("rendezvous from and into shared buffers, and into one that is too short", async () => {
    const { b, toB } = await connect();
    const data = pattern(RENDEZVOUS);
    for (const [, source] of KINDS) {
      for (const [, destination] of KINDS) {
        const into = destination(new Uint8Array(RENDEZVOUS));
        await Promise.all([b.tagRecv(1, { into }), toB.tagSend(1, source(data))]);
        expectBytes(into, data);
      }
    }
    await Promise.all([
      expectCode(b.tagRecv(1, { into: new Uint8Array(8) }), "UCS_ERR_MESSAGE_TRUNCATED"),
      toB.tagSend(1, data),
    ]);
  });

  test("onTag with several large messages at once", async () => {
    const { b, toB } = await connect();
    const arriving = collect(FLOW.length, (push) => b.onTag(1, push));
    await Promise.all(FLOW.map((data) => toB.tagSend(1, data)));
    expectMessages(await arriving, FLOW);
  });

  test("tagMessages with several large messages at once", async () => {
    const { toB, toA } = await connect();
    const sends = FLOW.map((data) => toB.tagSend(1, data));
    const messages = [];
    for await (const message of toA.tagMessages(1))
      if (messages.push(message) === FLOW.length) break;
    expectMessages(messages, FLOW);
    await Promise.all(sends);
  });
}

function activeMessages(connect) {
  test("active messages by each protocol, with and without a header", async () => {
    const { b, toB, toA } = await connect();
    const cases = [undefined, "eager", "rendezvous"].flatMap((protocol) =>
      [0, EAGER, FRAGMENTED, 300_000].flatMap((size) =>
        [0, 32 * KIB].map((headerSize) => ({
          protocol,
          data: pattern(size, size),
          header: pattern(headerSize),
          reply: headerSize > 0,
        })),
      ),
    );
    const arriving = collect(cases.length, (push) => b.onAm(65535, push));
    await Promise.all(cases.map(({ data, ...options }) => toB.amSend(65535, data, options)));
    for (const [index, { data, header, endpoint }] of (await arriving).entries()) {
      expectBytes(data, cases[index].data);
      expectBytes(header, cases[index].header);
      expect(endpoint).toBe(toA);
    }
  });

  test("deferred active messages, received and dropped", async () => {
    const { b, toB } = await connect();
    for (const [id, size] of [EAGER, FRAGMENTED, RENDEZVOUS].entries()) {
      const arriving = collect(2, (push) => b.onAm(id, push, { deferred: true }));
      const sends = [1, 2].map((seed) =>
        toB.amSend(id, pattern(size, seed), { header: Uint8Array.of(seed) }),
      );
      const [first, second] = await arriving;
      expect([second.length, ...second.header]).toEqual([size, 2]);
      expectBytes((await second.receive()).data, pattern(size, 2));
      first.drop();
      await Promise.all(sends);
    }
  });

  test("tags and active messages past their credit", async () => {
    const limits = { maxUnexpectedBytes: 4000, maxAmBacklogBytes: 4000, maxUnexpectedMessages: 8 };
    const { b, toB } = await connect({ limits });
    // The small ones use up the count, and the others the bytes.
    const sent = Array.from({ length: 40 }, (_, index) => pattern(index < 20 ? 8 : 1000, index));
    const sends = sent.flatMap((data) => [toB.tagSend(1, data), toB.amSend(1, data)]);
    await until(() => b.tagProbe(1));
    const tagged = [];
    while (tagged.length < sent.length) tagged.push(await b.tagRecv(1));
    expectMessages(tagged, sent);
    expectMessages(await collect(sent.length, (push) => b.onAm(1, push)), sent);
    await Promise.all(sends);
  });
}

function streams(connect) {
  test("a stream stops at its credit window, and goes on as it is read", async () => {
    const window = 100 * KIB;
    const { b, toB, toA } = await connect({ limits: { maxStreamBacklogBytes: window } });
    const data = pattern(10 * window);
    const sending = track(toB.streamSend(data));
    await until(() => b.stats().streamBacklogBytes >= window);
    await Promise.all([toB.tagSend(1, pattern(1), { sync: true }), b.tagRecv(1)]);
    expect([sending.settled, b.stats().streamBacklogBytes]).toEqual([false, window]);
    const parts = [];
    for (const length of [1, window / 2, 3 * window, 6.5 * window - 1])
      parts.push(await toA.streamRecv({ length }));
    expectBytes(Buffer.concat(parts), data);
    await sending.promise;
  });

  test("a stream past the default window, to its end", async () => {
    const { toB, toA } = await connect();
    const [data, into] = [pattern(MIB), new Uint8Array(MIB)];
    const sends = Array.from({ length: 18 }, () => toB.streamSend(data));
    const closing = Promise.all(sends).then(() => toB.close());
    for (let left = sends.length; left > 0; left--)
      expectBytes(await toA.streamRecv({ into: into.fill(0) }), data);
    expect(await toA.streamRecv()).toBeNull();
    await closing;
  });
}

function memory(connect) {
  test.each(KINDS)("put, flush and get on a %s region", async (_, kind) => {
    const { a, b, toB } = await connect();
    const bytes = kind(new Uint8Array(RENDEZVOUS + 7));
    const region = b.mapMemory(bytes);
    const { address, length, rkey } = region;
    const remote = toB.remoteMemory({ address, length, rkey });
    for (const size of SIZES) {
      const data = pattern(size, size);
      await remote.put(7, data);
      await toB.flush();
      expectBytes(bytes.subarray(7, 7 + size), data);
      expectBytes(await remote.get(7, size), data);
    }
    const changed = region.changed();
    await Promise.all([remote.put(0, pattern(7)), a.flush(), changed]);
    expectBytes(bytes.subarray(0, 7), pattern(7));
  });

  test.each(KINDS)("every atomic on a %s region", async (_, kind) => {
    const { b, toB } = await connect();
    const { buffer } = kind(new Uint8Array(16));
    const remote = toB.remoteMemory(b.mapMemory(buffer));
    const steps = [
      ["swap", 0b1100, undefined, 0b1100],
      ["and", 0b0110, undefined, 0b0100],
      ["or", 0b0011, undefined, 0b0111],
      ["xor", 0b1001, undefined, 0b1110],
      ["cswap", 1, 5, 0b1110],
      ["cswap", 1, 0b1110, 1],
      ["add", -2, undefined, -1],
    ];
    const widths = [
      ["atomic32", new Uint32Array(buffer, 4, 1), (value) => value >>> 0],
      ["atomic64", new BigUint64Array(buffer, 8, 1), (value) => BigInt.asUintN(64, BigInt(value))],
    ];
    for (const [call, view, word] of widths) {
      for (const fetch of [true, false]) {
        for (const [op, value, compare, after] of steps) {
          const before = view[0];
          const old = await remote[call](op, view.byteOffset, value, { compare, fetch });
          await toB.flush();
          expect([old, view[0]]).toEqual([fetch ? before : undefined, word(after)]);
        }
      }
    }
  });

  test.each(KINDS)("a put to an unmapped %s region is refused", async (_, kind) => {
    const { b, toB } = await connect();
    const bytes = kind(pattern(8));
    const region = b.mapMemory(bytes);
    const remote = toB.remoteMemory(region);
    await remote.get(0, 8);
    await region.unmap();
    const putting = remote.put(0, new Uint8Array(8)).then(() => toB.flush());
    await expectCode(putting, "UCS_ERR_INVALID_ADDR");
    expectBytes(bytes, pattern(8));
  });
}

function objects(connect) {
  const plain = {
    job: "résumé",
    sizes: [1, -2, 2.5, 2 ** 40, 2n ** 60n],
    owner: null,
    when: new Date(1_700_000_000_123),
    bytes: Uint8Array.of(1, 2, 3),
  };
  const rich = {
    ...plain,
    map: new Map([[{ key: undefined }, new Set([1n, 2n ** 100n])]]),
    arrays: [Float64Array.of(1.5), BigInt64Array.of(-1n)],
  };

  test.each([false, true])("objects (richTypes: %s)", async (richTypes) => {
    const { b, toB } = await connect();
    for (const size of [EAGER, 300_000]) {
      const value = { ...(richTypes ? rich : plain), body: "x".repeat(size) };
      const [message] = await Promise.all([
        b.tagRecvObject(1, { richTypes }),
        toB.tagSendObject(1, value, { richTypes }),
      ]);
      expect(message.value).toStrictEqual(value);
    }
  });

  test("an error, and an array that is too long to copy twice", async () => {
    const { b, toB } = await connect();
    const error = Object.assign(new RangeError("too far", { cause: 1 }), { code: "E_FAR" });
    const array = new Float64Array(pattern(9 * MIB).buffer);
    const [{ value }] = await Promise.all([
      b.tagRecvObject(1, { richTypes: true }),
      toB.tagSendObject(1, [error, array], { richTypes: true }),
    ]);
    expect(value.map((each) => each.constructor)).toEqual([RangeError, Float64Array]);
    expect(value[0]).toMatchObject({ message: "too far", cause: 1 });
    expectBytes(new Uint8Array(value[1].slice().buffer), pattern(9 * MIB));
  });
}

function closing(connect) {
  const small = [EAGER, FRAGMENTED].map((size) => pattern(size, size));
  const sendSmall = (endpoint) => small.forEach((data) => void endpoint.tagSend(1, data));
  const expectSmall = async (endpoint) =>
    expectMessages(await Promise.all(small.map(() => endpoint.tagRecv(1))), small);

  test("close waits for a rendezvous, and leaves the rest readable", async () => {
    const { toB, toA } = await connect();
    sendSmall(toB);
    void toB.tagSend(2, pattern(RENDEZVOUS));
    const closed = toB.close();
    await until(() => toA.tagProbe(2));
    expectBytes((await toA.tagRecv(2)).data, pattern(RENDEZVOUS));
    await closed;
    expect([await toB.closed, await toA.closed]).toEqual([{}, {}]);
    await expectSmall(toA);
    await expectCode(toA.tagSend(1, pattern(1)), "UCS_ERR_CONNECTION_RESET");
    await toA.close();
  });

  test("close on both sides at once", async () => {
    const { toB, toA } = await connect();
    const unmatched = [toB, toA].map((endpoint) => endpoint.tagSend(2, pattern(RENDEZVOUS)));
    [toB, toA].forEach(sendSmall);
    await Promise.all([toB.close(), toA.close()]);
    expect([await toB.closed, await toA.closed]).toEqual([{}, {}]);
    for (const sending of unmatched) await expectCode(sending, "UCS_ERR_CANCELED");
    for (const endpoint of [toB, toA]) await expectSmall(endpoint);
  });

  test("worker.close delivers what was sent", async () => {
    const { a, toB, toA } = await connect();
    sendSmall(toB);
    await a.close();
    expect(await toA.closed).toEqual({});
    await expectSmall(toA);
  });

  test.each(["endpoint", "worker"])("a forced close of the %s resets its peer", async (what) => {
    const { a, toB, toA } = await connect();
    const waiting = [toA.tagRecv(1), toA.streamRecv(), toA.tagSend(1, pattern(RENDEZVOUS))];
    await Promise.all([
      ...waiting.map((call) => expectCode(call, "UCS_ERR_CONNECTION_RESET")),
      (what === "worker" ? a : toB).close({ force: true }),
    ]);
    expect((await toA.closed).error.code).toBe("UCS_ERR_CONNECTION_RESET");
  });
}
