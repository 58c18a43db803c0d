/**
 * `ucxjs/rpc` for browsers and web workers, which have no diagnostics channels.
 *
 * @packageDocumentation
 */
import { browserServices } from "./platform/browser-platform.js";
import { Client } from "./rpc/client.js";
import { Server, type Serve, type Served } from "./rpc/server.js";
import { NO_TRACER } from "./rpc/tracing.js";
import type { ClientOptions, Dial } from "./rpc/types.js";
import type { Endpoint } from "./worker/endpoint.js";

export * from "./rpc/public.js";

/** Answers calls to the methods of `api`: from a listener's clients, a worker's peers by address, or one endpoint. */
export const serve: Serve = (served: Served, api: object, options?: object) =>
  new Server(served, api, options, NO_TRACER);

/** A client for the `Api` that is served at the other end of an endpoint, or of whichever the functions dial. */
export function createClient<Api = Record<string, unknown>>(
  to: Endpoint | Dial | readonly Dial[],
  options?: ClientOptions,
): Client<Api> {
  return new Client(to, options, browserServices(), NO_TRACER);
}
