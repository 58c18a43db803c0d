import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { createInterface } from "node:readline";
import { fileURLToPath, pathToFileURL } from "node:url";
import { Worker as Thread } from "node:worker_threads";
import { buildSync } from "esbuild";
import { onTestFinished } from "vitest";

// Runs a function on another thread or in another process. It travels as text, so it can use only
// its arguments: the library, and the data that it is given.

/** The Node that other processes run. Another release can be named, to test two against each other. */
export const PEER_NODE = process.env.UCXJS_TEST_PEER_NODE ?? process.execPath;

/** Whether this process and those others can share memory. */
export const SHARES_MEMORY =
  process.platform === "linux" && isBuiltin("node:ffi") && PEER_NODE === process.execPath;

/** The lane of tests that hold for any, and run on ipc where that is more than a socket like tcp's. */
export const PROCESS_LANE = SHARES_MEMORY || PEER_NODE !== process.execPath ? "ipc" : "tcp";

const urls = new Map();

/** The library, with `rpc`, as one JavaScript file, which starts far sooner than a TypeScript loader does. */
export function bundledLibrary() {
  return bundled('export * from "./index.ts"; export * as rpc from "./rpc.ts";');
}

/** The URL of one file that has this module, whose imports start from src/. */
export function bundled(source) {
  if (urls.has(source)) return urls.get(source);
  const folder = fileURLToPath(new URL("../../node_modules/.cache/ucxjs-test/", import.meta.url));
  mkdirSync(folder, { recursive: true });
  const resolveDir = fileURLToPath(new URL("../../src", import.meta.url));
  const [{ contents, hash }] = buildSync({
    stdin: { resolveDir, contents: source },
    write: false,
    bundle: true,
    format: "esm",
    platform: "node",
    packages: "external",
  }).outputFiles;
  // Other test files run at the same time, and must never see half of it.
  const outfile = `${folder}${encodeURIComponent(hash).replaceAll("%", "")}.mjs`;
  writeFileSync(`${outfile}.${process.pid}`, contents);
  renameSync(`${outfile}.${process.pid}`, outfile);
  return urls.set(source, pathToFileURL(outfile).href).get(source);
}

/** `body(ucx, data, { tell, threads })` runs on a new thread; `heard()` gives what it tells, in order. */
export function inThread(body, data = {}) {
  const source = `
    const threads = require("node:worker_threads");
    const tell = (value) => threads.parentPort.postMessage(value);
    import(${JSON.stringify(bundledLibrary())}).then((ucx) => (${body})(ucx, threads.workerData, { tell, threads }));`;
  const thread = new Thread(source, { eval: true, workerData: data });
  onTestFinished(() => thread.terminate());
  const told = [];
  let error;
  thread.on("message", (value) => told.push(value)).on("error", (thrown) => (error = thrown));
  const exited = new Promise((resolve) => thread.on("exit", (code) => resolve({ code, error })));
  const heard = async () => (told.length > 0 || (await once(thread, "message")), told.shift());
  return { thread, heard, exited };
}

/** `body(ucx, data, { tell, builtin })` runs in a new process. `shell` is a line to run before it, such as a ulimit. */
export function inProcess(body, data = {}, shell = ":") {
  const source = `
    const tell = (value) => console.log(JSON.stringify(value));
    const builtin = (await import("node:module")).createRequire(process.execPath);
    await (${body})(await import(${JSON.stringify(bundledLibrary())}), ${JSON.stringify(data)}, { tell, builtin });`;
  const args = ["-c", `${shell}; exec "$0" "$@"`, PEER_NODE, "--input-type=module", "-e", source];
  const child = spawn("sh", args, { stdio: ["ignore", "pipe", "inherit"] });
  onTestFinished(() => void child.kill("SIGKILL"));
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const exited = once(child, "exit").then(([code]) => code);
  return { child, exited, heard: async () => JSON.parse((await lines.next()).value) };
}
