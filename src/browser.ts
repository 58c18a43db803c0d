/**
 * ucxjs for browsers and web workers: the same API, over the platform's WebSocket.
 *
 * @packageDocumentation
 */
import { browserServices } from "./platform/browser-platform.js";
import { SelfTransport } from "./transports/self/self-transport.js";
import { BrowserTransport } from "./transports/ws/browser-transport.js";
import type { Transports } from "./wireup/station.js";
import { resolveSettings, type WorkerOptions } from "./worker/options.js";
import { Worker } from "./worker/worker.js";

export * from "./public.js";

/** Creates a worker, which reaches servers with `connect({ url })`. It has only ws and self. */
export function createWorker(options: WorkerOptions = {}): Promise<Worker> {
  return new Promise((resolve) => {
    const services = browserServices();
    const asked = resolveSettings(options);
    const names = asked.transports.filter((name) => name === "self" || name === "ws");
    const transports: Transports = {
      network: undefined,
      web: names.includes("ws") ? new BrowserTransport(services.scheduler) : undefined,
      createLocal: (uuid) =>
        names.includes("self") ? [new SelfTransport(uuid, services.scheduler)] : [],
    };
    resolve(new Worker({ ...services, transports }, { ...asked, transports: names }, options));
  });
}
