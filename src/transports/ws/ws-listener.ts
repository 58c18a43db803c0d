import type { IncomingMessage, Server as HttpServer } from "node:http";
import type { Duplex } from "node:stream";
import type { WebSocketServer } from "ws";
import { ignore } from "../../base/errors.js";
import { unmapped, type SocketAddress } from "../../base/ip.js";
import type { Cancel, Scheduler } from "../../base/scheduler.js";
import type { Pipe } from "../pipe.js";
import type { Server, WebSite } from "../transport.js";
import { NodePipe } from "./node-pipe.js";
import { withOrigin } from "./upgrade-request.js";
import { refuseUpgrade, UpgradeRouter } from "./upgrade-router.js";

/** Bounds on the clients that wait for `authorize`. */
export interface AdmissionLimits {
  readonly scheduler: Scheduler;
  readonly handshakeMs: number;
  readonly maxPendingRequests: number;
}

const UNAVAILABLE = "503 Service Unavailable";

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
    private readonly onPipe: (pipe: Pipe, client: SocketAddress) => void,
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
    const { scheduler, handshakeMs, maxPendingRequests } = this.limits;
    if (this.waiting.size >= maxPendingRequests) {
      refuseUpgrade(socket, UNAVAILABLE);
      return;
    }
    const { remoteAddress = "", remotePort = 0 } = request.socket;
    // The HTTP server has taken its own error listener away.
    socket.on("error", ignore).once("close", () => this.stopWaiting(socket));
    this.waiting.set(
      socket,
      scheduler.after(handshakeMs, () => this.turnAway(socket)),
    );
    const grant = await this.site.admit(withOrigin(request));
    if (!this.stopWaiting(socket)) return;
    if (!grant) {
      refuseUpgrade(socket, "403 Forbidden");
      return;
    }
    this.upgrader.handleUpgrade(request, socket, head, (webSocket) =>
      this.onPipe(new NodePipe(webSocket, socket, grant.grantMemory), {
        host: unmapped(remoteAddress),
        port: remotePort,
      }),
    );
  }

  private turnAway(socket: Duplex): void {
    if (this.stopWaiting(socket)) refuseUpgrade(socket, UNAVAILABLE);
  }

  /** False if the client has left, or has had its answer. */
  private stopWaiting(socket: Duplex): boolean {
    this.waiting.get(socket)?.();
    return this.waiting.delete(socket);
  }
}
