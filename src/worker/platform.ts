import type { Data } from "../base/bytes.js";
import type { RandomSource, Scheduler } from "../base/scheduler.js";
import type { MessagePackLibrary } from "../protocols/objects.js";
import type { Tracer } from "../protocols/peer/trace.js";
import type { Transport, TransportKind } from "../transports/transport.js";
import type { AbortOptions } from "./arguments.js";
import type { NodeOnly } from "./node-only.js";
import type { WorkerSettings } from "./options.js";

/** The part of an endpoint that a `Duplex` is made of. */
export interface ByteStream {
  streamSend(data: Data, options: AbortOptions): Promise<void>;
  streamRecv(options: AbortOptions): Promise<Uint8Array | null>;
  flush(options: AbortOptions): Promise<void>;
}

/** Everything that a worker needs from the runtime. An entry point, or a simulation, provides it. */
export interface Platform {
  readonly scheduler: Scheduler;
  readonly random: RandomSource;
  readonly tracer: Tracer;
  /** Opens the transports that are turned on, for the worker with this uuid. */
  readonly openTransports: (uuid: bigint) => Transport[];
  /** The default for `onError` and `onWarning`. */
  readonly warn: (problem: unknown) => void;
  /** Synchronous, so that an object keeps its place among the sends around it. */
  readonly loadMessagePack: () => MessagePackLibrary;
  /** `beforeClose` takes a function to call when a close begins, while sends are still accepted. */
  readonly createDuplex?: (
    stream: ByteStream,
    beforeClose: (lastCall: () => void) => void,
  ) => NodeOnly<"Duplex">;
}

/** Those of a runtime's transports that the settings turn on. */
export function transportsFor<Loop>(
  kinds: readonly TransportKind<WorkerSettings & { readonly uuid: bigint; readonly loop: Loop }>[],
  settings: WorkerSettings,
  loop: Loop,
): Platform["openTransports"] {
  return (uuid) =>
    kinds
      .filter(({ name }) => settings.transports.includes(name))
      .map((kind) => kind.open({ ...settings, uuid, loop }));
}
