import { once } from "node:events";
import { createServer, type AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { NodeSocketPipe } from "../../src/transports/socket/socket-pipe.js";

/** A pipe to a peer that does not read, on a loop that the test turns by hand. */
async function pipeToStoppedPeer({ skipsSockets }) {
  const server = createServer({ pauseOnConnect: true }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const accepted = once(server, "connection");
  const watched = new Set<NodeSocketPipe>();
  const loop = {
    skipsSockets,
    time: 0,
    pollsSockets: true,
    now: () => loop.time,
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
  return { pipe, peer, loop, watched };
}

test("a full socket hears of room if the loop's rest ends during the write", async () => {
  const { pipe, peer, watched } = await pipeToStoppedPeer({ skipsSockets: true });
  const writable = new Promise<void>((onWritable) => pipe.attach({ onWritable } as never));

  const bytes = new Uint8Array(64 << 20);
  expect(pipe.write(bytes, 0, bytes.length)).toBeLessThan(bytes.length);
  for (const source of watched) source.sleep();
  peer.resume();
  await expect(writable).resolves.toBeUndefined();
}, 10_000);

test("a socket that stays full lets the loop sleep, and goes on when there is room", async () => {
  const { pipe, peer, loop, watched } = await pipeToStoppedPeer({ skipsSockets: false });
  const bytes = new Uint8Array(64 << 20);
  let written = 0;
  const onWritable = () => void (written += pipe.write(bytes, written, bytes.length));
  pipe.attach({ onWritable, destination: () => undefined } as never);
  onWritable();

  // The loop spins for as long as a pipe asks to be watched.
  for (; watched.delete(pipe) && loop.time < 100; loop.time += 0.05) pipe.poll();
  expect(loop.time).toBeLessThan(5);

  loop.pollsSockets = false;
  pipe.sleep();
  let received = 0;
  for await (const chunk of peer) if ((received += chunk.length) === bytes.length) break;
  expect(received).toBe(bytes.length);
}, 10_000);
