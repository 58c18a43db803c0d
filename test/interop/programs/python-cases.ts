// What ucxjs/python must do with either library, in either role.
import { describe, expect, test } from "vitest";
import { connectPython, listenPython, type PythonLibrary } from "../../../src/python.js";
import { MIB } from "../../support/bytes.js";
import { testWorker } from "../../support/lanes.js";
import { failure } from "../../support/outcomes.js";
import { pattern } from "../peer/pattern.js";
import { check, SIZES } from "./sizes.js";
import { startPython } from "./start.js";

const MODULES = { ucxx: "ucxx", "ucx-py": "ucp" };
const TAGS = [0n, 7n, -1n, -5n, 2n ** 61n - 2n, 2n ** 61n - 1n, 2n ** 64n - 1n];

export async function startLibrary(library: PythonLibrary) {
  const py = startPython(library);
  await py(`import ${MODULES[library]} as lib`);
  return py;
}

/** Each `join()` gives a new peer, whose other end is Python's `ep`. */
async function prepare(library: PythonLibrary, role: string, options = {}) {
  const [py, worker] = await Promise.all([startLibrary(library), testWorker(options)]);
  if (role === "listener") {
    const listener = await listenPython(worker, { library });
    const join = async () => {
      await py(`ep = await lib.create_endpoint("127.0.0.1", ${listener.port})`);
      return listener.accept();
    };
    return { py, worker, join };
  }
  const port = (await py(`
    accepted = asyncio.Queue()
    listener = lib.create_listener(accepted.put)
    listener.port`)) as number;
  const join = async () => {
    const peer = await connectPython(worker, { port });
    await py("ep = await accepted.get()");
    return peer;
  };
  return { py, worker, join };
}

