/**
 * `ucxjs/rpc` for browsers and web workers, which have no diagnostics channels.
 *
 * @packageDocumentation
 */
import { browserServices } from "./platform/browser-platform.js";
import { checkCreateClient, Client, type Dial } from "./rpc/client.js";
import { Server, type Served, type ServeOptions } from "./rpc/server.js";
import { NO_TRACER } from "./rpc/tracing.js";
import type { AnyApi, Handlers } from "./rpc/types.js";
import type { Endpoint } from "./worker/endpoint.js";

export * from "./rpc/public.js";

/** Answers calls to the methods of `api` from the other end of an endpoint. */
export function serve<Api extends AnyApi>(
  served: Served,
  api: Api & Handlers<Api>,
  options?: ServeOptions & { readonly methods?: undefined },
): Server;
/** Answers calls to the listed methods of `api`, which may be an instance. */
export function serve<Api extends object, Name extends keyof Api & string>(
  served: Served,
  api: Api & Handlers<Pick<Api, Name>>,
  options: ServeOptions & { readonly methods?: readonly Name[] | undefined },
): Server;
export function serve(served: Served, api: object, options?: ServeOptions): Server {
  return new Server(served, api, options, NO_TRACER);
}

/** A client for the `Api` that is served at the other end of an endpoint, or of whichever a function dials. */
export function createClient<Api = Record<string, unknown>>(to: Endpoint | Dial): Client<Api>;
export function createClient<Api>(to: Endpoint | Dial, options?: unknown): Client<Api> {
  checkCreateClient(options);
  return new Client(to, browserServices(), NO_TRACER);
}
