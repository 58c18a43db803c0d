import type { Server as HttpServer } from "node:http";
import { invalid, UcxError } from "../../base/errors.js";
import { abortable } from "../../base/operation.js";
import { escapeText, show } from "../../base/text.js";
import type { Pipe } from "../pipe.js";
import { socketError } from "../socket-error.js";
import type { OnWebClient, Server, TransportKind, Web, WebDial, WebSite } from "../transport.js";
import { CLIENT_HEADER, loadWs, NodePipe, SOCKET_OPTIONS } from "./node-pipe.js";
import { WsListener, type AdmissionLimits } from "./ws-listener.js";

interface WsSetup {
  readonly loop: AdmissionLimits["scheduler"];
  readonly refs: AdmissionLimits["refs"];
  readonly timeouts: Pick<AdmissionLimits, "handshakeMs">;
  readonly limits: Pick<AdmissionLimits, "maxPendingRequests">;
}

/** WebSockets in Node, by way of the `ws` package. */
export const ws: TransportKind<WsSetup> = {
  name: "ws",
  // A list that is written for native UCX cannot name ws, which runs over tcp.
  aliases: { include: ["tcp"], exclude: [] },
  open: ({ loop, refs, timeouts, limits }) => ({
    web: new NodeWeb({ ...timeouts, ...limits, refs, scheduler: loop }),
  }),
};

class NodeWeb implements Web {
  constructor(private readonly limits: AdmissionLimits) {}

  async connect({ url, headers, tls, grantMemory }: WebDial, signal: AbortSignal): Promise<Pipe> {
    const { WebSocket } = await loadWs();
    signal.throwIfAborted();
    const socket = new WebSocket(url, {
      ...tls,
      headers: { ...headers, [CLIENT_HEADER]: "1" },
      ...SOCKET_OPTIONS,
    });
    const opened = new Promise<Pipe>((resolve, reject) => {
      socket.once("upgrade", (response) => {
        socket.once("open", () =>
          resolve(new NodePipe(socket, response.socket, grantMemory, this.limits.refs)),
        );
      });
      socket.on("error", (error) => reject(dialError(error, url)));
      socket.once("unexpected-response", (_request, { statusCode = 0 }) => {
        reject(refusal(statusCode));
        socket.terminate();
      });
    });
    return abortable(opened, signal, () => socket.terminate());
  }

  async listen(site: WebSite, onClient: OnWebClient): Promise<Server> {
    const { server } = site;
    if (!isHttpServer(server))
      throw invalid(`server must be an http.Server or https.Server, not ${show(server)}`);
    const { WebSocketServer } = await loadWs();
    const upgrader = new WebSocketServer({
      ...SOCKET_OPTIONS,
      noServer: true,
      clientTracking: false,
    });
    return new WsListener(server, site, upgrader, this.limits, onClient);
  }
}

/** By shape, as `ws` takes it. An Express application has events too, but is a function. */
function isHttpServer(value: unknown): value is HttpServer {
  return typeof value === "object" && value !== null && "on" in value && "address" in value;
}

/** What OpenSSL makes of an answer in plain text. */
const NOT_TLS = /wrong.version.number|packet.length.too.long/i;

function dialError(error: Error, url: URL): UcxError {
  if (!("code" in error) || NOT_TLS.test(error.message)) {
    const reason =
      "code" in error ? "the server does not speak TLS; use a ws: URL" : escapeText(error.message);
    return new UcxError("UCS_ERR_IO_ERROR", `cannot open the WebSocket: ${reason}`, {
      cause: error,
    });
  }
  const { code, message } = socketError("open the WebSocket", error);
  const mayBeTls = error.code === "ECONNRESET" && url.protocol === "ws:";
  const doubt = mayBeTls
    ? "; a server that speaks TLS does that, and needs a wss: URL; so does a plain listen({ port }), which needs connect({ port })"
    : "";
  return new UcxError(code, message + doubt, { cause: error });
}

function refusal(status: number): UcxError {
  const answer = `the server answered the upgrade with HTTP ${status}`;
  return status === 401 || status === 403
    ? new UcxError(
        "UCS_ERR_REJECTED",
        `${answer}; it does not authorize this client or origin (authorize, origins)`,
      )
    : new UcxError("UCS_ERR_NOT_CONNECTED", `${answer}; ${meaningOf(status)}`);
}

function meaningOf(status: number): string {
  if (status === 503)
    return "it is unavailable: a listener says so when it is full (limits.maxPendingRequests), slow to authorize or closing";
  if (status >= 500) return "it has failed, or is a proxy that cannot reach it";
  if (status === 429) return "it limits how often a client may connect";
  if (status >= 300 && status < 400) return "a redirect is not followed, so give the final URL";
  return "no listener takes clients at that path";
}
