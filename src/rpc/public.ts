// What both entry points of `ucxjs/rpc` export.
/// <reference lib="esnext.disposable" preserve="true" />
export { RemoteError } from "../protocols/objects/remote-error.js";
export { transfer } from "../protocols/objects/transfers.js";
export type { Client } from "./client.js";
export type { Serve, Served, Server } from "./server.js";
export type { CallEvent } from "./tracing.js";
export type {
  AnyApi,
  Arrived,
  Call,
  CallArguments,
  CallName,
  CallOf,
  CallOptions,
  ClientCall,
  ClientInterceptor,
  ClientOptions,
  Dial,
  Handlers,
  ItemOf,
  ResultOf,
  ServeOptions,
  ServerInterceptor,
  ServerStats,
  StopOptions,
  StreamName,
} from "./types.js";
