import { NO_CONTEXT } from "../../src/base/context.js";
import { Client } from "../../src/rpc/client.js";
import { NO_TRACER } from "../../src/rpc/tracing.js";

/** A client whose pauses between dials pass on the virtual clock, on the thread of `worker`. */
export function clientOn(simulation, worker, to, options?) {
  const runtime = {
    scheduler: simulation.threadOf(worker),
    random: (bytes) => simulation.random.fill(bytes),
    captureContext: () => NO_CONTEXT,
    warn: (problem) => simulation.warnings.push(problem),
  };
  return new Client(to, options, runtime, NO_TRACER);
}
