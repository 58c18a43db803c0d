import type { RandomSource, Scheduler } from "../base/scheduler.js";
import type { MessagePackLibrary } from "../protocols/objects.js";
import type { Tracer } from "../protocols/trace.js";
import type { Transports } from "../wireup/station.js";
import type { Endpoint } from "./endpoint.js";
import type { NodeOnly } from "./node-only.js";

/** Everything that a worker needs from the runtime. An entry point, or a simulation, provides it. */
export interface Platform {
  readonly scheduler: Scheduler;
  readonly random: RandomSource;
  readonly tracer: Tracer;
  readonly transports: Transports;
  /** The default for `onError` and `onWarning`. */
  readonly warn: (problem: unknown) => void;
  /** Synchronous, so that an object keeps its place among the sends around it. */
  readonly loadMessagePack: () => MessagePackLibrary;
  readonly createDuplex?: (endpoint: Endpoint) => NodeOnly<"Duplex">;
}
