/**
 * A client and a listener for Python's UCXX and ucx-py.
 *
 * @packageDocumentation
 */
import { invalid } from "./base/errors.js";
import { optionCheck } from "./base/options.js";
import { workerArgument } from "./bridge/arguments.js";
import type { AbortOptions, Worker } from "./index.js";
import { AmRouter } from "./python/am-router.js";
import { greet } from "./python/greet.js";
import { PythonListener, type PythonListenOptions } from "./python/listener.js";
import type { PythonPeer } from "./python/peer.js";
import { assertFunction } from "./worker/arguments.js";

export type { PythonLibrary } from "./python/handshake.js";
export type { PythonListener, PythonListenOptions } from "./python/listener.js";
export type { PythonPeer, PythonRecvOptions } from "./python/peer.js";
export type { PythonTagOptions } from "./python/tags.js";

/** Options for `connectPython`. */
export interface PythonConnectOptions extends AbortOptions {
  /** Default: 127.0.0.1. */
  readonly host?: string | undefined;
  /** The port of Python's `create_listener`. */
  readonly port: number | string;
}

const ADDRESS = { host: "value", port: "value", signal: "value" } as const;
const checkConnect = optionCheck<PythonConnectOptions>("connectPython", ADDRESS);
const checkListen = optionCheck<PythonListenOptions>("listenPython", {
  library: "value",
  ...ADDRESS,
  onWarning: "value",
});

/** Connects to a listener of UCXX or of ucx-py, and finds out which it is. */
export async function connectPython(
  worker: Worker,
  options: PythonConnectOptions,
): Promise<PythonPeer> {
  const { settings } = workerArgument(worker).info();
  checkConnect(options);
  const { host, port, signal } = { ...options } as Partial<PythonConnectOptions>;
  if (port === undefined) throw invalid("connectPython needs a port");
  const router = AmRouter.acquire(worker);
  try {
    return await greet(await worker.connect({ host, port, signal }), router, settings, { signal });
  } finally {
    router.release();
  }
}

/** Listens for the `create_endpoint` of one library. */
export async function listenPython(
  worker: Worker,
  options: PythonListenOptions,
): Promise<PythonListener> {
  const { settings } = workerArgument(worker).info();
  checkListen(options);
  const { library, host, port, signal, onWarning } = { ...options };
  if (!["ucxx", "ucx-py"].includes(library)) throw invalid('library must be "ucxx" or "ucx-py"');
  if (onWarning !== undefined) assertFunction(onWarning, "onWarning");
  const router = AmRouter.acquire(worker);
  try {
    const listener = await worker.listen({ host, port, signal });
    return new PythonListener(listener, router, settings, options);
  } catch (error) {
    router.release();
    throw error;
  }
}
