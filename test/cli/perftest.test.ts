// ucxjs against itself.
import { existsSync, readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { afterEach, describe, expect, test } from "vitest";
import { TESTS } from "../../src/cli/perftest/tests.js";
import { start, type StartOptions, stopAll } from "../interop/support/processes.js";
import {
  compileCommand,
  iterationsIn,
  runHere,
  serveHere,
  temporaryFile,
  words,
} from "./support.js";

const [node, main] = compileCommand();
const perftest = (line: string, options?: StartOptions) =>
  start(node!, [main!, "perftest", ...words(line)], options);
afterEach(stopAll);

const NAMES = TESTS.map(({ name }) => name);
const SHORT = "-n 300 -w 3 -f -v";

async function expectToPassHere(
  options: string,
  host = "127.0.0.1",
  serverOptions = "",
): Promise<void> {
  const { port, finished } = await serveHere(serverOptions);
  const client = await runHere(
    `perftest ${host} -p ${port} --ucx-version 1.22 ${SHORT} ${options}`,
  );
  expect([client, await finished]).toMatchObject([
    { code: 0, stderr: "" },
    { code: 0, stderr: "" },
  ]);
  expect(iterationsIn(client.stdout)).toEqual([300]);
}

/** Runs a batch between two processes: one pair of start-ups for many tests. */
async function expectBatchToPass(lines: readonly string[], clientOptions = ""): Promise<void> {
  const batch = temporaryFile(
    "tests",
    lines.map((line, index) => `test${index} ${line}`).join("\n"),
  );
  const server = perftest(`-p 0 -b ${batch}`);
  const [, port] = await server.waitForOutput(/on port (\d+)/);
  const client = await perftest(
    `127.0.0.1 -p ${port} -b ${batch} -n 20 -w 3 -f -v ${clientOptions}`,
  ).exited;
  expect([client, await server.exited]).toMatchObject([
    { code: 0, stderr: "" },
    { code: 0, stderr: "" },
  ]);
  expect(iterationsIn(client.stdout)).toEqual(lines.map(() => 20));
}

describe("two processes", () => {
  test.each(["", "-e"])("run the tag tests at each size %s", (errorMode) => {
    const sizes = [8, 4096, 65_536, 1_048_576];
    const lines = NAMES.slice(0, 4).flatMap((name) => sizes.map((size) => `-t ${name} -s ${size}`));
    return expectBatchToPass(lines, errorMode);
  });

  test.each(["1.12", "1.18", "1.19", "1.22"])("run every test as UCX %s does", (version) =>
    expectBatchToPass(
      NAMES.map((name) => `-t ${name}`),
      `--ucx-version ${version}`,
    ),
  );

  test("print progress rows for as long as -n 0 runs", async () => {
    const server = perftest("-p 0");
    const [, port] = await server.waitForOutput(/on port (\d+)/);
    const client = perftest(`127.0.0.1 -p ${port} -t ucp_get -n 0 -w 0 --timeout 1`);
    await client.waitForOutput(/(^\[thread 0\] +\d+ .*\n){2}/m);
    // The server of this test only waits, and must not take that for silence.
    expect([server.isRunning, client.isRunning]).toEqual([true, true]);
  });
});

describe("a client and a server", () => {
  test.each([
    "-t tag_lat -s 0",
    "-t tag_bw -C -O 5",
    "-t tag_lat -U",
    "-t tag_sync_bw -U -C -O 1",
    "-t tag_bw -s 16,48,70000 -D iov,iov -i 70000",
    "-t tag_lat -E sleep",
    "-t stream_bw -s 100000 -r recv_data",
    "-t stream_lat -r recv_data",
    "-t stream_lat -s 512:4 -D iov,iov",
    "-t ucp_am_bw -H 8140 -y",
    "-t ucp_am_lat -s 0",
    "-t ucp_am_lat -s 300000 -H 16",
    "-t ucp_put_lat -s 1",
    "-t ucp_get -s 100000 -O 8",
    "-t ucp_cswap -s 4 -e",
    "-t ucp_add -s 4 -O 16",
  ])("run %s", (options) => expectToPassHere(options));

  test.each(["1.13", "1.17", "1.20", "1.21"])("agree on the dialect of %s", async (version) => {
    await expectToPassHere(`-t tag_sync_bw --ucx-version ${version}`);
    await expectToPassHere(`-t ucp_get --ucx-version ${version}`);
  });

  const hasIpv6 = Object.values(networkInterfaces())
    .flat()
    .some((entry) => entry?.address === "::1");
  test.runIf(hasIpv6)("meet over IPv6", () => expectToPassHere("-t tag_lat -6", "::1", "-6"));
});

describe.each(["--threads", "-l"])("%s", (mode) => {
  test.each([8, 1_048_576])("runs every test at %d bytes", async (size) => {
    const lines = NAMES.map(
      (name) => `${name} -t ${name} -s ${/add|swap/.test(name) ? Math.min(size, 4) : size}`,
    );
    const batch = temporaryFile("tests", lines.join("\n"));
    const outcome = await perftest(`${mode} -b ${batch} ${SHORT}`).exited;
    expect(outcome).toMatchObject({ code: 0, stderr: "" });
    expect(iterationsIn(outcome.stdout)).toEqual(NAMES.map(() => 300));
  });

  test("prints a table after the default warm-up", async () => {
    const { code, stdout } = await perftest(`${mode} -t tag_lat -n 1000`).exited;
    expect(stdout).toMatch(/^Final: +1000( +\d+\.\d+){5}( +\d+){2}\n$/m);
    expect(code).toBe(0);
  });
});

describe("-c", () => {
  test.runIf(existsSync("/usr/bin/taskset"))("pins the process", async () => {
    const allowedCpus = (pid: number | undefined) =>
      /Cpus_allowed_list:\s*(\S+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))![1]!;
    const cpu = String(parseInt(allowedCpus(process.pid)));
    const server = perftest(`-p 0 -c ${cpu}`);
    await server.waitForOutput(/Waiting/);
    expect(allowedCpus(server.process.pid)).toBe(cpu);
  });

  test("warns and goes on without taskset", async () => {
    const outcome = await perftest(`-l -t tag_bw -c 0 ${SHORT}`, { env: { PATH: "/nowhere" } })
      .exited;
    expect(outcome).toMatchObject({ code: 0, stderr: expect.stringContaining("not pinned") });
  });
});
