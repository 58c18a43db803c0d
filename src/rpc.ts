/**
 * Typed calls and streams between ucxjs peers.
 *
 * @packageDocumentation
 */
import { tracingChannel } from "node:diagnostics_channel";
import { nodeServices } from "./platform/node-platform.js";
import { Client } from "./rpc/client.js";
import { Server, type Serve, type Served } from "./rpc/server.js";
import type { CallEvent, CallTracer } from "./rpc/tracing.js";
import type { ClientOptions, Dial } from "./rpc/types.js";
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
export const serve: Serve = (served: Served, api: object, options?: object) =>
  new Server(served, api, options, tracer);

/** A client for the `Api` that is served at the other end of an endpoint, or of whichever the functions dial. */
export function createClient<Api = Record<string, unknown>>(
  to: Endpoint | Dial | readonly Dial[],
  options?: ClientOptions,
): Client<Api> {
  return new Client(to, options, nodeServices(), tracer);
}
