// Once a server has an upgrade listener, Node gives that every request with an Upgrade header, even
// curl's offer of HTTP/2. Those that are not ours have to reach the server's request handler still.
import type { IncomingMessage, Server } from "node:http";
import type { Duplex } from "node:stream";
import { ignore } from "../../base/errors.js";

type Filter = (request: IncomingMessage) => boolean;

/** Has Node leave the requests that `isOthers` picks, where it asks. Gives a function that undoes that. */
export function leaveRequests(
  server: Server & { shouldUpgradeCallback?: Filter },
  isOthers: Filter,
): () => void {
  const { shouldUpgradeCallback: theirs } = server;
  if (!theirs) return ignore;
  const ours: Filter = (request) => theirs.call(server, request) && !isOthers(request);
  server.shouldUpgradeCallback = ours;
  return () => {
    if (server.shouldUpgradeCallback === ours) server.shouldUpgradeCallback = theirs;
  };
}

/** Where Node does not ask: has the server read the request again, without its Upgrade header. */
export function handBack(
  server: Server,
  { method = "", url = "", httpVersion, rawHeaders }: IncomingMessage,
  socket: Duplex,
  head: Buffer,
): void {
  const headers = rawHeaders.flatMap((name, index) =>
    index % 2 === 1 || /^upgrade$/i.test(name) ? [] : `${name}:${rawHeaders[index + 1] ?? ""}`,
  );
  const text = [`${method} ${url} HTTP/${httpVersion}`, ...headers, "", ""].join("\r\n");
  socket.unshift(Buffer.concat([Buffer.from(text, "latin1"), head]));
  server.emit("encrypted" in socket ? "secureConnection" : "connection", socket);
}
