import { ignore } from "../../../src/base/errors.js";
import { nodeServices } from "../../../src/platform/node-platform.js";
import { silentTracer } from "../../../src/protocols/peer/trace.js";
import { resolveSettings, type WorkerOptions } from "../../../src/worker/options.js";
import { Worker } from "../../../src/worker/worker.js";
import { Clock } from "../../support/simulation/clock.js";
import { Thread } from "../../support/simulation/thread.js";

const services = nodeServices();
const DEFAULTS = resolveSettings({ rendezvousThreshold: 32 });

/**
 * A worker with no transports, cheap enough to make for every input. Its random source is constant,
 * so that its ids and addresses are the same each time and samples can name them.
 */
export function createBareWorker(options?: WorkerOptions): { worker: Worker; clock: Clock } {
  const clock = new Clock();
  const platform = {
    ...services,
    scheduler: new Thread(clock, 1000),
    random: (bytes: Uint8Array) => void bytes.fill(7),
    tracer: silentTracer,
    warn: ignore,
    openTransports: () => [],
  };
  return { worker: new Worker(platform, options ? resolveSettings(options) : DEFAULTS, {}), clock };
}
