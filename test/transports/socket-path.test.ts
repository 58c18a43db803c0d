// Who owns a socket's path, and what a dial does at a socket that cannot take it.
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { threadLoop } from "../../src/platform/node-platform.js";
import { dialPatiently } from "../../src/transports/socket/local-dial.js";
import { MAX_PATH_BYTES } from "../../src/transports/socket/local-path.js";
import { bundledLibrary, inProcess } from "../support/elsewhere.js";
import { testWorker } from "../support/lanes.js";
import { failure } from "../support/outcomes.js";
import { temporaryFolder } from "../support/project.js";

const root = temporaryFolder();
let folders = 0;

function newFolder(name = String(folders++)) {
  mkdirSync(join(root, name));
  return { folder: join(root, name), socketPath: join(root, name, "s") };
}

async function expectServed(listener, socketPath) {
  await Promise.all([(await testWorker()).connect({ socketPath }), listener.accept()]);
}

test("a path never has a socket that does not listen yet, which a rival would take for stale", async () => {
  const { folder, socketPath } = newFolder();
  const { heard } = inProcess(
    async (ucx, { socketPath }, { tell, builtin }) => {
      const { Pipe } = process.binding("pipe_wrap");
      const { listen } = Pipe.prototype;
      Pipe.prototype.listen = function (backlog) {
        tell(builtin("node:fs").existsSync(socketPath));
        return listen.call(this, backlog);
      };
      tell((await (await ucx.createWorker()).listen({ socketPath })).host);
    },
    { socketPath },
    "export NODE_OPTIONS=--no-warnings",
  );
  expect([await heard(), await heard(), readdirSync(folder)]).toEqual([false, socketPath, ["s"]]);
});

test.each(["unlink", "rename"])("a close leaves a successor that came by %s", async (way) => {
  const { folder, socketPath } = newFolder();
  const worker = await testWorker();
  const old = await worker.listen({ socketPath });
  if (way === "unlink") rmSync(socketPath);
  const next = way === "unlink" ? socketPath : `${socketPath}.next`;
  const successor = await worker.listen({ socketPath: next });
  renameSync(next, socketPath);
  await old.close();
  await expectServed(successor, socketPath);
  expect(readdirSync(folder)).toEqual(["s"]);
});

test("a path with no room for a second name works too", async () => {
  const { folder, socketPath } = newFolder("x".repeat(MAX_PATH_BYTES - root.length - 3));
  const worker = await testWorker();
  const listener = await worker.listen({ socketPath });
  await failure(worker.listen({ socketPath }), "UCS_ERR_BUSY");
  await expectServed(listener, socketPath);
  await listener.close();
  expect(readdirSync(folder)).toEqual([]);
});

test("a program that ends without a close takes its file along", async () => {
  const { folder, socketPath } = newFolder();
  const body = async (ucx, options) => (await ucx.createWorker()).unref().listen(options);
  expect([await inProcess(body, { socketPath }).exited, readdirSync(folder)]).toEqual([0, []]);
});

test("a cluster starts again after a kill, and its close removes only its own file", async () => {
  const { folder, socketPath } = newFolder();
  const program = join(root, "cluster.mjs");
  writeFileSync(
    program,
    `import cluster from "node:cluster";
    import { once } from "node:events";
    import { rmSync, writeFileSync } from "node:fs";
    const [socketPath, ending] = process.argv.slice(2);
    if (cluster.isWorker) {
      const worker = await (await import(${JSON.stringify(bundledLibrary())})).createWorker();
      const step = (result) => (process.send(result), once(process, "message"));
      await step("loaded");
      await step(await worker.listen({ socketPath }).then(() => "ok", ({ code }) => code));
      await worker.close();
      cluster.worker.disconnect();
    } else {
      const workers = [1, 2, 3].map(() => cluster.fork());
      const heard = () => Promise.all(workers.map((each) => once(each, "message")));
      await heard();
      workers.forEach((each) => each.send("listen"));
      console.log((await heard()).join().replaceAll(",,", " "));
      if (ending === "replaced") rmSync(socketPath), writeFileSync(socketPath, "");
      for (const each of workers) ending === "killed" ? each.process.kill(9) : each.send("close");
      if (ending === "killed") process.exit();
      if (ending === "slowly") Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 600);
    }`,
  );
  for (const [ending, files] of [
    ["killed", ["s"]],
    ["closed", []],
    ["slowly", []],
    ["replaced", ["s"]],
  ]) {
    const { stdout } = await promisify(execFile)(process.execPath, [program, socketPath, ending]);
    expect([stdout.match(/\w+/g), readdirSync(folder)]).toEqual([["ok", "ok", "ok"], files]);
  }
});

