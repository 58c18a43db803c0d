import type { Duplex } from "node:stream";
import type { RandomSource, Scheduler } from "../base/scheduler.js";
import type { Tracer } from "../protocols/trace.js";
import type { Transports } from "../wireup/station.js";
import type { Endpoint } from "./endpoint.js";

/** Everything that a worker needs from the runtime. An entry point, or a simulation, provides it. */
export interface Platform {
  readonly scheduler: Scheduler;
  readonly random: RandomSource;
  readonly tracer: Tracer;
  readonly transports: Transports;
  /** The default for `onError` and `onWarning`. */
  readonly warn: (problem: unknown) => void;
  readonly createDuplex?: (endpoint: Endpoint) => Duplex;
}
