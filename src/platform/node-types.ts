/// <reference types="node" preserve="true" />
import type { Server as HttpServer } from "node:http";
import type { Http2SecureServer } from "node:http2";
import type { Server as HttpsServer } from "node:https";
import type { Duplex } from "node:stream";
import type { ConnectionOptions } from "node:tls";
import type { UpgradeRequest } from "../transports/ws/upgrade-request.js";

export type { UpgradeRequest };

declare module "../worker/node-only.js" {
  interface NodeTypes {
    Duplex: Duplex;
    HttpServer: HttpServer | HttpsServer | Http2SecureServer;
    TlsOptions: ConnectionOptions;
    UpgradeRequest: UpgradeRequest;
  }
}
