// The TCP connection that carries the control protocol.
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import { messageOf, type Terminal } from "../command.js";
import { Control } from "./control.js";
import type { Options } from "./options.js";
import { decodeRequest, NotARequest } from "./request.js";
import type { Client } from "./server.js";

/** Connections that have not yet shown what they are. */
const MAX_CANDIDATES = 64;

/** Waits, as native does, for one client on every interface. */
export async function acceptClient(options: Options, terminal: Terminal): Promise<Client> {
  const { port, ipv6, timeoutMs } = options;
  const server = createServer({ noDelay: true });
  server.maxConnections = MAX_CANDIDATES;
  try {
    await once(server.listen(port, ipv6 ? "::" : "0.0.0.0"), "listening");
  } catch (cause) {
    const advice = `choose another with -p (${messageOf(cause)})`;
    throw new Error(`cannot listen on port ${port}; ${advice}`, { cause });
  }
  const chosen = port === 0 ? ` on port ${(server.address() as AddressInfo).port}` : "";
  terminal.print(`Waiting for connection${chosen}...`);

  const candidates = new Set<Control>();
  async function examine(socket: Socket): Promise<Client | undefined> {
    const from = `${socket.remoteAddress ?? "?"}:${socket.remotePort ?? "?"}`;
    const control = new Control(socket, "the client", timeoutMs);
    candidates.add(control);
    try {
      const request = await control.read(decodeRequest);
      terminal.print(`Accepted connection from ${from}`);
      return { control, request };
    } catch (error) {
      control.abandon();
      // A port scan or a health check is no reason to stop, but a client that we must refuse is.
      if (!(error instanceof NotARequest) && error !== control.signal.reason) throw error;
      if (server.listening) terminal.warn(`ignoring ${from}: ${messageOf(error)}`);
      return undefined;
    } finally {
      candidates.delete(control);
    }
  }

  try {
    return await new Promise<Client>((resolve, reject) => {
      server.on("error", reject);
      server.on("connection", (socket) => {
        examine(socket).then((client) => client && resolve(client), reject);
      });
    });
  } finally {
    server.close();
    for (const control of candidates) control.abandon();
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
    const advice = /^[^:]+:\d+$/.test(host)
      ? "give the port with -p"
      : "start the server first, and again for each run";
    throw new Error(`${problem}; ${advice}`, { cause });
  }
}
