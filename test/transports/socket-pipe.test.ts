import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { NodeSocketPipe } from "../../src/transports/socket/socket-pipe.js";

test("a full socket hears of room if the loop's rest ends during the write", async () => {
  const server = createServer({ pauseOnConnect: true }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const accepted = once(server, "connection");
  const watched = new Set<NodeSocketPipe>();
  const loop = {
    skipsSockets: true,
    pollsSockets: true,
    now: () => 0,
    watch: (source) => watched.add(source),
    forget: (source) => watched.delete(source),
  };
  const pipe = await NodeSocketPipe.dial(
    { host: "127.0.0.1", port: (server.address() as AddressInfo).port },
    new AbortController().signal,
    { loop, refs: { track: () => () => {} }, spinUs: 100, useDescriptors: true } as never,
    () => ({}) as never,
  );
  const [peer] = await accepted;
  onTestFinished(() => (pipe.close(), peer.destroy(), void server.close()));
  const writable = new Promise<void>((onWritable) => pipe.attach({ onWritable } as never));

  const bytes = new Uint8Array(64 << 20);
  expect(pipe.write(bytes, 0, bytes.length)).toBeLessThan(bytes.length);
  for (const source of watched) source.sleep();
  peer.resume();
  await expect(writable).resolves.toBeUndefined();
}, 10_000);
