// ucxjs perftest against the unmodified ucx_perftest. `npm run interop` runs the full matrix.
import { describe, expect, test, type TestContext } from "vitest";
import { TESTS } from "../../src/cli/perftest/tests.js";
import { iterationsIn, temporaryFile, words } from "../cli/support.js";
import { ITERATIONS, type PairOptions, runPair, startPair } from "./perftest-pair.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { isAtLeast } from "./support/installations.js";
import { hostsFor } from "./support/network.js";

const NAMES = TESTS.map(({ name }) => name);
const TAG_TESTS = NAMES.filter((name) => name.startsWith("tag_"));
const SIZES = [8, 4096, 65_536, 1_048_576];

const TAG_LINES = TAG_TESTS.flatMap((name) =>
  SIZES.map((size) => `${name}_${size} -t ${name} -s ${size}`),
);
const OTHER_LINES = NAMES.filter((name) => !TAG_TESTS.includes(name)).map(
  (name) => `${name} -t ${name}`,
);

/** No line ends in a flag without a value, after which native misreads the next line. */
const FLAGS_BATCH = `
  wildcard   -t tag_bw -C -O 4
  unexpected -U -t tag_lat
  pieces     -t tag_bw -s 16,48,8192 -i 8192 -D iov,iov
  empty      -t tag_lat -s 0
  sleeping   -t tag_lat -I -E sleep
  threadsafe -t tag_lat -M serialized -T 1
  in_place   -t stream_bw -r recv_data
  header     -t ucp_am_bw -H 100 -s 300000
  narrow     -t ucp_swap -s 4
  cold       -t ucp_put_lat -s 70000 -w 0
  warm       -t tag_bw -w 10000`;

/** Native sets out to run the lines with -T and -o, and passes over the others that ucxjs skips. */
const SKIPPING_BATCH = `threads -t tag_lat -T 2
first -t tag_lat
one_sided -o -t ucp_put_bw
wide -t ucp_add -s 64
uct -t am_lat
second -t ucp_get
`;
const GPU_LINE = "gpu -t tag_bw -m cuda\n";

/** Starting a pair takes longer than a test does, so each pair runs a batch file. */
const BATCHES = [
  { title: "the tag tests at each size", lines: TAG_LINES, flags: "" },
  { title: "the tag tests at each size, with -e", lines: TAG_LINES, flags: "-e" },
  { title: "the other tests", lines: OTHER_LINES, flags: "" },
  { title: "the other flags", lines: FLAGS_BATCH.trim().split("\n"), flags: "" },
];

describeEachUcx(
  "ucx_perftest",
  (ucx) => {
    describe.each(["client", "server"] as const)("with ucxjs as %s", (role) => {
      const pair = (
        context: TestContext,
        clientOptions: string,
        serverOptions = "",
      ): PairOptions => ({
        ucx,
        hosts: hostsFor(ucx, context),
        role,
        clientOptions,
        serverOptions,
      });

      test.for(BATCHES)("$title", async ({ lines, flags }, context) => {
        const batch = `-b ${temporaryFile("batch", `${lines.join("\n")}\n`)}`;
        const options = pair(context, `${flags} ${batch}`, batch);
        const { passed, transcript, client } = await runPair(options);
        expect(passed, transcript).toBe(true);
        expect(client.stdout.match(/^\w+(?=, +\d)/gm)).toEqual(lines.map((line) => words(line)[0]));
      });

      test("lines that ucxjs skips leave the two in step", async (context) => {
        // Without CUDA, older releases stop at that line.
        const lines = isAtLeast(ucx.version, "1.22")
          ? GPU_LINE + SKIPPING_BATCH
          : SKIPPING_BATCH + GPU_LINE;
        const batch = `-b ${temporaryFile("batch", lines)}`;
        const { client, server, transcript } = await runPair(pair(context, batch, batch));
        const ours = role === "client" ? client : server;
        expect(ours.stderr, transcript).toContain("skipped 5 of 7 tests");
        expect([ours.code, iterationsIn(client.stdout)], transcript).toEqual([
          3,
          [ITERATIONS, ITERATIONS],
        ]);
      });

      test("a native side without tcp is named as the cause", async (context) => {
        const options = { ...pair(context, "-t tag_lat"), nativeEnv: { UCX_TLS: "sm,self" } };
        const { client, server } = await startPair(options);
        const { code, stderr } = await (role === "client" ? client : server).exited;
        expect(stderr).toContain("the peer offers no tcp; check its UCX_TLS");
        expect(stderr).not.toContain("--ucx-version");
        expect(code).toBe(1);
      });

      test("a ucxjs side without tcp does not leave native waiting", async (context) => {
        const { client, server } = await startPair({
          ...pair(context, "-t tag_lat"),
          ucxjsEnv: { UCX_TLS: "sm" },
        });
        const [ours, native] = role === "client" ? [client, server] : [server, client];
        expect(await ours.exited).toMatchObject({
          code: 1,
          stderr: expect.stringContaining("turned off"),
        });
        expect((await native.exited).output).toMatch(/error/i);
      });

      test("the native side is killed in the middle of a test", async (context) => {
        const { client, server } = await startPair(pair(context, "-t tag_bw -n 0"));
        await client.waitForOutput(/\d+,\d+\.\d+,/);
        const [ours, native] = role === "client" ? [client, server] : [server, client];
        native.kill();
        expect(await ours.exited).toMatchObject({
          code: 1,
          stderr: expect.stringMatching(/has gone|connection/),
        });
      });
    });

    test("a native client that asks for a UCT test is refused", async (context) => {
      const hosts = hostsFor(ucx, context);
      const clientOptions = `-t am_lat -x tcp -d ${hosts[1].devices}`;
      const { server } = await startPair({ ucx, hosts, role: "server", clientOptions });
      expect(await server.exited).toMatchObject({
        code: 1,
        stderr: expect.stringContaining("a UCT test"),
      });
    });

    test.for(["1.12", "1.16", "1.19", "1.22"].filter((version) => version !== ucx.version))(
      "a client that is told %s either finds the true version or names the option",
      async (version, context) => {
        const clientOptions = `-t tag_sync_bw --ucx-version ${version} --timeout 1`;
        const { client } = await startPair({
          ucx,
          hosts: hostsFor(ucx, context),
          role: "client",
          clientOptions,
        });
        const { code, stderr } = await client.exited;
        const recovered = new RegExp(`^0 (.*going on as ${ucx.version}\n)?.*lane: tcp`);
        expect(`${code} ${stderr}`).toMatch(code === 0 ? recovered : /^1 [^]*--ucx-version/);
      },
    );
  },
  { loopback: false },
);
