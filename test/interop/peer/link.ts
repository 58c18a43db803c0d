// Connects two peer processes.
import type { ErrorMode } from "./commands.js";
import type { Peer } from "./peer.js";

/** One end of a connection. */
export interface End {
  readonly peer: Peer;
  readonly ep: number;
}

export interface LinkOptions {
  by: "listener" | "address";
  errorMode: ErrorMode;
}

const listeningPorts = new WeakMap<Peer, number>();

/** The port of the peer's one listener, which is opened on first use. */
export async function portOf(peer: Peer): Promise<number> {
  if (!listeningPorts.has(peer)) {
    listeningPorts.set(peer, (await peer.call("listen", { host: peer.ip })).port);
  }
  return listeningPorts.get(peer)!;
}

/** The client's end and the server's. By address, the client is the first to make its endpoint. */
export async function link(
  client: Peer,
  server: Peer,
  { by, errorMode }: LinkOptions = { by: "listener", errorMode: "peer" },
): Promise<[End, End]> {
  if (by === "address") {
    return [await byAddress(client, server, errorMode), await byAddress(server, client, errorMode)];
  }
  const port = await portOf(server);
  const [connected, accepted] = await Promise.all([
    client.call("connect", { host: server.ip, port, errorMode }),
    server.call("accept", { errorMode }),
  ]);
  return [
    { peer: client, ep: connected.ep },
    { peer: server, ep: accepted.ep },
  ];
}

export async function byAddress(peer: Peer, target: Peer, errorMode: ErrorMode): Promise<End> {
  const { address } = await target.call("address", {});
  return { peer, ...(await peer.call("connectAddress", { address, errorMode })) };
}
