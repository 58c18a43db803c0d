// The TCP connection that carries the control protocol.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { messageOf, type Terminal } from "../command.js";
import type { Options } from "./options.js";

/** Waits, as native does, for one client on every interface. */
export async function acceptClient({ port, ipv6 }: Options, terminal: Terminal): Promise<Socket> {
  const server = createServer({ noDelay: true });
  server.maxConnections = 1;
  try {
    await once(server.listen(port, ipv6 ? "::" : "0.0.0.0"), "listening");
    const chosen = port === 0 ? ` on port ${(server.address() as AddressInfo).port}` : "";
    terminal.print(`Waiting for connection${chosen}...`);
    const [socket] = (await once(server, "connection")) as [Socket];
    terminal.print(
      `Accepted connection from ${socket.remoteAddress ?? "?"}:${socket.remotePort ?? "?"}`,
    );
    return socket;
  } catch (cause) {
    throw new Error(`cannot listen on port ${port}; choose another with -p (${messageOf(cause)})`, {
      cause,
    });
  } finally {
    server.close();
  }
}

export async function connectToServer(
  host: string,
  { port, ipv6, timeoutMs }: Options,
): Promise<Socket> {
  const socket = connect({ host, port, family: ipv6 ? 6 : 4, noDelay: true, timeout: timeoutMs });
  socket.once("timeout", () => socket.destroy(new Error(`no answer in ${timeoutMs / 1000} s`)));
  try {
    await once(socket, "connect");
    return socket.setTimeout(0);
  } catch (cause) {
    const problem = `cannot connect to ${host} port ${port} (${messageOf(cause)})`;
    throw new Error(`${problem}; start the server first, and again for each run`, { cause });
  }
}
