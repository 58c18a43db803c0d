// ucxjs against itself.
import { existsSync, readFileSync } from "node:fs";
import { networkInterfaces } from "node:os";
import { afterEach, describe, expect, test, vi } from "vitest";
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
afterEach(() => vi.unstubAllEnvs());

const NAMES = TESTS.map(({ name }) => name);
const ONLY_THE_LANE = expect.stringMatching(/^ucxjs perftest: lane: \w+ on \S+\n$/);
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
    { code: 0, stderr: ONLY_THE_LANE },
    { code: 0, stderr: ONLY_THE_LANE },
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
    { code: 0, stderr: ONLY_THE_LANE },
    { code: 0, stderr: ONLY_THE_LANE },
  ]);
  expect(iterationsIn(client.stdout)).toEqual(lines.map(() => 20));
}

describe("two processes", () => {
  test.each(["", "-e"])("run the tag tests at each size %s", (errorMode) => {
    const sizes = [8, 4096, 65_536, 1_048_576];
    const lines = NAMES.slice(0, 4).flatMap((name) => sizes.map((size) => `-t ${name} -s ${size}`));
    return expectBatchToPass(lines, errorMode);
  });

  test.each(["1.12", "1.18", "1.19", "1.23"])("run every test as UCX %s does", (version) =>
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
    "-t tag_lat -I -E sleep",
    "-t tag_bw -M multi -T 1 -z -B -q -P 0 -D zcopy -A thread -W 16",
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
    expect(outcome).toMatchObject({ code: 0, stderr: ONLY_THE_LANE });
    expect(iterationsIn(outcome.stdout)).toEqual(NAMES.map(() => 300));
  });

  test("prints a table after the default warm-up", async () => {
    const { code, stdout } = await perftest(`${mode} -t tag_lat -n 1000`).exited;
    expect(stdout).toMatch(/^Final: +1000( +\d+\.\d+){5}( +\d+){2}\n$/m);
    expect(code).toBe(0);
  });
});

describe("the results", () => {
  test.each([
    ["all", "shm"],
    ["tcp", "tcp on lo"],
  ])("with UCX_TLS=%s come with the lane, on both sides", async (transports, lane) => {
    vi.stubEnv("UCX_TLS", transports);
    const { port, finished } = await serveHere();
    const client = await runHere(`perftest 127.0.0.1 -p ${port} -t tag_lat ${SHORT} -d eth0 -X`);
    for (const { stderr } of [client, await finished]) expect(stderr).toContain(`: lane: ${lane}`);
    expect(client.stderr).toMatch(/-d is ignored .* UCX_NET_DEVICES[^]*eager, in one frame/);
  });

  test("are one line of JSON for each test, also for one that is skipped", async () => {
    const batch = temporaryFile("tests", "bw -t tag_bw -s 1024\ngpu -t tag_bw -m cuda");
    const { code, stdout } = await runHere(`perftest -l -b ${batch} -n 300 -w 3 -R 99 --json`);
    const [done, skipped, ...rest] = stdout
      .trimEnd()
      .split("\n")
      .map((line) => JSON.parse(line));
    expect(done).toEqual({
      names: ["bw"],
      status: "done",
      test: "tag_bw",
      messageBytes: 1024,
      window: 32,
      lane: { transport: "self", device: expect.any(String) },
      iterations: 300,
      percentile: 99,
      percentileUs: expect.any(Number),
      averageUs: expect.closeTo(1e6 / done.messagesPerSecond),
      mibPerSecond: expect.closeTo(done.messagesPerSecond / 1024),
      messagesPerSecond: expect.any(Number),
    });
    expect(skipped).toMatchObject({
      names: ["gpu"],
      status: "skipped",
      reason: expect.stringContaining("line 2: -m cuda"),
    });
    expect({ code, rest }).toEqual({ code: 3, rest: [] });
  });

  test("of one test are nothing but JSON", async () => {
    const { stdout } = await runHere("perftest -l -t ucp_get -n 10 -w 0 --json");
    expect(JSON.parse(stdout)).toMatchObject({ names: [], test: "ucp_get", iterations: 10 });
  });

  test.each([
    ["SIGINT", "--threads", 130],
    ["SIGTERM", "-l", 143],
  ] as const)("end in a final row on %s (%s)", async (signal, mode, code) => {
    const client = perftest(`${mode} -t tag_bw -n 0 -w 0`);
    await client.waitForOutput(/\[thread 0\]/);
    client.kill(signal);
    expect(await client.exited).toMatchObject({
      code,
      stdout: expect.stringMatching(/\nFinal: +\d+( +\d+\.\d+){5}( +\d+){2}\n$/),
    });
  });
});

describe("a batch with lines that cannot run", () => {
  const LINES = [
    "threads -t tag_lat -T 2",
    "a -t tag_lat",
    "uct -t am_lat",
    "wide -t ucp_add -s 64",
    "b -t tag_bw",
  ];

  test("runs the others on both sides, and exits with 3", async () => {
    const batch = temporaryFile("tests", LINES.join("\n"));
    const { port, finished } = await serveHere(`-b ${batch}`);
    const client = await runHere(`perftest 127.0.0.1 -p ${port} -b ${batch} ${SHORT}`);
    expect(client.stdout.match(/^\w+(?=, +300,)/gm)).toEqual(["a", "b"]);
    for (const { code, stderr } of [client, await finished]) {
      expect(stderr).toMatch(
        /skipping threads: .*line 1: -T 2: not supported[^]*UCT test[^]*-s 8\n.*skipped 3 of 5 tests\n$/,
      );
      expect(code).toBe(3);
    }
  });

  test("and no other is a usage error", async () => {
    expect(await runHere(`perftest -l -b ${temporaryFile("tests", LINES[0]!)}`)).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/no test can run: .*-T 2/),
    });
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
