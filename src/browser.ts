/**
 * ucxjs for browsers and web workers: the same API, over the platform's WebSocket.
 *
 * @packageDocumentation
 */
import { browserServices } from "./platform/browser-platform.js";
import { self } from "./transports/self/self-transport.js";
import { ws } from "./transports/ws/browser-transport.js";
import { transportsFor, withTransportsOf } from "./worker/platform.js";
import { resolveSettings, type WorkerOptions } from "./worker/options.js";
import { Worker } from "./worker/worker.js";

export * from "./public.js";

const TRANSPORTS = [self, ws];

/** Creates a worker, which reaches servers with `connect({ url })`. It has only ws and self. */
export function createWorker(options: WorkerOptions = {}): Promise<Worker> {
  return new Promise((resolve) => {
    const services = browserServices();
    const settings = withTransportsOf(TRANSPORTS, resolveSettings(options));
    const openTransports = transportsFor(TRANSPORTS, settings, services.scheduler);
    resolve(new Worker({ ...services, openTransports }, settings, options));
  });
}
