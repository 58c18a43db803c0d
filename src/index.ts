import { optionsFromEnvironment } from "./platform/environment.js";
import { nodeServices, threadLoop } from "./platform/node-platform.js";
import { SelfTransport } from "./transports/self/self-transport.js";
import { ShmTransport } from "./transports/shm/shm-transport.js";
import { thisHost } from "./transports/tcp/host.js";
import { TcpNetwork } from "./transports/tcp/tcp-network.js";
import type { Transports } from "./wireup/station.js";
import { resolveSettings, type WorkerOptions, type WorkerSettings } from "./worker/options.js";
import { Worker } from "./worker/worker.js";

export * from "./public.js";

function chooseTransports({ transports, spinUs, tcp, shm }: WorkerSettings): Transports {
  const loop = threadLoop();
  return {
    network: transports.includes("tcp")
      ? new TcpNetwork({ ...tcp, loop, spinUs, host: thisHost })
      : undefined,
    web: undefined,
    createLocal: (uuid) =>
      [new SelfTransport(uuid, loop), new ShmTransport(uuid, { ...shm, loop, spinUs })].filter(
        ({ name }) => transports.includes(name),
      ),
  };
}

/** Creates a worker. It opens no port until it listens, connects or is asked for its address. */
export function createWorker(options: WorkerOptions = {}): Promise<Worker> {
  return new Promise((resolve) => {
    const settings = resolveSettings(options, optionsFromEnvironment(process.env));
    resolve(
      new Worker({ ...nodeServices(), transports: chooseTransports(settings) }, settings, options),
    );
  });
}
