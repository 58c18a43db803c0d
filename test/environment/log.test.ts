import { afterEach, expect, test, vi } from "vitest";
import { createWorker, UcxError, type Endpoint, type Worker } from "../../src/index.js";
import { setLogLevel } from "../../src/platform/log.js";

afterEach(() => {
  setLogLevel("warn");
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

/** What is printed while two workers connect, run `work` and close. */
async function logOf(level: string, work?: (client: Endpoint, server: Worker) => Promise<unknown>) {
  vi.stubEnv("UCX_LOG_LEVEL", level);
  const printed = vi.spyOn(console, "error").mockImplementation(() => {});
  const server = await createWorker({ transports: ["tcp"] });
  const client = await createWorker({ transports: ["tcp"] });
  const listener = await server.listen();
  const [endpoint] = await Promise.all([
    client.connect({ port: listener.port }),
    listener.accept(),
  ]);
  await work?.(endpoint, server);
  await client.close();
  await server.close();
  return printed.mock.calls.map(([, line]) => String(line));
}

test("the default level prints nothing", async () => {
  expect(await logOf("warn")).toEqual([]);
});

test("info shows each endpoint's lane and its end, once, and no frames", async () => {
  const lines = await logOf("INFO");
  expect(lines.map((line) => line.replace(/^.* ucxjs INFO peer [\d.:]+: /, ""))).toEqual([
    "lane tcp on lo",
    "lane tcp on lo",
    "closed",
    "closed",
  ]);
});

test("data shows each frame's fields in both directions, and none of the user's bytes", async () => {
  const secret = new TextEncoder().encode("secret");
  let address = "";
  const lines = await logOf("data", async (endpoint, server) => {
    const region = server.mapMemory(new Uint8Array(64));
    const remote = endpoint.remoteMemory(region);
    address = `address=0x${region.address.toString(16)}`;
    server.onAm(7, () => {});
    server.onTag(0xbeef, () => {});
    await endpoint.tagSend(0xbeef, secret);
    await endpoint.tagSend(0xbeef, new Uint8Array(100_000), { sync: true });
    await endpoint.tagSend(0xbeef, new Uint8Array(300_000));
    await endpoint.amSend(7, secret, { header: secret });
    await remote.get(0, 48);
    await remote.atomic32("xor", 0, 1);
  });
  const frames = [
    "EagerOnly, 14 bytes tag=0xbeef$",
    "EagerSyncFirst, 65536 bytes tag=0xbeef length=100000 message=0x",
    "EagerMiddle, .* offset=65496$",
    "EagerSyncAck, .* status=0$",
    "RendezvousAnnounce, .* tagOrId=0xbeef .* length=300000$",
    "RendezvousReady, .* length=300000 offset=0$",
    "AmSingleReply, .* id=7 flags=1 headerLength=6$",
    `GetRequest, .* ${address} length=48 `,
    `AtomicRequest, .* ${address} .* size=4 op=xor$`,
  ];
  for (const frame of frames)
    for (const direction of ["send", "receive"])
      expect(lines).toContainEqual(expect.stringMatching(`DATA .*: ${direction} tcp ${frame}`));
  expect(lines.join("\n")).not.toContain("secret");
});

test("a peer's text cannot steer the terminal or forge a line", async () => {
  const lines = await logOf("info", async (endpoint, server) => {
    const [peer] = server.parts.protocols.peers.all();
    peer!.fail(new UcxError("UCS_ERR_IO_ERROR", "\x1b[2Jgone\nforged"));
    await endpoint.closed;
  });
  expect(lines).toContainEqual(
    expect.stringContaining(String.raw`the peer ended the connection: \u{1b}[2Jgone\u{a}forged`),
  );
  expect(lines.join("")).not.toMatch(/\p{Cc}/u);
});

test.each([
  ["warn", 1],
  ["error", 0],
])("at %s, %i process warnings say that no device is left", async (level, count) => {
  vi.stubEnv("UCX_LOG_LEVEL", level);
  const warned = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  await (await createWorker({ devices: ["mlx5_0:1"] })).close();
  expect(warned).toHaveBeenCalledTimes(count);
});
