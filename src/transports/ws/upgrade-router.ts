import type { IncomingMessage, Server } from "node:http";
import type { Duplex } from "node:stream";
import { ignore, UcxError } from "../../base/errors.js";
import { show } from "../../base/text.js";
import { handBack, leaveRequests } from "./other-requests.js";

export type UpgradeHandler = (request: IncomingMessage, socket: Duplex, head: Buffer) => void;

const routers = new WeakMap<Server, UpgradeRouter>();

/** Answers an upgrade request with an HTTP error, such as `"403 Forbidden"`. */
export function refuseUpgrade(socket: Duplex, status: string): void {
  socket.on("error", ignore);
  socket.end(`HTTP/1.1 ${status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n`, () =>
    socket.destroy(),
  );
}

/** Shares one HTTP server among listeners by path, and with other users of its upgrade event. */
export class UpgradeRouter {
  /** The key `undefined` takes the paths that have no handler of their own. */
  private readonly handlers = new Map<string | undefined, UpgradeHandler>();
  private stopLeaving = ignore;

  static of(server: Server): UpgradeRouter {
    const router = routers.get(server) ?? new UpgradeRouter(server);
    routers.set(server, router);
    return router;
  }

  private constructor(private readonly server: Server) {}

  /** Returns a function that removes the route. */
  add(path: string | undefined, handler: UpgradeHandler): () => void {
    const { server, handlers } = this;
    if (handlers.has(path)) {
      const which = path === undefined ? "every path" : `the path ${show(path)}`;
      throw new UcxError("UCS_ERR_BUSY", `this server has a listener for ${which} already`);
    }
    if (handlers.size === 0) {
      server.on("upgrade", this.route);
      this.stopLeaving = leaveRequests(server, this.isForRequestHandler);
    }
    handlers.set(path, handler);
    return () => {
      handlers.delete(path);
      if (handlers.size > 0) return;
      server.off("upgrade", this.route);
      this.stopLeaving();
    };
  }

  private handlerFor({ url = "", headers }: IncomingMessage): UpgradeHandler | undefined {
    if (headers.upgrade?.toLowerCase() !== "websocket") return undefined;
    const [path] = url.split("?", 1);
    return this.handlers.get(path) ?? this.handlers.get(undefined);
  }

  /** Whether it is not ours, and would have been an ordinary request without us. */
  private readonly isForRequestHandler = (request: IncomingMessage): boolean =>
    this.server.listeners("upgrade").every((listener) => listener === this.route) &&
    this.server.listenerCount("request") > 0 &&
    !this.handlerFor(request);

  private readonly route: UpgradeHandler = (request, socket, head) => {
    const handler = this.handlerFor(request);
    if (handler) handler(request, socket, head);
    else if (this.isForRequestHandler(request)) handBack(this.server, request, socket, head);
    else if (this.server.listenerCount("upgrade") === 1) refuseUpgrade(socket, "404 Not Found");
  };
}
