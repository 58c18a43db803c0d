import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { parseOptions } from "../../src/cli/perftest/options.js";
import { TESTS } from "../../src/cli/perftest/tests.js";
import { runHere, words } from "./support.js";

const parse = (line: string) => parseOptions(words(line));

test("the defaults are native's", () => {
  expect(parse("")).toMatchObject({
    host: undefined,
    port: 13337,
    params: { sizes: [8], iterations: 1_000_000, warmupIterations: 10_000, percentile: 50 },
  });
});

test("flags are read as getopt reads them: grouped, joined to values, around the host, last wins", () => {
  expect(parse("-fvN6 -n5 node7 -ettag_bw -s 1 -s 2 -b one -btwo")).toMatchObject({
    host: "node7",
    finalOnly: true,
    csv: true,
    groupDigits: true,
    ipv6: true,
    batchFiles: ["one", "two"],
    params: { iterations: 5, peerErrorMode: true, test: { name: "tag_bw" }, sizes: [2] },
  });
});

test.each([
  ["-s 16,48,0", { sizes: [16, 48, 0] }],
  [
    "-s 1k,2MiB,3B -i 1G -H 2KB",
    { sizes: [1024, 2 ** 21, 3], stride: 2 ** 30, amHeaderSize: 2048 },
  ],
  ["-s 1024:3", { sizes: [1024, 1024, 1024] }],
  ["-n 0", { iterations: Infinity }],
  ["-D iov", { sendDatatype: "iov", receiveDatatype: "contig" }],
  ["-D contig,iov", { sendDatatype: "contig", receiveDatatype: "iov" }],
  ["-r recv_data -r recv", { streamInPlace: false }],
  ["-R 99.9", { percentile: 99.9 }],
  ["-m host,host -T 1", { sizes: [8] }],
  ["-M multi -T 1 -I -z", { threadMode: "multi", wakeup: true, preregister: true }],
  ["-epeer", { peerErrorMode: true }],
  ["-e -enone", { peerErrorMode: false }],
])("%s", (line, params) => {
  expect(parse(line).params).toMatchObject(params);
});

test.each(["1.18", "1.18.1", "v1.18.0"])("--ucx-version %s", (version) => {
  expect(parse(`--ucx-version ${version}`).release).toBe(18);
});

test.each([
  ["-t am_lat", "-t am_lat: not supported: this is a UCT test"],
  ["-t tag", "-t tag: no such test; choose from tag_lat, "],
  ["-m cuda", "-m cuda: not supported: ucxjs works on host memory only"],
  ["-T 4", "-T 4: not supported"],
  ["-M many", "expected single or serialized or multi"],
  ["-V", "-V: not supported"],
  ["-efailover", "failover: not supported"],
  ["-P 1", "without MPI"],
  ["--json -v", "only one of --json and -v"],
  ["-o", "-o: not supported"],
  ["--daemon-local 127.0.0.1", "not supported"],
  ["-Z", "unknown option -Z"],
  ["-s", "-s needs a value"],
  ["--threads=2", "--threads takes no value"],
  ["-s 4x", "-s 4x: expected a whole number"],
  ["-s 8:0", "expected 1 to 4096 pieces"],
  ["-s 8:99999999999", "expected at most 4096"],
  ["-n -1", "-n -1: expected a whole number"],
  ["-p 65536", "expected at most 65535"],
  ["-R 101", "from 0 to 100"],
  ["-E spin", "expected poll or sleep"],
  ["-c 0-3", "-c 0-3: expected a whole number"],
  ["--ucx-version 1.11", "expected a version from 1.12 to 1.23"],
  ["localhost -l", "only one of a host, -l and --threads"],
  ["localhost 127.0.0.1", "expected one host"],
  ["-l", "no test is named; choose one with -t"],
  ["-l -t ucp_fadd -s 16", "ucp_fadd takes -s 4 or -s 8"],
  ["-l -t ucp_get -s 0", "at least 1"],
  ["-l -t ucp_put_bw -D iov", "-D iov is for"],
  ["-l -t tag_bw -s 8,64 -i 32", "stride"],
  ["-l -t tag_bw -s 99999999999", "more than the limit"],
  ["-b /no/such/file", "cannot read the batch file /no/such/file"],
])("perftest %s is a usage error of one line", async (line, message) => {
  const { code, stdout, stderr } = await runHere(`perftest ${line}`);
  expect(stderr).toMatch(/^ucxjs perftest: .*\n$/);
  expect(stderr).toContain(message);
  expect({ code, stdout }).toEqual({ code: 2, stdout: "" });
});

describe.each(["", "bench", "perftest", "info"])("ucxjs %s", (command) => {
  test("--help", async () => {
    const { code, stdout } = await runHere(`${command} --help`);
    expect(stdout).toMatch(new RegExp(`^Usage: ucxjs ${command}`));
    expect(code).toBe(0);
  });

  test("--version", async () => {
    const { version } = JSON.parse(readFileSync("package.json", "utf8"));
    expect(await runHere(`${command} --version`)).toEqual({
      code: 0,
      stdout: `${version}\n`,
      stderr: "",
    });
  });
});

test.each(["", "frobnicate"])("ucxjs %s lists the commands and exits 2", async (line) => {
  expect(await runHere(line)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("perftest"),
  });
});

test("the manual has every test and flag that the help has", async () => {
  const manual = readFileSync("docs/cli.md", "utf8");
  const help = (await runHere("perftest --help")).stdout + (await runHere("info --help")).stdout;
  const flags = help.match(/(?<=^ {2})--?[\w-]+/gm)!;
  const names = [...flags, ...TESTS.map(({ name }) => name)];
  expect(names.filter((name) => !new RegExp(`\`${name}[\` ]`).test(manual))).toEqual([]);
});
