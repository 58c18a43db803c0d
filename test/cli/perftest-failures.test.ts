// Whatever the peer does, perftest ends with exit code 1 and one line that names the cause.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { afterEach, describe, expect, onTestFinished, test } from "vitest";
import { encodeRecord } from "../../src/cli/perftest/record.js";
import { freePort, start, stopAll } from "../interop/support/processes.js";
import { testWorker } from "../support/lanes.js";
import {
  compileCommand,
  type Finished,
  runHere,
  serveHere,
  temporaryFile,
  words,
} from "./support.js";

const [node, main] = compileCommand();
const perftest = (line: string) => start(node!, [main!, "perftest", ...words(line)]);
afterEach(stopAll);

function expectFailure({ code, stderr }: Finished, cause: RegExp): void {
  expect(stderr).toMatch(cause);
  expect(stderr).toMatch(/^(ucxjs perftest: lane: .*\n)?ucxjs perftest: .*\n$/);
  expect(code).toBe(1);
}

async function mockServer(onClient: (socket: Socket) => void): Promise<number> {
  const server = createServer((socket) => onClient(socket.on("error", () => {}).resume()));
  onTestFinished(() => void server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return (server.address() as AddressInfo).port;
}

describe("a client", () => {
  const client = (port: number, options = "") =>
    runHere(`perftest 127.0.0.1 -p ${port} -t tag_lat --ucx-version 1.18 ${options}`);

  test("with no server", async () => {
    expectFailure(await client(await freePort()), /cannot connect .* start the server first/);
  });

  test("whose server stays silent suspects the version", async () => {
    const port = await mockServer(() => {});
    expectFailure(
      await client(port, "--timeout 0.2"),
      /silent for 0.2 s.*not UCX 1\.18.*--ucx-version/,
    );
  });

  test("whose server falls silent once it has our address names our data port", async () => {
    const workerAddress = await (await testWorker({ extensions: false })).getAddress();
    const record = encodeRecord({ workerAddress, rkey: new Uint8Array(), bufferAddress: 0n });
    const length = Buffer.alloc(8);
    length.writeUInt32LE(record.length);
    const port = await mockServer((socket) => socket.write(Buffer.concat([length, record])));
    expectFailure(await client(port, "--timeout 0.3"), /firewall .* our data port [\d.]+:\d+/);
  });

  test.each<[string, (socket: Socket) => void, RegExp]>([
    ["hangs up", (socket) => socket.end(), /has gone/],
    ["speaks another protocol", (socket) => socket.write("SSH-2.0-OpenSSH\r\n"), /out of step/],
    [
      "sends a status for an address",
      (socket) => socket.write(Buffer.from("0100000000000000fb", "hex")),
      /not an address/,
    ],
  ])("whose server %s", async (_what, behave, cause) => {
    expectFailure(await client(await mockServer(behave)), cause);
  });
});

describe("a server", () => {
  /** Runs a test against it, and gives what it has warned of. */
  async function passAgainst({ port, finished }: Awaited<ReturnType<typeof serveHere>>) {
    const client = await runHere(
      `perftest 127.0.0.1 -p ${port} -t tag_lat -n 1 -w 0 --ucx-version 1.22`,
    );
    const server = await finished;
    expect([client.code, server.code]).toEqual([0, 0]);
    return server.stderr;
  }

  test("whose port is taken", async () => {
    const first = await serveHere();
    expectFailure(await runHere(`perftest -p ${first.port}`), /cannot listen on port/);
    await passAgainst(first);
  });

  test.each([
    [
      "speaks another protocol",
      "GET / HTTP/1.1\r\nHost: localhost\r\nAccept: */*\r\n\r\n",
      /not a test request/,
    ],
    ["stops half-way", "\x01\0\0\0", /silent for 0.5 s/],
    ["hangs up", "", /has gone/],
  ])("goes on waiting after a stranger that %s", async (_what, text, cause) => {
    const server = await serveHere("--timeout 0.5");
    const stranger = connect(server.port, "127.0.0.1").on("error", () => {});
    if (text) stranger.write(text);
    else stranger.end();
    await new Promise((resolve) => stranger.resume().on("close", resolve));
    expect(await passAgainst(server)).toMatch(new RegExp(`ignoring 127.0.0.1:.*${cause.source}`));
  });

  test("goes on waiting after ucxjs info --connect", async () => {
    const server = await serveHere();
    expect((await runHere(`info --connect 127.0.0.1:${server.port}`)).stderr).toContain("not UCX");
    await passAgainst(server);
  });

  test("serves its client while a stranger stays silent", async () => {
    const server = await serveHere("--timeout 0");
    const stranger = connect(server.port, "127.0.0.1").on("error", () => {});
    await once(stranger, "connect");
    await passAgainst(server);
  });

  test("that lacks its client's batch file", async () => {
    const { port, finished } = await serveHere();
    const batch = temporaryFile("tests", "one -t tag_lat");
    expectFailure(await runHere(`perftest 127.0.0.1 -p ${port} -b ${batch}`), /same -b/);
    expectFailure(await finished, /same -b/);
  });
});

describe.each(["server", "client"] as const)("in the middle of a test, the %s", (victim) => {
  test.each([
    ["is killed", "SIGKILL", "tag_lat", /has gone|connection/],
    ["is killed", "SIGKILL", "ucp_put_bw", /has gone|connection/],
    ["freezes", "SIGSTOP", "ucp_am_bw", /silent for 1 s/],
  ] as const)("%s (%s, %s)", async (_what, signal, name, cause) => {
    const server = perftest("-p 0 --timeout 1");
    const [, port] = await server.waitForOutput(/on port (\d+)/);
    const client = perftest(`127.0.0.1 -p ${port} -t ${name} -n 0 -w 0 --timeout 1`);
    await client.waitForOutput(/\[thread 0\]/);

    const [target, survivor] = victim === "server" ? [server, client] : [client, server];
    target.kill(signal);
    expectFailure(await survivor.exited, cause);
  });
});
