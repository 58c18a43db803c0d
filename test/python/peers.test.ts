// The client and the listener of ucxjs/python, against each other.
import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { connectPython, listenPython } from "../../src/python.js";
import { expectBytes, KIB, MIB, pattern, text, textOf } from "../support/bytes.js";
import { testWorker } from "../support/lanes.js";
import { collect, failure, track } from "../support/outcomes.js";
import { joinPeers, LIKE_PYTHON } from "./support.js";
import { HANDSHAKES } from "./vectors.js";

const SIZES = [0, 1, 8191, 8192, MIB + 1];
const LANES = [
  ["in UCX's own protocol", LIKE_PYTHON],
  ["between ucxjs workers, all by rendezvous", { rendezvousThreshold: 0 }],
] as const;

describe.each(LANES)("%s", (_, options) => {
  test.each(["ucxx", "ucx-py"])("as %s, each call carries each size both ways", async (library) => {
    const { client, server } = await joinPeers(library, options);
    expect([client.library, server.library]).toEqual([library, library]);
    const calls = { send: "recv", sendObj: "recvObj", amSend: "amRecv" };
    for (const [from, to] of [
      [client, server],
      [server, client],
    ])
      for (const [send, recv] of Object.entries(calls))
        for (const size of SIZES) {
          const [, data] = await Promise.all([from[send](pattern(size)), to[recv]()]);
          expectBytes(data, pattern(size));
        }
    const last = server.recvObj({ tag: -3 });
    {
      await using closing = client;
      void closing.sendObj(pattern(MIB), { tag: -3 });
    }
    expectBytes(await last, pattern(MIB));
    expect([await client.closed, await server.closed]).toEqual([{}, {}]);
  });

  test("receives on one tag resolve in order, though a short message follows a long one", async () => {
    const { client, server } = await joinPeers("ucxx", options);
    const [sizes, seen] = [[4 * MIB, 1, MIB, 2], []];
    const receives = sizes.map(async () => seen.push((await server.recv()).length));
    await Promise.all([...sizes.map((size) => client.send(pattern(size))), ...receives]);
    expect(seen).toEqual(sizes);
  });

  test("every message and part has a buffer of its own, of exactly its length", async () => {
    const { client, server } = await joinPeers("ucxx", options);
    const parts = [0, 3, 16, 100, 9000].map((size) => pattern(size));
    const received = (await Promise.all([server.recvMulti(), client.sendMulti(parts)]))[0];
    for (const [send, recv] of Object.entries({
      send: "recv",
      sendObj: "recvObj",
      amSend: "amRecv",
    }))
      for (const part of parts)
        received.push((await Promise.all([server[recv](), client[send](part)]))[0]);
    expect(received.map(({ buffer }) => buffer.byteLength)).toEqual(
      Array(4).fill([0, 3, 16, 100, 9000]).flat(),
    );
    expect(new Set(received.map(({ buffer }) => buffer)).size).toBe(20);
  });

  test("whenever callers abort, the others get whole messages in order", async () => {
    const { client, server, far } = await joinPeers("ucxx", options);
    const turns = fc.option(fc.nat(5), { nil: undefined, freq: 2 });
    const sizes = fc.array(fc.constantFrom(0, 5, 9000, 100_000), { minLength: 1, maxLength: 3 });
    function abortAfter(count?: number) {
      if (count === undefined) return {};
      const aborted = new AbortController();
      const step = (left) => (left === 0 ? aborted.abort("stop") : setImmediate(step, left - 1));
      queueMicrotask(() => step(count));
      return aborted;
    }
    const unlessAborted = (reason) => void expect(reason).toBe("stop");
    const messages = fc.array(fc.record({ sizes, sender: turns, receiver: turns }));
    const property = fc.asyncProperty(messages, async (plan) => {
      const received = [];
      const receive = async (options?) => void received.push(await server.recvMulti(options));
      const partsOf = (seed) => plan[seed]!.sizes.map((size) => pattern(size, seed));
      const receives = plan.map(({ receiver }) =>
        receive(abortAfter(receiver)).catch(unlessAborted),
      );
      const sends = plan.map(async ({ sender }, seed) => {
        const parts = partsOf(seed);
        await client.sendMulti(parts, abortAfter(sender)).catch(unlessAborted);
        for (const part of parts) part.fill(0);
      });
      await Promise.all(receives);
      while (received.length < plan.length) await receive();
      await Promise.all(sends);
      for (const [seed, parts] of received.entries()) {
        expect(parts.map(({ length }) => length)).toEqual(plan[seed]!.sizes);
        expectBytes(Buffer.concat(parts), Buffer.concat(partsOf(seed)));
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 60 });
    expect(far.stats()).toMatchObject({ unexpectedMessages: 0, pending: [] });
  });

  test.each([
    ["send", "recv"],
    ["sendObj", "recvObj"],
    ["sendMulti", "recvMulti"],
    ["amSend", "amRecv"],
  ])("no %s is lost to receives that keep timing out", async (send, recv) => {
    const { client, server } = await joinPeers("ucxx", options);
    const sends = [0, 1, 2].map((seed) => client[send]([pattern(4 * MIB, seed)]));
    for (let seed = 0, turns = 1; seed < sends.length; turns++) {
      const aborted = new AbortController();
      const receive = server[recv](aborted).catch((reason) => void expect(reason).toBe("stop"));
      for (let turn = 0; turn < turns; turn++) await nextTurn();
      aborted.abort("stop");
      const data = await receive;
      if (data) expectBytes(Buffer.concat([data].flat()), pattern(4 * MIB, seed++));
    }
    await Promise.all(sends);
  });

  test("unread active messages are bounded, and all stay readable after the end", async () => {
    const limits = { maxAmBacklogBytes: 256 * KIB };
    const { client, server, far } = await joinPeers("ucxx", { ...options, limits });
    const sends = Array.from({ length: 100 }, (_, seed) => client.amSend(pattern(64 * KIB, seed)));
    const all = track(Promise.all(sends));
    await sends[2];
    for (let turn = 0; turn < 200; turn++) await nextTurn();
    expect([all.settled, far.stats().retainedBytes < MIB]).toEqual([false, true]);
    for (let seed = 0; seed < 97; seed++)
      expectBytes(await server.amRecv(), pattern(64 * KIB, seed));
    await client.close();
    await server.closed;
    for (const seed of [97, 98, 99]) expectBytes(await server.amRecv(), pattern(64 * KIB, seed));
    await failure(server.amRecv(), "UCS_ERR_CONNECTION_RESET");
    expect(far.stats().retainedBytes).toBe(0);
  });
});

test("active messages behind a full queue outlast their sender", async () => {
  const options = { ...LIKE_PYTHON, limits: { maxAmBacklogBytes: 256 * KIB } };
  const { client, server, far } = await joinPeers("ucxx", options);
  for (let seed = 0; seed < 3000; seed++) void client.amSend(pattern(8, seed));
  await client.endpoint.flush();
  expect(far.stats().amBacklogBytes).toBeGreaterThan(0);
  await client.close({ force: true });
  await server.closed;
  for (let seed = 0; seed < 3000; seed++) expectBytes(await server.amRecv(), pattern(8, seed));
  await failure(server.amRecv(), "UCS_ERR_CONNECTION_RESET");
});

test("active messages behind a full queue outlast their worker's close", async () => {
  const options = { ...LIKE_PYTHON, limits: { maxAmBacklogBytes: 256 * KIB } };
  const { client, server, far } = await joinPeers("ucxx", options);
  for (let seed = 0; seed < 3000; seed++) void client.amSend(pattern(8, seed));
  await client.endpoint.flush();
  await far.close();
  for (let seed = 0; seed < 3000; seed++) expectBytes(await server.amRecv(), pattern(8, seed));
  await failure(server.amRecv());
});

test("each peer gets its own active messages, and a stranger's is reported", async () => {
  let onError;
  const errors = collect(1, (handler) => (onError = handler));
  const { near, far, listener, client, server } = await joinPeers("ucxx", { onError });
  const other = await connectPython(near, { port: listener.port });
  await Promise.all([other.amSend(text("other")), client.amSend(text("first"))]);
  expect(textOf(await server.amRecv())).toBe("first");
  expect(textOf(await (await listener.accept()).amRecv())).toBe("other");
  await (await near.connect({ address: await far.getAddress() })).amSend(0, text("?"));
  expect((await errors)[0].message).toContain("did not come by connectPython");
});

test("the active message id is free again after the last peer and listener", async () => {
  const { near, far, listener, client, server } = await joinPeers("ucxx");
  await Promise.all([client.close(), listener.close(), server.closed]);
  await nextTurn();
  for (const worker of [near, far]) worker.onAm(0, () => {});
  const busy = await failure(listenPython(far, { library: "ucxx" }), "UCS_ERR_BUSY");
  expect(busy.message).toContain("separate workers");
});

test("an aborted message arrives whole, though its worker closes before it is read", async () => {
  const { near, client, server } = await joinPeers("ucxx", LIKE_PYTHON);
  const aborted = new AbortController();
  const send = client.sendObj(pattern(MIB), aborted);
  aborted.abort("stop");
  await expect(send).rejects.toBe("stop");
  await client.sendObj(text("next"));
  await near.close();
  expectBytes(await server.recvObj(), pattern(MIB));
  expectBytes(await server.recvObj(), text("next"));
});

test("options that would be ignored are refused", async () => {
  const { near, listener, client } = await joinPeers("ucxx");
  const into = new Uint8Array(8);
  for (const call of [client.send(into, 5), client.recv(into), client.recvObj({ into })])
    await failure(call, "UCS_ERR_INVALID_PARAM");
  for (const forceTag of [true, "no"])
    await failure(client.recv({ forceTag }), "UCS_ERR_INVALID_PARAM");
  const typo = { timeout: 10 };
  const calls = [
    ...["send", "sendObj", "sendMulti", "amSend"].map((call) => () => client[call]([into], typo)),
    ...["recv", "recvObj", "recvMulti", "amRecv", "close"].map((call) => () => client[call](typo)),
    () => listener.accept(typo),
    async () => listener.peers(typo),
    () => connectPython(near, { port: listener.port, ...typo }),
    () => listenPython(near, { library: "ucxx", ...typo }),
  ];
  for (const call of calls)
    expect((await failure(call(), "UCS_ERR_INVALID_PARAM")).message).toContain('option "timeout"');
  expect(client.endpoint.state).toBe("open");
});

test("copies of aborted messages are bounded, and a peer that has read one leaves room", async () => {
  const options = { ...LIKE_PYTHON, limits: { maxAbortedBytes: MIB } };
  const { client, server } = await joinPeers("ucxx", options);
  const aborted = new AbortController();
  const send = client.sendObj(pattern(2 * MIB), aborted);
  aborted.abort("stop");
  await expect(send).rejects.toBe("stop");
  await failure(client.sendObj([], new AbortController()), "UCS_ERR_EXCEEDS_LIMIT");
  // Now it is all there, so word of its receive comes in one read with the answer.
  await client.endpoint.flush();
  const answer = client.recv();
  expectBytes(await server.recvObj(), pattern(2 * MIB));
  void server.send(text("read"));
  await answer;
  await client.sendObj(text("again"), new AbortController());
  expect(textOf(await server.recvObj())).toBe("again");
});

test("every call that waits takes a signal, and an aborted one takes or sends nothing", async () => {
  const { near, listener, client, server } = await joinPeers("ucxx");
  const aborted = new AbortController();
  const { signal } = aborted;
  const silent = await (await testWorker()).listen();
  const waits = () => [
    ...["recv", "recvObj", "recvMulti", "amRecv"].map((call) => server[call]({ signal })),
    listener.accept({ signal }),
    listener.peers({ signal }).next(),
    connectPython(near, { port: silent.port, signal }),
  ];
  const early = Promise.allSettled(waits());
  await silent.accept();
  aborted.abort("stop");
  const sends = ["send", "sendObj", "sendMulti", "amSend"].map((call) =>
    client[call]([text("no")], { signal }),
  );
  const late = await Promise.allSettled([...waits(), ...sends]);
  expect([...(await early), ...late].map(({ reason }) => reason)).toEqual(Array(18).fill("stop"));
  await Promise.all([client.send(text("a")), client.amSend(text("b"))]);
  expect([await server.recv(), await server.amRecv()].map(textOf)).toEqual(["a", "b"]);
});

test("a wrong argument is named, and nothing is sent", async () => {
  const { near, client, server } = await joinPeers("ucxx");
  const wrong = [
    [client.send("text"), "TextEncoder"],
    [client.send([], { tag: "name" }), "tag must be"],
    [client.send([], { tag: -1, forceTag: true }), "forced tag"],
    [client.sendObj([text("a"), 1]), "data[1]"],
    [client.sendMulti([text("a"), null]), "parts[1]"],
    [client.sendMulti(text("a")), "parts must be an array"],
    [client.sendMulti([]), "parts is empty"],
    [client.recv({ into: 5 }), "into must be"],
    [client.amRecv({ signal: {} }), "signal must be"],
    [connectPython({ port: 1 }), "must be a Worker"],
    [connectPython(near), "needs a port"],
    [listenPython(near), "library must be"],
  ];
  await Promise.all(
    wrong.map(async ([call, cause]) =>
      expect((await failure(call, "UCS_ERR_INVALID_PARAM")).message).toContain(cause),
    ),
  );
  await client.send(text("first"));
  expect(textOf(await server.recv())).toBe("first");
  await failure((await joinPeers("ucx-py")).client.sendMulti([text("a")]), "UCS_ERR_UNSUPPORTED");
});

describe("a listener", () => {
  async function listen(warningCount: number, options = {}) {
    const [worker, clients] = [await testWorker(options), await testWorker(LIKE_PYTHON)];
    let onWarning;
    const warnings = collect(warningCount, (handler) => (onWarning = handler));
    const listener = await listenPython(worker, { library: "ucxx", onWarning });
    const { port } = listener;
    const bare = () => clients.connect({ port });
    return { worker, listener, warnings, bare, dial: () => connectPython(clients, { port }) };
  }

  test("serves others while clients are silent, wrong or gone", async () => {
    const { listener, warnings, bare, dial } = await listen(3);
    const [silent, garbled, other, gone] = await Promise.all([bare(), bare(), bare(), bare()]);
    await garbled.streamSend(pattern(24));
    await other.streamSend(HANDSHAKES[3].record);
    await gone.streamSend(pattern(5));
    await gone.close({ force: true });
    expect((await warnings).map(({ code }) => code).sort()).toEqual([
      "UCS_ERR_IO_ERROR",
      "UCS_ERR_NOT_CONNECTED",
      "UCS_ERR_UNSUPPORTED",
    ]);
    await Promise.all([garbled.closed, other.closed]);
    await (await dial()).send(text("served"));
    expect(textOf(await (await listener.accept()).recv())).toBe("served");
    expect(silent.state).toBe("open");
  });

  test("drops a silent client at the deadline", async () => {
    const { warnings, bare } = await listen(1, { timeouts: { handshakeMs: 50_000 } });
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    onTestFinished(() => void vi.useRealTimers());
    const silent = await bare();
    vi.advanceTimersByTime(49_999);
    await silent.flush();
    vi.advanceTimersByTime(1);
    expect((await warnings)[0].message).toContain("timeouts.handshakeMs");
    await silent.closed;
  });

  test("at its limit drops the oldest handshake, or else the newcomer", async () => {
    const { worker, listener, warnings, bare, dial } = await listen(2, {
      limits: { maxPendingRequests: 1 },
    });
    const silent = await bare();
    const client = await dial();
    await Promise.all([silent.closed, client.endpoint.flush()]);
    await failure(dial(), "UCS_ERR_REJECTED");
    expect((await warnings).map(({ code }) => code)).toEqual(
      Array(2).fill("UCS_ERR_EXCEEDS_LIMIT"),
    );
    expect((await listener.accept()).endpoint.state).toBe("open");
    expect(worker.stats().endpoints).toBe(1);
  });

  test("that closes under a loop still yields the clients that had connected", async () => {
    const { listener, bare, dial } = await listen(1);
    const [clients, silent] = [[await dial(), await dial()], await bare()];
    for (const client of clients) await Promise.all([client.send(text("sent")), client.close()]);
    const read = [];
    for await (const peer of listener) {
      await listener[Symbol.asyncDispose]();
      read.push(textOf(await peer.recv()));
    }
    expect(read).toEqual(["sent", "sent"]);
    await silent.closed;
    await failure(listener.accept(), "UCS_ERR_CANCELED");
  });

  test.each([false, true])(
    "that closes drops and names a client that nobody takes (loop: %s)",
    async (loop) => {
      const { listener, warnings, dial } = await listen(1);
      const [kept, dropped] = [await dial(), await dial()];
      await dropped.endpoint.flush();
      const peers = listener.peers();
      const peer = loop ? (await peers.next()).value : await listener.accept();
      await listener.close();
      await peers.return();
      await dropped.closed;
      expect((await warnings)[0].message).toContain("the listener closed before it was accepted");
      await kept.send(text("open"));
      expect(textOf(await peer.recv())).toBe("open");
    },
  );

  test("loses no client to a loop that was left while it waited", async () => {
    const { listener, dial } = await listen(1);
    const peers = listener.peers();
    const waiting = peers.next();
    await peers.return();
    await dial();
    expect([(await waiting).done, (await listener.accept()).library]).toEqual([true, "ucxx"]);
  });

  test("and its peers end with their worker", async () => {
    const { far, listener, server } = await joinPeers("ucx-py");
    const [loop, ...receives] = [listener.peers().next(), server.amRecv(), server.recvObj()];
    await far.close();
    expect(await loop).toEqual({ done: true, value: undefined });
    for (const receive of receives) await failure(receive);
  });
});

test.each([{}, { force: true }])(
  "after our close with %j, amRecv fails as recv does",
  async (how) => {
    const { client } = await joinPeers("ucxx", LIKE_PYTHON);
    const waiting = client.amRecv();
    await client.close(how);
    const { message } = await failure(client.recv(), "UCS_ERR_CANCELED");
    for (const call of [waiting, client.amRecv()])
      expect(await failure(call, "UCS_ERR_CANCELED")).toMatchObject({ message });
  },
);
