// Which lane two processes get, and what a bad peer can do to one of shared memory.
import { closeSync, ftruncateSync, openSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { encode } from "../../src/base/writer.js";
import { createMemoryFile, seal } from "../../src/transports/ipc/libc.js";
import { MappedPipe } from "../../src/transports/ipc/mapped-pipe.js";
import { HEADER_BYTES, resetRing, RingWriter } from "../../src/transports/ring/ring.js";
import { KIB, MIB, pattern } from "../support/bytes.js";
import {
  descriptors,
  expectEcho,
  mappedRings,
  startEchoServer,
  touchedSharedBytes,
} from "../support/echo-server.js";
import { inProcess, SHARES_MEMORY } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";
import { temporaryFolder } from "../support/project.js";
import { until } from "../support/resources.js";
import { Random } from "../support/simulation/random.js";

const folder = temporaryFolder();
const flags = (text) => `export NODE_OPTIONS='${text}'`;

async function explanations(endpoint) {
  await endpoint.tagSend(2, new Uint8Array());
  return [endpoint.explain(), (await endpoint.tagRecvObject(2)).value];
}

test("by port, by address and by socketPath, processes share memory if their Node can", async () => {
  const socketPath = join(folder, "echo.sock");
  const { port, address } = await startEchoServer();
  await startEchoServer({ listen: { socketPath } });
  const worker = await testWorker({ onWarning: expect.unreachable });
  for (const target of [{ port }, { address }, { socketPath }]) {
    const endpoint = await worker.connect(target);
    await expectEcho(endpoint);
    const device = SHARES_MEMORY ? "memory" : "socket";
    expect(endpoint.lanes).toMatchObject([{ transport: "ipc", device }]);
    for (const text of await explanations(endpoint))
      expect(text).toMatch(SHARES_MEMORY ? /shared memory: as fast/ : /shared memory: not usable/);
    await endpoint.close();
  }
});

test("info() says what keeps a worker from sharing memory", async () => {
  const obstacle = async (options) => (await testWorker(options)).info().sharedMemoryObstacle;
  expect(await obstacle({ ipc: { sharedMemory: false } })).toBe("ipc.sharedMemory is false");
  expect(await obstacle({ transports: ["tcp"] })).toContain("turned off");
});

test("a peer that writes on after closing its socket cannot get round a pause", () => {
  const newRing = () => resetRing(new Uint8Array(HEADER_BYTES + KIB));
  const rings = { input: newRing(), output: newRing(), unmap() {} };
  const loop = { watch() {}, forget() {} };
  const pipe = new MappedPipe({ socket: { destroyed: true, destroy() {} } }, rings, { loop });
  const peer = new RingWriter(rings.input);
  let [bytes, end] = [0, undefined];
  pipe.attach({
    destination() {},
    onData: (_bytes, _view, from, to) => (bytes += to - from),
    onEnd: (error) => (end = error),
  });
  pipe.setPaused(true);
  for (let left = 100; left > 0; left--) {
    peer.put(pattern(100), 0, 100);
    peer.publish();
    pipe.poll();
  }
  expect(bytes).toBeLessThanOrEqual(KIB + 100);
  expect(end.message).toContain("out of range");
});

if (SHARES_MEMORY) {
  test("a program hears its own warnings and not node:ffi's, which only another process loads", async () => {
    const { port } = await startEchoServer();
    const { heard } = inProcess(
      async (ucx, { port, socketPath }, { tell }) => {
        const loaded = () => process.moduleLoadList.includes("NativeModule ffi");
        const { emitWarning } = process;
        const warnings = [];
        process
          .removeAllListeners("warning")
          .on("warning", ({ message }) => warnings.push(message));
        const [a, b] = [await ucx.createWorker(), await ucx.createWorker()];
        const listener = await b.listen({ socketPath });
        await Promise.all([a.connect({ socketPath }), listener.accept(), a.getAddress(), a.info()]);
        const before = loaded();
        process.emitWarning("before", "ExperimentalWarning");
        const { lanes } = await a.connect({ port });
        process.emitWarning("after", "ExperimentalWarning");
        await new Promise(setImmediate);
        tell([before, loaded(), lanes[0].device, warnings, emitWarning === process.emitWarning]);
      },
      { port, socketPath: join(folder, "own.sock") },
    );
    expect(await heard()).toEqual([false, true, "memory", ["before", "after"], true]);
  });

  const NETWORK_ONLY = "--no-warnings --permission --allow-net --allow-fs-read=*";
  describe.each([
    { why: /ipc.sharedMemory is false/, options: { ipc: { sharedMemory: false } } },
    { why: /needs node:ffi/, shell: flags("--no-experimental-ffi") },
    { why: /lacks --allow-ffi/, shell: flags(NETWORK_ONLY) },
    { why: /lacks --allow-fs-write=\/proc/, shell: flags(`${NETWORK_ONLY} --allow-ffi`) },
  ])("the lane stays on its socket, and both sides say $why", ({ why, options, shell }) => {
    test("if that is so for the listener", async () => {
      const { port } = await startEchoServer({ options }, shell);
      const endpoint = await (
        await testWorker({ onWarning: expect.unreachable })
      ).connect({ port });
      await expectEcho(endpoint);
      expect(endpoint.lanes[0].device).toBe("socket");
      for (const text of await explanations(endpoint)) expect(text).toMatch(why);
      expect(mappedRings()).toEqual([]);
    });

    test("if that is so for the dialler", () => expectDiallerOnSocket(why, options, shell));
  });

  test("processes share memory under the permission model, if it grants /proc", async () => {
    const shell = flags(`${NETWORK_ONLY} --allow-ffi --allow-fs-write=/proc`);
    const { port } = await startEchoServer({}, shell);
    const dial = async (ucx, { port }, { tell }) =>
      tell((await (await ucx.createWorker()).connect({ port })).lanes[0].device);
    expect(await inProcess(dial, { port }, shell).heard()).toBe("memory");
  });

  test("the lane stays on its socket if there is no memory to be had", () =>
    expectDiallerOnSocket(/could not be mapped: EFBIG/, {}, "ulimit -f 100"));

  async function expectDiallerOnSocket(why, options, shell) {
    const worker = await testWorker({ onWarning: expect.unreachable });
    const listener = await worker.listen();
    const client = inProcess(
      async (ucx, { options, port }) => {
        const endpoint = await (await ucx.createWorker(options)).connect({ port });
        await endpoint.tagSendObject(1, endpoint.explain());
      },
      { options, port: listener.port },
      shell,
    );
    const endpoint = await listener.accept();
    for (const text of [(await endpoint.tagRecvObject(1)).value, endpoint.explain()])
      expect(text).toMatch(new RegExp(`lane: ipc on socket[^]*${why.source}`));
    expect(descriptors(client.child.pid).join()).not.toContain("memfd");
  }

  test("an idle lane gives its pages back, and goes on working", async () => {
    const { port, pid } = await startEchoServer();
    const endpoint = await (await testWorker()).connect({ port });
    for (let round = 0; round < 2; round++) {
      await expectEcho(endpoint, [3 * MIB + 5]);
      expect(touchedSharedBytes(pid)).toBeGreaterThan(MIB);
      await until(() => touchedSharedBytes(pid) <= 128 * KIB);
    }
  });

  test("keepalive finds a frozen process", async () => {
    const { port, child } = await startEchoServer();
    const worker = await testWorker({ keepalive: { intervalMs: 50, timeoutMs: 300 } });
    const endpoint = await worker.connect({ port });
    child.kill("SIGSTOP");
    expect((await endpoint.closed).error.code).toBe("UCS_ERR_ENDPOINT_TIMEOUT");
  });

  describe("a bad peer ends only its own endpoint", () => {
    /** `misbehave` gets a worker and the server. Another client is served before and after. */
    async function withBystander(misbehave) {
      const server = await startEchoServer({}, flags("--no-warnings"));
      const bystander = await (await testWorker()).connect({ port: server.port });
      await expectEcho(bystander);
      await misbehave(await testWorker({ transports: ["ipc", "tcp"], onWarning() {} }), server);
      await expectEcho(bystander);
      await until(() => mappedRings(server.pid).length === 1);
      expect(descriptors(server.pid).join()).not.toContain("memfd");
    }

    /** Connects, and then leaves the pipe to the test: its own side reads no more. */
    async function rawLane(worker, port) {
      await expectEcho(await worker.connect({ port }), [8]);
      const { pipe } = worker.parts.protocols.peers.all().at(-1).lane;
      pipe.receiver = undefined;
      return pipe;
    }

    test.each([2 * MIB, -1, 2 ** 31])("by moving its write counter by %i", (step) =>
      withBystander(async (worker, { port, heard }) => {
        const { output, doorbell } = await rawLane(worker, port);
        // A counter that is behind the reader's is out of range only once all before it has been read.
        await until(() => output.room(output.capacity) === output.capacity);
        output.count = (output.count + step) | 0;
        output.publish();
        output.publish = () => false;
        doorbell.ring();
        expect(await heard()).toContain("a counter of the shared ring is out of range");
      }),
    );

    test("by claiming to have read what was never written", () =>
      withBystander(async (worker, { port, heard }) => {
        const endpoint = await worker.connect({ port });
        const { input } = worker.parts.protocols.peers.all()[0].lane.pipe;
        // A writer looks only when it lacks room, so every counter that the reader shows must be false.
        const available = input.available.bind(input);
        const move = (step) => (input.count = (input.count + step) | 0);
        input.available = () => {
          move(-4 * MIB);
          const length = available();
          move(4 * MIB);
          return length;
        };
        move(4 * MIB);
        await failure(expectEcho(endpoint, [8 * MIB]));
        expect(await heard()).toContain("a counter of the shared ring is out of range");
      }));

    test("by scribbling over its rings and counters while they are read", () =>
      withBystander(async (worker, { port, heard }) => {
        const random = new Random(1);
        for (let round = 0; round < 100; round++) {
          const endpoint = await worker.connect({ port });
          const { pipe } = worker.parts.protocols.peers.all().at(-1).lane;
          const { output, input } = pipe;
          for (let left = 2000; left > 0; left--) {
            endpoint
              .tagSend(random.pick([1, 3]), pattern(random.pick([0, 8, 600])))
              .catch(() => {});
            if (left % 50 > 0) continue;
            const ring = random.pick([output, output, output, input]);
            if (round % 4 === 0) ring.words[32 * random.between(0, 3)] = random.u32();
            else
              ring.bytes[Math.max(0, ring.position - random.between(0, 4000))] = random.between(
                0,
                255,
              );
          }
          await endpoint.close({ force: true });
          await heard();
        }
      }));

    const FILE_BYTES = 2 * (64 * KIB + MIB);
    const TOKEN = new Uint8Array(16);

    /** Makes the worker offer this file in place of its own. Gives the endpoint, by address. */
    async function offer(worker, address, fd, capacity = MIB) {
      onTestFinished(() => closeSync(fd));
      worker.parts.wireup.here.local.memory.answer = async (_socket, peer) => {
        peer.send(encode((out) => out.u8(1).u32(process.pid).u32(fd).u32(capacity).raw(TOKEN)));
        const verdict = await peer.receive();
        return verdict.u8() === 1 ? "taken" : "declined";
      };
      const endpoint = await worker.connect({ address });
      await endpoint.ready;
      return endpoint;
    }

    function memoryFile({ bytes = FILE_BYTES, sealed = true, token = TOKEN }) {
      const fd = createMemoryFile(`ucxjs-${Buffer.from(token).toString("hex")}`);
      ftruncateSync(fd, bytes);
      if (sealed) seal(fd);
      return fd;
    }

    test.each([
      { what: "is not sealed", sealed: false },
      { what: "is too short", bytes: FILE_BYTES - 64 * KIB },
      { what: "is empty", bytes: 0 },
      { what: "has rings of an odd size", capacity: MIB - 1, bytes: FILE_BYTES - 2 },
    ])("by offering memory that $what", (file) =>
      withBystander(async (_, { address }) => {
        const worker = await testWorker({ transports: ["ipc"] });
        await failure(offer(worker, address, memoryFile(file), file.capacity));
      }),
    );

    test.each([
      ["another lane's memory", () => memoryFile({ token: pattern(16) })],
      ["a device", () => openSync("/dev/zero", "r+")],
    ])("and %s is not mapped for it", (_, open) =>
      withBystander(async (worker, { address }) => {
        expect((await offer(worker, address, open())).explain()).toContain("declined");
      }),
    );
  });
}
