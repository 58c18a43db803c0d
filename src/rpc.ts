/**
 * Typed calls and streams between ucxjs peers.
 *
 * @packageDocumentation
 */
import { tracingChannel } from "node:diagnostics_channel";
import { nodeServices } from "./platform/node-platform.js";
import { checkCreateClient, Client, type Dial } from "./rpc/client.js";
import { Server, type Served, type ServeOptions } from "./rpc/server.js";
import type { CallEvent, CallTracer } from "./rpc/tracing.js";
import type { AnyApi, Handlers } from "./rpc/types.js";
import type { Endpoint } from "./worker/endpoint.js";

export * from "./rpc/public.js";

const channel = tracingChannel<unknown, CallEvent>("ucxjs:call");
const { start, end, asyncStart, asyncEnd, error } = channel;

const tracer: CallTracer = {
  // The tracing channel has a flag of its own only from Node 20.13.
  get active() {
    return (
      start.hasSubscribers ||
      end.hasSubscribers ||
      asyncStart.hasSubscribers ||
      asyncEnd.hasSubscribers ||
      error.hasSubscribers
    );
  },
  trace: (run, event) => channel.tracePromise(run, event),
};

/** Answers calls to the methods of `api`: from a listener's clients, a worker's peers by address, or one endpoint. */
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
  return new Server(served, api, options, tracer);
}

/** A client for the `Api` that is served at the other end of an endpoint, or of whichever a function dials. */
export function createClient<Api = Record<string, unknown>>(to: Endpoint | Dial): Client<Api>;
export function createClient<Api>(to: Endpoint | Dial, options?: unknown): Client<Api> {
  checkCreateClient(options);
  return new Client(to, nodeServices(), tracer);
}
