import type { IncomingMessage } from "node:http";

/** Node's request for a WebSocket upgrade, with its `headers`, `url` and `socket`. */
export interface UpgradeRequest extends IncomingMessage {
  /** The origin of the page that connects. Undefined for a client that is no browser. */
  readonly origin: string | undefined;
  /** Whether `origin` is this server's own, going by the `Host` header. */
  readonly sameOrigin: boolean;
}

export function withOrigin(request: IncomingMessage): UpgradeRequest {
  const { origin, host } = request.headers;
  const encrypted = "encrypted" in request.socket;
  return Object.assign(request, { origin, sameOrigin: isSameOrigin(origin, host, encrypted) });
}

function isSameOrigin(origin: string | undefined, host = "", encrypted: boolean): boolean {
  // A plain connection may have come through a proxy that ended the page's TLS.
  const own = (encrypted ? ["https"] : ["http", "https"]).map((scheme) => `${scheme}://${host}`);
  return own.some((url) => URL.canParse(url) && new URL(url).origin === origin);
}
