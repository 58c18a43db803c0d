import { once } from "node:events";
import { createServer, type Server } from "node:http";
import { onTestFinished } from "vitest";

/** A server that listens on loopback until the test ends. */
export async function httpServer<T extends Server = Server>(server = createServer() as T) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return server;
}

export function urlOf({ port }: { port: number }, path = "/", scheme = "ws"): string {
  return `${scheme}://127.0.0.1:${port}${path}`;
}
