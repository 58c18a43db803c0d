/**
 * UCX's UCP layer for Node: tags, active messages, streams and remote memory, between threads,
 * processes, browsers and native UCX programs.
 *
 * @packageDocumentation
 */
import { ignore } from "./base/errors.js";
import { noDeviceWarning, readEnvironment } from "./platform/environment.js";
import { setLogLevel, shows } from "./platform/log.js";
import { nodeServices, threadLoop } from "./platform/node-platform.js";
import { SelfTransport } from "./transports/self/self-transport.js";
import { ShmTransport } from "./transports/shm/shm-transport.js";
import { thisHost } from "./transports/tcp/host.js";
import { TcpNetwork } from "./transports/tcp/tcp-network.js";
import { WsTransport } from "./transports/ws/ws-transport.js";
import type { Transports } from "./wireup/station.js";
import { resolveSettings, type WorkerOptions, type WorkerSettings } from "./worker/options.js";
import { Worker } from "./worker/worker.js";

export * from "./public.js";
export type { UpgradeRequest } from "./platform/node-types.js";

function chooseTransports(settings: WorkerSettings): Transports {
  const { transports, spinUs, tcp, shm, timeouts, limits } = settings;
  const loop = threadLoop();
  return {
    network: transports.includes("tcp")
      ? new TcpNetwork({ ...tcp, loop, spinUs, host: thisHost })
      : undefined,
    web: transports.includes("ws")
      ? new WsTransport({ ...timeouts, ...limits, scheduler: loop })
      : undefined,
    createLocal: (uuid) =>
      [new SelfTransport(uuid, loop), new ShmTransport(uuid, { ...shm, loop, spinUs })].filter(
        ({ name }) => transports.includes(name),
      ),
  };
}

/** Creates a worker. It opens no port until it listens, connects or is asked for its address. */
export function createWorker(options: WorkerOptions = {}): Promise<Worker> {
  return new Promise((resolve) => {
    const { options: inherited, logLevel, warnings } = readEnvironment(process.env, options);
    const settings = resolveSettings(options, inherited);
    const { onError, onWarning = shows(logLevel, "warn") ? undefined : ignore } = options;
    const platform = { ...nodeServices(), transports: chooseTransports(settings) };
    const worker = new Worker(platform, settings, { onError, onWarning });
    setLogLevel(logLevel);
    for (const warning of [...warnings, ...noDeviceWarning(worker)])
      worker.core.context.surroundings.onWarning(warning);
    resolve(worker);
  });
}
