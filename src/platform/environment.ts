import type { WorkerOptions } from "../worker/options.js";

/** The options that `UCX_*` variables ask for. */
export function optionsFromEnvironment(
  environment: Partial<Record<string, string>>,
): WorkerOptions {
  const devices = environment.UCX_NET_DEVICES;
  return { devices: devices && devices !== "all" ? devices.split(",") : undefined };
}
