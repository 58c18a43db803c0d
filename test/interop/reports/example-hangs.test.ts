// In UCX's ucp_client_server, unequal sizes hung the client and active messages crashed both sides.
import { expect, test } from "vitest";
import { describeEachUcx } from "../support/describe-ucx.js";
import { shareOf } from "../support/share.js";
import { clientServerExample, exampleReplies } from "../support/examples.js";

const COMMUNICATIONS = ["stream", "tag", "am"];
const RUNS = COMMUNICATIONS.flatMap((communication) => [
  { communication, size: 16, iterations: 1 },
  { communication, size: 1000, iterations: 10_000 },
  { communication, size: 1_000_000, iterations: 10 },
]);
const MISMATCHES = COMMUNICATIONS.flatMap((communication) => [
  { communication, nativeSize: 16, ourSize: 1000 },
  { communication, nativeSize: 1000, ourSize: 16 },
]);
const FAILED = { code: 1, stderr: expect.stringMatching(/^Failed: .+\n$/) };

describeEachUcx("example-hangs", (ucx) => {
  // The client of 1.14 sets no handler for the active message that it waits for, and any reply
  // crashes it, a native server's too.
  const clientCanFinish = ({ communication }: { communication: string }) =>
    ucx.version !== "1.14" || communication !== "am";

  test.each(shareOf(ucx, RUNS).filter(clientCanFinish))(
    "native client, $communication, $iterations × $size bytes",
    async (run) => {
      const { server, client } = await clientServerExample(run, { ...run, native: ucx });
      expect(await server.exited).toMatchObject({
        code: 0,
        stderr: "",
        stdout: expect.stringContaining(`Received ${run.iterations} × ${run.size} bytes`),
      });
      expect(await client.exited).toMatchObject({ code: 0, stderr: "" });
    },
  );

  test.each(shareOf(ucx, RUNS))(
    "native server, $communication, $iterations × $size bytes",
    async (run) => {
      const { server, client } = await clientServerExample({ ...run, native: ucx }, run);
      expect(await client.exited).toMatchObject({ code: 0, stderr: "" });
      expect(client.stdout).not.toContain("Not confirmed");
      // It never exits, but says when it is ready for its next client.
      await server.waitForOutput(/Waiting for connection[^]*Waiting for connection/);
      const text = Buffer.alloc(run.size - 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ").toString();
      expect(server.stdout.includes(`UCP TEST SUCCESS -------\n\n${text}.\n`)).toBe(true);
      expect(server.stdout).toContain(`Server: iteration #${run.iterations}\n`);
    },
  );

  test.each(shareOf(ucx, MISMATCHES).filter(clientCanFinish))(
    "a native client's $nativeSize bytes for our $ourSize, $communication: both sides exit",
    async ({ communication, nativeSize, ourSize }) => {
      const { server, client } = await clientServerExample(
        { communication, iterations: 1, size: ourSize, timeoutMs: 500 },
        { communication, iterations: 1, size: nativeSize, native: ucx },
      );
      expect(await server.exited).toMatchObject(FAILED);
      expect(await client.exited).toMatchObject({ signal: null });
    },
  );

  // A client that is sent nothing cannot learn of a mismatch.
  if (!exampleReplies(ucx)) return;
  test.each(shareOf(ucx, MISMATCHES))(
    "our $ourSize bytes for a native server's $nativeSize, $communication: our side exits",
    async ({ communication, nativeSize, ourSize }) => {
      const { client } = await clientServerExample(
        { communication, iterations: 1, size: nativeSize, native: ucx },
        { communication, iterations: 1, size: ourSize, timeoutMs: 500 },
      );
      expect(await client.exited).toMatchObject(FAILED);
    },
  );
});
