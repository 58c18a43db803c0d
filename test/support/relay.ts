// The behaviour suite holds both of its workers. To have their traffic cross real lanes between
// processes, a third process stands between them and passes the bytes on.
import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { localPath } from "../../src/transports/socket/local-path.js";
import { bundled, PEER_NODE, SHARES_MEMORY } from "./elsewhere.js";

/** One for a test file, with whose process it ends. */
let relay;

function startRelay() {
  const program = fileURLToPath(bundled('import "../test/support/relay-process.ts";'));
  const child = fork(program, { execPath: PEER_NODE, execArgv: [] }).setMaxListeners(0);
  child.unref();
  child.channel.unref();
  return child;
}

/** Abstract names are filled up, as releases of Node pad a short one differently. */
function newPath() {
  return localPath(`ucxjs-test-${randomUUID()}`).padEnd(108, "-");
}

export async function joinThroughRelay(client, server, connectOptions = {}) {
  const [front, back] = [newPath(), newPath()];
  const listener = await server.listen({ socketPath: back });
  (relay ??= startRelay()).send({ front, back });
  while ((await once(relay, "message"))[0] !== front);
  const endpoints = await Promise.all([
    client.connect({ socketPath: front, ...connectOptions }),
    listener.accept(),
  ]);
  await listener.close();
  const device = SHARES_MEMORY ? "memory" : "socket";
  for (const { lanes } of endpoints) expect(lanes).toMatchObject([{ transport: "ipc", device }]);
  return endpoints;
}
