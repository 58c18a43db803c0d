// What both entry points of `ucxjs/rpc` export.
/// <reference lib="esnext.disposable" preserve="true" />
export { RemoteError } from "../protocols/objects/remote-error.js";
export type { Client, Dial } from "./client.js";
export type { Served, ServeOptions, Server } from "./server.js";
export type { CallEvent } from "./tracing.js";
export type {
  AnyApi,
  Arrived,
  Call,
  CallArguments,
  CallName,
  CallOptions,
  Handlers,
  ItemOf,
  ResultOf,
  StopOptions,
  StreamName,
} from "./types.js";
