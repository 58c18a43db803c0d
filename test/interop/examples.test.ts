// The programs in examples/ against UCX's own, unmodified, and against themselves.
import { expect, test } from "vitest";
import { describeExamplePairs, expectSuccess, helloWorld } from "./example-pairs.js";
import { describeEachUcx } from "./support/describe-ucx.js";
import { startExample, startUcxExample } from "./support/examples.js";
import { LOOPBACK, startOn } from "./support/network.js";

const ourHelloWorld = (args: string[]) => startExample("hello-world", args);

describeExamplePairs();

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
