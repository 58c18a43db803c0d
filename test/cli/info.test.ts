import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { parseWorkerAddress } from "../../src/wireup/address/decode-address.js";
import { secretOf } from "../../src/wireup/address/own-entries.js";
import { createWorker, type WorkerOptions } from "../../src/index.js";
import { freePort } from "../interop/support/processes.js";
import { runHere } from "./support.js";

afterEach(() => vi.unstubAllEnvs());

async function info(options = ""): Promise<string> {
  const { code, stdout, stderr } = await runHere(`info ${options}`);
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  return stdout;
}

async function workerForTest(options?: WorkerOptions) {
  const worker = await createWorker(options);
  onTestFinished(() => worker.close());
  return worker;
}

describe("the settings", () => {
  test("come with transports, devices and limits", async () => {
    const text = await info();
    expect(text).toMatch(/^Transports:\n {2}self +the same worker\n {2}shm /);
    expect(text).toMatch(/^Devices:\n {2}lo +127\.0\.0\.1\/8$/m);
    expect(text).toMatch(/^ {2}limits\.maxMessageBytes +\d+$/m);
    expect(text).toMatch(/^ {2}tcp\.advertise\.host +not set$/m);
  });

  test("are those in effect, also as JSON", async () => {
    vi.stubEnv("UCX_TLS", "tcp");
    vi.stubEnv("UCX_RNDV_THRESH", "inf");
    expect(await info()).toMatch(/^ {2}rendezvousThreshold +Infinity$/m);
    expect(JSON.parse(await info("--json"))).toMatchObject({
      transports: ["tcp", "ws"],
      devices: expect.arrayContaining([expect.objectContaining({ name: "lo", host: "127.0.0.1" })]),
      settings: { rendezvousThreshold: "inf" },
    });
  });

  test("fail on a bad variable, and name it", async () => {
    vi.stubEnv("UCX_RNDV_THRESH", "plenty");
    expect(await runHere("info")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("UCX_RNDV_THRESH"),
    });
  });
});

describe("--address", () => {
  /** Of UCX 1.22, in format v2, with the debug name "vm:30988". */
  const NATIVE =
    "6103ae028b17b70126aa08766d3a3330393838008e01023afc339cd41f79e4f9ffffefcf190c015a0180008b008253ce";

  test("decodes a native address", async () => {
    expect((await info(`--address ${NATIVE}`)).split("\n")).toEqual([
      "Worker:",
      "  made by  UCX 1.22",
      "  format   v2",
      "  uuid     0xaa2601b7178b02ae",
      "  name     vm:30988",
      "",
      "Transports:",
      expect.stringMatching(
        /^ {2}tcp {2}127\.0\.0\.1 port 21454, on the host with id 0x.4791fd49c33fc3a$/,
      ),
      "",
    ]);
  });

  test("takes a debugger's spelling, and prints JSON", async () => {
    const spelled = NATIVE.toUpperCase().replace(/../g, "0x$&,");
    expect(JSON.parse(await info(`--json --address ${spelled}`))).toMatchObject({
      uuid: "0xaa2601b7178b02ae",
      entries: [{ transport: "tcp", port: 21454, ifaceAddress: "53ce" }],
    });
  });

  test("escapes the peer's name", async () => {
    const text = await info(`--address ${NATIVE.replace("766d3a33", "1b5b324a")}`);
    expect(text).toContain("\\u{1b}[2J");
  });

  test("decodes a ucxjs address", async () => {
    const address = Buffer.from(await (await workerForTest()).getAddress()).toString("hex");
    expect(await info(`--address ${address}`)).toMatch(/made by +ucxjs, protocol \d[^]*shm/);
  });

  test("never shows its secret, even of a mistyped one", async () => {
    const bytes = await (await workerForTest()).getAddress();
    const [address, secret] = [bytes, secretOf(parseWorkerAddress(bytes))].map((each) =>
      Buffer.from(each).toString("hex"),
    );
    for (const args of [
      `--address ${address}`,
      `--json --address ${address}`,
      `--address ${address}z`,
      address,
    ])
      expect(JSON.stringify(await runHere(`info ${args}`))).not.toContain(secret);
  });

  test("fails on one that is cut short", async () => {
    expect(await runHere(`info --address ${NATIVE.slice(0, 40)}`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("not a UCX worker address"),
    });
  });
});

describe("--connect", () => {
  test("explains the lane and the protocols, and leaves cleanly", async () => {
    const listener = await (await workerForTest({ transports: ["tcp"] })).listen();
    const [text, endpoint] = await Promise.all([
      info(`--connect 127.0.0.1:${listener.port}`),
      listener.accept(),
    ]);
    expect(text).toMatch(/tcp on lo[^]*eager[^]*rendezvous/);
    expect((await endpoint.closed).error).toBeUndefined();
  });

  test("prints JSON, in the error mode asked for", async () => {
    const listener = await (await workerForTest()).listen();
    const options = `--json --error-mode none --connect 127.0.0.1:${listener.port}`;
    const [json, endpoint] = await Promise.all([info(options), listener.accept()]);
    expect(JSON.parse(json).lanes).toMatchObject([{ transport: "shm" }]);
    expect(endpoint.errorMode).toBe("none");
  });

  test("takes a ws URL", async () => {
    const server = createServer();
    onTestFinished(() => void server.close());
    await once(server.listen(0, "127.0.0.1"), "listening");
    const listener = await (await workerForTest()).listen({ server, path: "/ucx" });
    const url = `ws://127.0.0.1:${(server.address() as AddressInfo).port}/ucx`;
    const [json] = await Promise.all([info(`--json --connect ${url}`), listener.accept()]);
    expect(JSON.parse(json)).toMatchObject({ peer: `peer ${url}`, lanes: [{ transport: "ws" }] });
  });

  test("gives up on a listener that does not accept, after --timeout", async () => {
    const { port } = await (await workerForTest()).listen();
    expect(await runHere(`info --connect 127.0.0.1:${port} --timeout 1.5`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(
        "timed out after 1500 ms (--timeout) while waiting to be accepted",
      ),
    });
  });

  test("names the address that it could not reach", async () => {
    const target = `127.0.0.1:${await freePort()}`;
    expect(await runHere(`info --connect ${target}`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(target),
    });
  });
});

test.each([
  ["--connect localhost", "expected HOST:PORT"],
  ["--connect ::1:80", "expected HOST:PORT"],
  ["--connect localhost:70000", "at most 65535"],
  ["--connect http://localhost/", "a ws or wss URL"],
  ["--timeout 1", "goes with --connect"],
  ["--connect localhost:1 --timeout 1s", "expected a number"],
  ["--address abc", "two hex digits"],
  ["--address 00 --connect localhost:1", "only one of"],
  ["--error-mode none", "goes with --connect"],
  ["devices", "unexpected argument"],
])("info %s is a usage error", async (line, message) => {
  expect(await runHere(`info ${line}`)).toMatchObject({
    code: 2,
    stdout: "",
    stderr: expect.stringContaining(message),
  });
});
