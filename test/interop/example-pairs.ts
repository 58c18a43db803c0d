// The examples that have a client and a server, run against each other.
import { describe, expect, test } from "vitest";
import { clientServerExample, startExample } from "./support/examples.js";
import { type Child, freePort } from "./support/processes.js";

/** `ucp_hello_world` writes one line of its settings to stderr. */
export async function expectSuccess(child: Child, output: string): Promise<void> {
  expect(await child.exited).toMatchObject({
    code: 0,
    stderr: expect.stringMatching(/^(INFO: .*\n)?$/),
    output: expect.stringContaining(output),
  });
}

export async function helloWorld(start: Record<"server" | "client", (args: string[]) => Child>) {
  const port = await freePort();
  const server = start.server(["-p", `${port}`]);
  await server.waitForPort(port);
  return { server, client: start.client(["-p", `${port}`, "-n", "127.0.0.1"]) };
}

export function describeExamplePairs(project?: string): void {
  describe("examples between two Node processes", () => {
    test("hello-world", async () => {
      const side = (args: string[]) => startExample("hello-world", args, project);
      const { server, client } = await helloWorld({ server: side, client: side });
      await expectSuccess(client, "Received: Hello from Node\n");
      await expectSuccess(server, "");
    });

    test.each(["stream", "tag", "am"])("client-server by %s", async (communication) => {
      const run = { communication, size: 1000, iterations: 100 };
      const { server, client } = await clientServerExample(run, run, project);
      await expectSuccess(client, "Sent 100 × 1000 bytes");
      await expectSuccess(server, "Received 100 × 1000 bytes");
    });
  });
}
