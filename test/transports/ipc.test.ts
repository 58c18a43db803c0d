// The lane between the processes of one host.
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { inProcess } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";
import { temporaryFolder } from "../support/project.js";

const folder = temporaryFolder();

/** Runs in the child. With `unreachable`, it cannot dial a local socket, as from another container. */
async function client(ucx, { target, unreachable }) {
  const { Socket } = process.getBuiltinModule("node:net");
  const { connect } = Socket.prototype;
  Socket.prototype.connect = function (args, ...rest) {
    if (unreachable && args[0].path) args[0].path = args[0].path.replace("ucxjs", "other");
    return connect.call(this, args, ...rest);
  };
  const worker = await ucx.createWorker();
  const address = target.address && Uint8Array.from(target.address);
  const endpoint = await worker.connect({ ...target, address });
  await endpoint.ready;
  await endpoint.tagSendObject(1, endpoint.lanes[0].transport);
  await worker.close();
}

async function expectLane(worker, data, lane) {
  const child = inProcess(client, data);
  const { value, endpoint } = await worker.tagRecvObject(1);
  expect([value, endpoint.lanes[0].transport]).toEqual([lane, lane]);
  expect([await endpoint.closed, await child.exited]).toEqual([{}, 0]);
}

test.each([
  { unreachable: false, lane: "ipc" },
  { unreachable: true, lane: "tcp" },
])("two processes get $lane by port and by address, unasked", async ({ unreachable, lane }) => {
  const worker = await testWorker();
  const listener = await worker.listen();
  void listener.accept();
  await expectLane(worker, { unreachable, target: { port: listener.port } }, lane);
  const address = [...(await worker.getAddress())];
  await expectLane(worker, { unreachable, target: { address } }, lane);
});

test.runIf(process.platform === "linux")(
  "its socket has a name that every Node spells alike",
  async () => {
    const worker = await testWorker();
    await worker.getAddress();
    const names = readFileSync("/proc/net/unix", "utf8").match(/@ucxjs-ipc-.*/g);
    // The kernel shows a zero as "@".
    expect(names).toContainEqual(expect.stringMatching(/^@[^@]{107}$/));
  },
);

test("a socketPath needs no tcp, and its file goes with the listener", async () => {
  const socketPath = join(folder, "plain.sock");
  const worker = await testWorker({ transports: ["ipc"] });
  const listener = await worker.listen({ socketPath });
  expect(listener).toMatchObject({ host: socketPath, port: 0 });
  void listener.accept();
  await expectLane(worker, { target: { socketPath } }, "ipc");
  await listener.close();
  expect(existsSync(socketPath)).toBe(false);
  await failure(worker.connect({ socketPath }), "UCS_ERR_NOT_CONNECTED");
});

test("a client of the same process moves on from a socketPath to shm", async () => {
  const socketPath = join(folder, "near.sock");
  const [a, b] = [await testWorker(), await testWorker()];
  const listener = await b.listen({ socketPath });
  const [endpoint] = await Promise.all([a.connect({ socketPath }), listener.accept()]);
  expect(endpoint.lanes[0].transport).toBe("shm");
});

test("the file of a killed server is replaced, but not that of a live one, nor any other file", async () => {
  const [socketPath, document] = [join(folder, "stale.sock"), join(folder, "document")];
  const server = inProcess(
    async (ucx, options, { tell }) => tell((await (await ucx.createWorker()).listen(options)).port),
    { socketPath },
  );
  await server.heard();
  const worker = await testWorker();
  await failure(worker.listen({ socketPath }), "UCS_ERR_BUSY");
  server.child.kill("SIGKILL");
  await server.exited;
  expect(existsSync(socketPath)).toBe(true);
  void (await worker.listen({ socketPath })).accept();
  await expectLane(worker, { target: { socketPath } }, "ipc");

  writeFileSync(document, "kept");
  await failure(worker.listen({ socketPath: document }), "UCS_ERR_BUSY");
  expect(readFileSync(document, "utf8")).toBe("kept");
});

test("of servers that start together over a stale file, one gets it", async () => {
  const socketPath = join(folder, "contested.sock");
  const listen = async (ucx, options, { tell }) =>
    tell((await (await ucx.createWorker()).listen(options)).port);
  const dead = inProcess(listen, { socketPath });
  await dead.heard();
  dead.child.kill("SIGKILL");
  await dead.exited;
  const workers = [await testWorker(), await testWorker(), await testWorker()];
  const outcomes = await Promise.allSettled(workers.map((worker) => worker.listen({ socketPath })));
  expect(outcomes.map(({ reason }) => reason?.code).sort()).toEqual([
    "UCS_ERR_BUSY",
    "UCS_ERR_BUSY",
    undefined,
  ]);
  expect(readdirSync(folder).filter((name) => name.startsWith("contested"))).toEqual([
    "contested.sock",
  ]);
});

test("a relative socketPath keeps its meaning when the current folder changes", async () => {
  mkdirSync(join(folder, "sub"));
  writeFileSync(join(folder, "sub", "80"), "kept");
  const { exited } = inProcess(
    async (ucx, { folder }) => {
      process.chdir(folder);
      const worker = await ucx.createWorker();
      await worker.listen({ socketPath: "80" });
      process.chdir("sub");
      await worker.close();
    },
    { folder },
  );
  expect(await exited).toBe(0);
  expect([join(folder, "80"), join(folder, "sub", "80")].map(existsSync)).toEqual([false, true]);
});

test.each([
  [{ socketPath: join(folder, "a\0b") }, "has a zero"],
  [{ socketPath: join(folder, "x".repeat(110)) }, "this system takes"],
  [{ socketPath: "" }, "socketPath must be a string"],
  [{ socketPath: join(folder, "both"), port: 1 }, "socketPath"],
  [{ socketPath: join(folder, "no", "folder") }, "no/folder"],
])("%o is refused by its cause", async (options, cause) => {
  const worker = await testWorker();
  await expect(worker.listen(options)).rejects.toThrow(cause);
  await expect(worker.connect(options)).rejects.toThrow(cause);
});
