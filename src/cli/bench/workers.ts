// The workers of the benchmark. All that bears on speed is left at its default.
import { createWorker, type TransportName, type Worker } from "../../index.js";

/** Someone is waiting at a terminal, where the library's defaults allow for a busy peer. */
export const PATIENCE_MS = 10_000;

/** It meets its peer over loopback, whichever devices `UCX_NET_DEVICES` names for other hosts. */
export function localWorker(transport: TransportName): Promise<Worker> {
  const transports = [...new Set([transport, "tcp"] as const)];
  return createWorker({ transports, devices: ["lo"] });
}

/** It keeps to tcp, even towards a peer on this host. */
export function linkWorker(): Promise<Worker> {
  return createWorker({
    transports: ["tcp"],
    timeouts: { connectMs: PATIENCE_MS },
    keepalive: { intervalMs: PATIENCE_MS / 5, timeoutMs: PATIENCE_MS },
  });
}
