import { once } from "node:events";
import type { Server } from "node:net";
import type { SocketAddress } from "../../base/ip.js";
import { isDenied } from "./permission.js";

const BACKLOG = 4096;

/** Starts to listen, and never throws but by rejecting. The processes of a cluster may share a `shared` one. */
export async function bind(
  server: Server,
  where: SocketAddress | { readonly path: string },
  shared: boolean,
): Promise<void> {
  // Node would throw this from a later tick, where nobody can catch it.
  if ("port" in where && isDenied("net"))
    throw Object.assign(new Error("the network is denied"), { code: "ERR_ACCESS_DENIED" });
  await once(server.listen({ ...where, backlog: BACKLOG, exclusive: !shared }), "listening");
}