test("a dial waits while the backlog is full, and the socket is not taken for stale", async () => {
  const { socketPath } = newFolder();
  const { child, heard } = inProcess(
    async (ucx, options, { tell, builtin }) => {
      const { Server } = builtin("node:net");
      const { listen } = Server.prototype;
      Server.prototype.listen = function (where) {
        return listen.call(this, { ...where, backlog: 1 });
      };
      const listener = await (await ucx.createWorker()).listen(options);
      tell("listening");
      for await (const request of listener) request.accept();
    },
    { socketPath },
  );
  await heard();
  child.kill("SIGSTOP");
  const worker = await testWorker();
  const dials = Promise.all(Array.from({ length: 10 }, () => worker.connect({ socketPath })));
  const signal = AbortSignal.timeout(100);
  await expect(worker.connect({ socketPath, signal })).rejects.toThrow("timeout");
  await failure(worker.listen({ socketPath }), "UCS_ERR_BUSY");
  expect(existsSync(socketPath)).toBe(true);
  child.kill("SIGCONT");
  expect(await dials).toHaveLength(10);
});

test("where a full backlog refuses a dial, as on macOS, a refusal has to last", async () => {
  const { platform } = process;
  Object.defineProperty(process, "platform", { value: "darwin" });
  onTestFinished(() => void Object.defineProperty(process, "platform", { value: platform }));
  let full = true;
  const dial = async () => (full ? Promise.reject({ code: "ECONNREFUSED" }) : "connected");
  const patiently = () => dialPatiently(dial, threadLoop(), new AbortController().signal);
  await expect(patiently()).rejects.toEqual({ code: "ECONNREFUSED" });
  const connecting = patiently();
  await sleep(20);
  full = false;
  expect(await connecting).toBe("connected");
});

if (process.allowedNodeEnvironmentFlags.has("--allow-net"))
  test("without --allow-net, every way to a peer fails with an error that names the flag", async () => {
    const { socketPath } = newFolder();
    const other = await testWorker();
    const { port } = await other.listen();
    const { heard, exited } = inProcess(
      async (ucx, { socketPath, port, address }, { tell }) => {
        const worker = await ucx.createWorker({ onWarning() {} });
        const outcomes = await Promise.allSettled([
          worker.getAddress(),
          worker.listen(),
          worker.listen({ host: "localhost" }),
          worker.listen({ socketPath }),
          worker.connect({ port }),
          worker.connect({ socketPath }),
          worker.connect({ url: `ws://127.0.0.1:${port}` }),
          worker.connect({ address: Uint8Array.from(address) }).then(({ ready }) => ready),
        ]);
        tell(outcomes.map(({ reason }) => `${reason?.name}: ${reason?.message}`));
        await worker.close({ force: true });
      },
      { socketPath, port, address: [...(await other.getAddress())] },
      "export NODE_OPTIONS='--permission --allow-fs-read=* --allow-fs-write=*'",
    );
    expect(await heard()).toEqual(Array(8).fill(expect.stringMatching(/^UcxError: .*--allow-net/)));
    expect(await exited).toBe(0);
  });
