import type { Endpoint } from "../worker/endpoint.js";

/** The context of each event on the tracing channel `ucxjs:call`. */
export interface CallEvent {
  /** Whether the call is made here, or answered here. */
  readonly side: "client" | "server";
  /** The method's name. */
  readonly method: string;
  /** On the client's side, a subscriber to `start` may add to it. */
  readonly metadata: Record<string, string>;
  /** On the server's side, the caller's endpoint. */
  readonly endpoint?: Endpoint;
}

/** Events are built only while it is active. */
export interface CallTracer {
  readonly active: boolean;
  trace(run: () => Promise<unknown>, event: CallEvent): Promise<unknown>;
}

export const NO_TRACER: CallTracer = { active: false, trace: (run) => run() };