export function describeLibrary(library: PythonLibrary): void {
  describe.each(["client", "listener"])(`${library}, with ucxjs as the %s`, (role) => {
    async function connect(options = {}) {
      const { join, ...rest } = await prepare(library, role, options);
      return { ...rest, peer: await join() };
    }

    test.each([
      ["send", "recv", "ep.send", "data = np.empty(size, 'u1'); await ep.recv(data)"],
      ["sendObj", "recvObj", "ep.send_obj", "data = await ep.recv_obj()"],
      ["amSend", "amRecv", "ep.am_send", "data = await ep.am_recv()"],
    ])("%s and %s carry every size", async (send, recv, theirSend, theirRecv) => {
      const { py, peer } = await connect();
      expect(peer.library).toBe(library);
      const python = py(`
        for seed, size in enumerate([${SIZES}]):
            ${theirRecv}
            check(data, seed, size)
            await ${theirSend}(pattern(seed + 100, size))`);
      const node = async () => {
        for (const [seed, size] of SIZES.entries()) {
          await peer[send](pattern(seed, size));
          check(await peer[recv](), seed + 100, size);
        }
      };
      await Promise.all([python, node()]);
    });

    test("user tags, hashed and forced, are read in any order", async () => {
      const { py, peer } = await connect();
      const cases = [
        ...[0n, 7n, 2n ** 64n - 1n].map((tag) => ({ tag, forceTag: true })),
        // Those that Python hashes alike would share a tag.
        ...TAGS.slice(0, 5).map((tag) => ({ tag, forceTag: false })),
      ];
      const list = cases.map(({ tag, forceTag }) => `(${tag}, ${Number(forceTag)})`);
      for (const [seed, options] of cases.entries()) await peer.send(pattern(seed, 50), options);
      await py(`
        for seed, (tag, forced) in reversed(list(enumerate([${list}]))):
            data = np.empty(50, "u1")
            await ep.recv(data, tag=tag, force_tag=forced)
            check(data, seed, 50)
            await ep.send(pattern(seed + 100, 60), tag=tag, force_tag=forced)`);
      for (const [seed, options] of cases.entries())
        check(await peer.recv({ ...options, into: new Uint8Array(64) }), seed + 100, 60);
      for (const [seed, tag] of TAGS.entries()) {
        await peer.sendObj(pattern(seed, 9), { tag });
        await py(`await ep.send_obj(await ep.recv_obj(tag=${tag}), tag=${tag})`);
        check(await peer.recvObj({ tag }), seed, 9);
      }
    });

    test("concurrent objects stay whole and in order, though some are aborted", async () => {
      const { py, peer } = await connect();
      const sizes = Array.from({ length: 120 }, (_, seed) => [3, 9000, 0, 300_000][seed % 4]!);
      const aborted = new AbortController();
      const sends = sizes.map((size, seed) =>
        peer.sendObj(pattern(seed, size), seed % 3 === 0 ? aborted : {}),
      );
      const given = peer.recvObj(aborted);
      const receives = sizes.map(() => peer.recvObj());
      aborted.abort("stop");
      await expect(given).rejects.toBe("stop");
      await py(`for _ in range(${sizes.length}): await ep.send_obj(await ep.recv_obj())`);
      for (const [seed, size] of sizes.entries()) check(await receives[seed]!, seed, size);
      const rejected = (await Promise.allSettled(sends)).filter((each) => "reason" in each);
      expect(rejected.map(({ reason }) => reason)).toEqual(Array(40).fill("stop"));
    });

    test("active messages keep their order, and unread ones hold Python back", async () => {
      const { py, peer, worker } = await connect({ limits: { maxAmBacklogBytes: MIB } });
      await Promise.all([peer.amSend(pattern(1, 4 * MIB)), peer.amSend(pattern(2, 1))]);
      await py(`check(await ep.am_recv(), 1, ${4 * MIB}); check(await ep.am_recv(), 2, 1)`);
      await py(`
        sent = 0
        async def flood():
            global sent
            for sent in range(40): await ep.am_send(pattern(sent, ${MIB / 2}))
        flooding = asyncio.create_task(flood())
        while sent < 2: await asyncio.sleep(0.01)
        await asyncio.sleep(0.2)`);
      expect(await py("sent")).toBeLessThan(10);
      expect(worker.stats().retainedBytes).toBeLessThan(4 * MIB);
      for (let seed = 0; seed < 40; seed++) check(await peer.amRecv(), seed, MIB / 2);
    });

    if (library === "ucxx")
      test("sendMulti and recvMulti carry any number of parts", async () => {
        const { py, peer } = await connect();
        const counts = [1, 99, 100, 101, 200, 250].map((count) => Array(count).fill(5));
        for (const sizes of [SIZES, ...counts]) {
          const python = py(`
          parts = await ep.recv_multi(tag=3)
          assert len(parts) == ${sizes.length}
          for seed, size in enumerate([${sizes}]): check(parts[seed], seed, size)
          await ep.send_multi([pattern(seed + 1, size) for seed, size in enumerate([${sizes}])])`);
          const parts = sizes.map((size, seed) => pattern(seed, size));
          const [, , back] = await Promise.all([
            python,
            peer.sendMulti(parts, { tag: 3 }),
            peer.recvMulti(),
          ]);
          expect(back).toHaveLength(sizes.length);
          sizes.forEach((size, seed) => check(back[seed]!, seed + 1, size));
        }
      });

    test("Python's close is no error, and what it sent stays readable", async () => {
      const { py, peer } = await connect();
      await py("await ep.send_obj(pattern(1, 100)); await ep.am_send(pattern(2, 100))");
      // UCXX's close by force can lose what it has sent, so it first hears that all has come.
      await peer.endpoint.flush();
      const waiting = peer.recv({ tag: 1 });
      await py("await ep.close()");
      expect(await peer.closed).toEqual({});
      await failure(waiting, "UCS_ERR_CONNECTION_RESET");
      check(await peer.recvObj(), 1, 100);
      check(await peer.amRecv(), 2, 100);
      await failure(peer.recvObj(), "UCS_ERR_CONNECTION_RESET");
      await failure(peer.amRecv(), "UCS_ERR_CONNECTION_RESET");
      await peer.close();
    });

    test("our close delivers what was not awaited, and Python sees the end", async () => {
      const { py, join } = await prepare(library, role);
      for (let round = 0; round < 12; round++) {
        const [peer, size] = [await join(), [10, 9000, MIB][round % 3]!];
        await py(`reading = asyncio.gather(ep.recv_obj(), ep.am_recv())`);
        void peer.amSend(pattern(2, 10));
        void peer.sendObj(pattern(1, size));
        await peer.close();
        expect(await peer.closed).toEqual({});
        await py(`
          obj, am = await reading
          check(obj, 1, ${size}); check(am, 2, 10)
          while not ${library === "ucxx" ? "ep.closed" : "ep.closed()"}: await asyncio.sleep(0.001)`);
      }
    });

    test("both sides may close at once", async () => {
      const { py, join } = await prepare(library, role);
      for (let round = 0; round < 40; round++) {
        const peer = await join();
        const python = py("check(await ep.recv_obj(), 1, 100); await ep.close()");
        await peer.sendObj(pattern(1, 100));
        await Promise.all([peer.close(), python]);
        expect(await peer.closed).toEqual({});
      }
    });

    test("a Python that is killed in the middle of a message fails all that waits", async () => {
      const { py, peer } = await connect();
      await py(`await ep.send(np.array([100], "u8"))`);
      const [cut, ...others] = [peer.recvObj(), peer.amRecv(), peer.send(pattern(1, MIB))];
      await py.child.stop();
      const error = await failure(cut, "UCS_ERR_CONNECTION_RESET");
      expect(error.message).toContain("in the middle of a send_obj");
      for (const call of others) await failure(call, "UCS_ERR_CONNECTION_RESET");
      expect((await peer.closed).error?.code).toBe("UCS_ERR_CONNECTION_RESET");
    });
  });

  test(`a listener for the other library turns ${library} away, and says why`, async () => {
    const [py, worker] = await Promise.all([startLibrary(library), testWorker()]);
    const other = library === "ucxx" ? "ucx-py" : "ucxx";
    let onWarning;
    const warned = new Promise<Error>((resolve) => (onWarning = resolve));
    const listener = await listenPython(worker, { library: other, onWarning });
    await expect(py(`await lib.create_endpoint("127.0.0.1", ${listener.port})`)).rejects.toThrow();
    await py.child.stop();
    expect((await warned).message).toMatch(library === "ucxx" ? /speaks ucxx/ : /is it ucxx\?/);
    const peer = await connectPython(await testWorker(), { port: listener.port });
    expect((await listener.accept()).library).toBe(peer.library);
  });
}
