// The programs in examples/ against UCX's own, unmodified, and against themselves.
import { describe, expect, test } from "vitest";
import { describeEachUcx } from "./support/describe-ucx.js";
import { clientServerExample, startExample, startUcxExample } from "./support/examples.js";
import { LOOPBACK, startOn } from "./support/network.js";
import { type Child, freePort } from "./support/processes.js";

async function expectSuccess(child: Child, output: string): Promise<void> {
  expect(await child.exited).toMatchObject({ code: 0, output: expect.stringContaining(output) });
}

async function helloWorld(start: Record<"server" | "client", (args: string[]) => Child>) {
  const port = await freePort();
  const server = start.server(["-p", `${port}`]);
  await server.waitForPort(port);
  return { server, client: start.client(["-p", `${port}`, "-n", "127.0.0.1"]) };
}

const ourHelloWorld = (args: string[]) => startExample("hello-world", args);

describe("examples between two Node processes", () => {
  test("hello-world", async () => {
    const { server, client } = await helloWorld({ server: ourHelloWorld, client: ourHelloWorld });
    await expectSuccess(client, "Received: Hello from Node\n");
    await expectSuccess(server, "");
  });

  test.each(["stream", "tag", "am"])("client-server by %s", async (communication) => {
    const run = { communication, size: 1000, iterations: 100 };
    const { server, client } = await clientServerExample(run, run);
    await expectSuccess(client, "Sent 100 × 1000 bytes");
    await expectSuccess(server, "Received 100 × 1000 bytes");
  });
});

describeEachUcx("examples", (ucx) => {
  const theirHelloWorld = (args: string[]) => startUcxExample(ucx, "ucp_hello_world", args);

  test("ucp_hello_world as the client", async () => {
    const { server, client } = await helloWorld({ server: ourHelloWorld, client: theirHelloWorld });
    await expectSuccess(client, "UCP TEST SUCCESS ----\n\nHello from Node\n");
    await expectSuccess(server, "");
  });

  test("ucp_hello_world as the server", async () => {
    const { server, client } = await helloWorld({ server: theirHelloWorld, client: ourHelloWorld });
    await expectSuccess(client, "Received: ABCDEFGHIJKLMNO\n");
    await expectSuccess(server, "flush_ep completed with status 0");
  });

  test.each([
    ["tags", []],
    ["active messages", ["-A"]],
  ])("io_demo reads and writes checked blocks by %s", async (_, mode) => {
    const server = startExample("io-demo-server", ["-p", "0", "-q", ...mode]);
    const [, port] = await server.waitForOutput(/Listening on port (\d+)/);
    for (const sizes of ["1:4096", "60000:500000"]) {
      const args = [`127.0.0.1:${port}`, "-o", "read,write", "-i", "200", "-d", sizes, "-q"];
      // With one attempt, a dropped connection fails the run instead of being made again.
      const command = [ucx.bin("io_demo"), ...args, "-c", "1", ...mode];
      await expectSuccess(
        startOn(LOOPBACK, command, { env: ucx.env }),
        "Client exit with status 'OK'",
      );
    }
    server.kill("SIGINT");
    expect(await server.exited).toMatchObject({ code: 0, stderr: "" });
  });
});
