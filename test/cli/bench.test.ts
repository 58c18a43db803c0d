import { existsSync, readFileSync } from "node:fs";
import { afterEach, expect, test, vi } from "vitest";
import { SIZES } from "../../src/cli/bench/runs.js";
import { sweep } from "../../src/cli/bench/sweep.js";
import { table } from "../../src/cli/bench/table.js";
import { freePort, run, start, stopAll } from "../interop/support/processes.js";
import { testWorker } from "../support/lanes.js";
import { compileCommand, runHere, words } from "./support.js";

const [node, main] = compileCommand() as [string, string];
const args = (line: string) => [main, "bench", ...words(line)];
afterEach(stopAll);
afterEach(() => void vi.restoreAllMocks());

function expectEverySize(rows): void {
  expect(rows.map(({ bytes }) => bytes)).toEqual(SIZES);
  for (const { bytes, latencyUs, mibPerSecond, messagesPerSecond } of rows) {
    expect(latencyUs).toBeGreaterThan(0);
    expect((mibPerSecond * 2 ** 20) / messagesPerSecond).toBeCloseTo(bytes);
  }
}

test("it measures each local lane beside Node's own channel, whatever UCX_* says", async () => {
  const env = { UCX_TLS: "tcp", UCX_NET_DEVICES: "mlx5_0:1" };
  const { code, stdout, stderr } = await run(node, args("--seconds 0.3 --json"), { env });
  expect(code, stderr).toBe(0);
  const reports = words(stdout.replaceAll(" ", "")).map((line) => JSON.parse(line));
  expect(reports.map(({ lane }) => lane.transport)).toEqual(["shm", "ipc", "tcp"]);
  for (const { rows, node } of reports) [rows, node.rows].forEach(expectEverySize);
  expect(stderr).toContain("measuring threads");
  expect(stderr).not.toContain("\x1b");
});

test("a server on loopback drops a stranger, and answers clients over tcp", async () => {
  const server = start(node, args("--serve --port 0"));
  const [, port] = await server.waitForOutput(/Listening on 127\.0\.0\.1 port (\d+)/);
  const stranger = await (await testWorker()).connect({ port: Number(port) });
  await stranger.tagSend(0xbe7c4, new Uint8Array(12).fill(255));
  await server.waitForOutput(/dropping .*not this version of ucxjs bench/);
  await stranger.close({ force: true });

  const client = `bench 127.0.0.1 --port ${port} --seconds 0.1`;
  const [json, text] = await Promise.all([runHere(`${client} --json`), runHere(client)]);
  expect(JSON.parse(json.stdout).lane).toMatchObject({ transport: "tcp", device: "lo" });
  expectEverySize(JSON.parse(json.stdout).rows);
  expect(text.stdout).toMatch(/latency, µs +bandwidth, MiB\/s[^]*^ +4 MiB /m);

  const cut = runHere(`bench 127.0.0.1:${port}`);
  await server.waitForOutput(/(answering[^]*){4}/);
  await server.stop();
  expect(await cut).toMatchObject({ code: 1, stderr: expect.stringContaining(`:${port}`) });
});

test("a client without a server says how to start one", async () => {
  const { code, stderr } = await runHere(`bench 127.0.0.1 --port ${await freePort()}`);
  expect([code, stderr]).toEqual([1, expect.stringMatching(/ECONNREFUSED.*--serve/)]);
});

test
  .runIf(existsSync(`/proc/self/task/${process.pid}/children`))
  .each(["SIGINT", "SIGKILL"] as const)("%s leaves no process behind", async (signal) => {
  const bench = start(node, args("--seconds 4.5"));
  await bench.waitForOutput(/measuring processes/);
  const { pid } = bench.process;
  const child = parseInt(readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8"));
  expect(existsSync(`/proc/${child}`)).toBe(true);
  bench.kill(signal);
  // The child has the same standard error, which stays open until both have ended.
  const { code, timedOut } = await bench.exited;
  expect(timedOut).toBe(false);
  if (signal === "SIGINT") expect([code, existsSync(`/proc/${child}`)]).toEqual([130, false]);
});

test.each([
  ["a b", "expected one host"],
  ["a:1 --port 2", "give the port once"],
  ["a:65536", "at most 65535"],
  ["--host a", "--host goes with --serve"],
  ["--port 1", "--port goes with"],
  ["--serve a", "by --host"],
  ["--serve --json", "go with the client"],
  ["--seconds 0", "more than 0"],
])("bench %s is refused", async (line, message) => {
  const { code, stderr } = await runHere(`bench ${line}`);
  expect([code, stderr]).toEqual([2, expect.stringContaining(message)]);
});

/** Sweeps a link in simulated time. */
async function sweepLink(delayMs: (now: number) => number, mibPerSecond: number) {
  let now = 0;
  vi.spyOn(performance, "now").mockImplementation(() => now);
  const carry = ({ length }: Uint8Array) => (now += (1000 * length) / 2 ** 20 / mibPerSecond);
  const channel = {
    send: async (bytes) => carry(bytes),
    async receive(data) {
      carry(data);
      now += 2 * delayMs(now);
      return { data };
    },
  };
  const rows = await sweep(channel, 25_000, () => {});
  vi.restoreAllMocks();
  return { rows, seconds: now / 1000 };
}

test("the figures are those of the warm link", async () => {
  const { rows } = await sweepLink((now) => (now < 1200 ? 0.4 : 0.1), 0.5);
  expect(rows[0]!.latencyUs).toBeCloseTo(100 + 8 / 2 ** 20 / 0.5e-6);
  expect(rows[0]!.steady).toEqual({ latency: true, bandwidth: true });
});

test("a long and slow link gets its bandwidth, and loses its largest size to the deadline", async () => {
  const { rows, seconds } = await sweepLink(() => 20, 0.25);
  expect(seconds).toBeLessThan(30);
  expect(rows.at(-1)!.bytes).toBeLessThan(SIZES.at(-1)!);
  for (const { mibPerSecond } of rows) expect(mibPerSecond / 0.25).toBeGreaterThan(0.85);
});

test("each figure is under its own heading", () => {
  const row = (bytes, latencyUs, mibPerSecond, latency = true) => {
    const steady = { latency, bandwidth: true };
    return { bytes, latencyUs, mibPerSecond, messagesPerSecond: 5000, steady };
  };
  const rows = [row(8, 1.234, 10), row(2 ** 20, 200, 1000, false)];
  const node = { channel: "postMessage", rows: [row(8, 3, 4)] };
  const lane = { transport: "shm", device: "memory" } as const;
  expect(table({ link: "threads", lane, rows, node }).split("\n")).toEqual([
    "threads: ucxjs on shm (memory), beside postMessage",
    "   size       latency, µs  bandwidth, MiB/s  messages/s",
    "           ucxjs     Node    ucxjs     Node       ucxjs",
    "    8 B     1.23        3       10        4       5,000  ▏",
    "  1 MiB     ~200             1,000                5,000  ████████████████████",
    "",
  ]);
});
