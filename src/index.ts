/**
 * UCX's UCP layer for Node: tags, active messages, streams and remote memory, between threads,
 * processes, browsers and native UCX programs.
 *
 * @packageDocumentation
 */
import { defaultWorkerBytes, setMemoryHooks } from "./base/bytes.js";
import { ignore } from "./base/errors.js";
import { noDeviceWarning, readEnvironment } from "./platform/environment.js";
import { deliverAtExit } from "./platform/exit.js";
import { setLogLevel, shows } from "./platform/log.js";
import { nodeMemory } from "./platform/node-memory.js";
import { nodeServices, threadLoop } from "./platform/node-platform.js";
import type { PollingLoop } from "./platform/polling-loop.js";
import { ipc } from "./transports/ipc/ipc-transport.js";
import { self } from "./transports/self/self-transport.js";
import { shm } from "./transports/shm/shm-transport.js";
import { tcp } from "./transports/tcp/tcp-transport.js";
import { ws } from "./transports/ws/ws-transport.js";
import { transportsFor, withTransportsOf } from "./worker/platform.js";
import { resolveSettings, type WorkerOptions } from "./worker/options.js";
import { Worker } from "./worker/worker.js";

export * from "./public.js";
export type { UpgradeRequest } from "./platform/node-types.js";

const TRANSPORTS = [self, shm, ipc, tcp, ws];

setMemoryHooks(nodeMemory);

/** Creates a worker. It opens no port until it listens, connects or is asked for its address. */
export function createWorker(options: WorkerOptions = {}): Promise<Worker> {
  return new Promise((resolve) => {
    const {
      options: inherited,
      logLevel,
      warnings,
    } = readEnvironment(process.env, TRANSPORTS, options);
    const limits = { maxWorkerBytes: defaultWorkerBytes() };
    const asked = resolveSettings(options, inherited, { limits });
    const settings = withTransportsOf(TRANSPORTS, asked);
    const { onError, onWarning = shows(logLevel, "warn") ? undefined : ignore } = options;
    const openTransports = transportsFor<PollingLoop>(TRANSPORTS, settings, threadLoop());
    const platform = { ...nodeServices(), openTransports };
    const worker = new Worker(platform, settings, { onError, onWarning });
    deliverAtExit(worker.parts.protocols.peers);
    setLogLevel(logLevel);
    for (const warning of [...warnings, ...noDeviceWarning(worker)])
      worker.parts.protocols.peers.reporter.warn(warning);
    resolve(worker);
  });
}
