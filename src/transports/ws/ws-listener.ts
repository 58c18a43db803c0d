import type { IncomingMessage, Server as HttpServer } from "node:http";
import type { Duplex } from "node:stream";
import type { WebSocketServer } from "ws";
import { ignore } from "../../base/errors.js";
import { unmapped } from "../../base/ip.js";
import type { Refs } from "../../base/refs.js";
import type { Cancel, Scheduler } from "../../base/scheduler.js";
import type { OnWebClient, Server, WebSite } from "../transport.js";
import { CLIENT_HEADER, NodePipe } from "./node-pipe.js";
import { withOrigin } from "./upgrade-request.js";
import { refuseUpgrade, UpgradeRouter } from "./upgrade-router.js";

/** Bounds on the clients that wait for `authorize`. */
export interface AdmissionLimits {
  readonly scheduler: Scheduler;
  readonly refs: Refs;
  readonly handshakeMs: number;
  readonly maxPendingRequests: number;
}

const UNAVAILABLE = "503 Service Unavailable";
/** How long another upgrade handler has to answer a request that may be its own. */
const OTHERS_FIRST_MS = 1000;

/** Whether another handler has answered the request, and so reads the socket or has ended it. */
function isTaken(socket: Duplex): boolean {
  return !socket.writable || socket.listenerCount("data") > 0;
}

/** One path of an HTTP server: it admits upgrade requests, and makes pipes of them. */
export class WsListener implements Server {
  /** Clients that wait for a decision, with their deadlines. */
  private readonly waiting = new Map<Duplex, Cancel>();
  private readonly removeRoute: () => void;

  constructor(
    private readonly server: HttpServer,
    private readonly site: WebSite,
    private readonly upgrader: WebSocketServer,
    private readonly limits: AdmissionLimits,
    private readonly onClient: OnWebClient,
  ) {
    this.removeRoute = UpgradeRouter.of(server).add(
      site.path,
      (...upgrade) => void this.admit(...upgrade),
    );
  }

  get host(): string {
    const address = this.server.address() ?? "";
    return typeof address === "string" ? address : address.address;
  }

  get port(): number {
    const address = this.server.address() ?? "";
    return typeof address === "string" ? 0 : address.port;
  }

  close(): void {
    this.removeRoute();
    for (const socket of this.waiting.keys()) this.turnAway(socket);
  }

  private async admit(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    const { scheduler, refs, handshakeMs, maxPendingRequests } = this.limits;
    if (isTaken(socket)) return;
    if (this.waiting.size >= maxPendingRequests) {
      refuseUpgrade(socket, UNAVAILABLE);
      return;
    }
    const client = {
      host: unmapped(request.socket.remoteAddress ?? ""),
      port: request.socket.remotePort ?? 0,
    };
    // The HTTP server has taken its own error listener away.
    socket.on("error", ignore).once("close", () => this.stopWaiting(socket));
    this.waiting.set(
      socket,
      scheduler.after(handshakeMs, () => this.turnAway(socket), refs),
    );
    if (this.mayBeForAnother(request))
      await new Promise<void>((resolve) => scheduler.after(OTHERS_FIRST_MS, resolve, refs));
    const grant = isTaken(socket) ? undefined : await this.site.admit(withOrigin(request));
    if (!this.stopWaiting(socket) || isTaken(socket)) return;
    if (!grant) {
      refuseUpgrade(socket, "403 Forbidden");
      return;
    }
    this.upgrader.handleUpgrade(request, socket, head, (webSocket) =>
      this.onClient(
        new NodePipe(webSocket, socket, grant.grantMemory, refs),
        client,
        grant.context,
      ),
    );
  }

  /** A listener without a path cannot know which paths the server's other upgrade handlers serve. */
  private mayBeForAnother({ headers }: IncomingMessage): boolean {
    const shared = this.server.listenerCount("upgrade") > 1;
    return shared && this.site.path === undefined && !(CLIENT_HEADER in headers);
  }

  private turnAway(socket: Duplex): void {
    if (this.stopWaiting(socket) && !isTaken(socket)) refuseUpgrade(socket, UNAVAILABLE);
  }

  /** False if the client has left, or has had its answer. */
  private stopWaiting(socket: Duplex): boolean {
    this.waiting.get(socket)?.();
    return this.waiting.delete(socket);
  }
}
