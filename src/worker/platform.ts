import type { CaptureContext } from "../base/context.js";
import type { RandomSource, Scheduler } from "../base/scheduler.js";
import type { Tracer } from "../protocols/peer/trace.js";
import type { Transport, TransportKind, TransportOwner } from "../transports/transport.js";
import type { NodeOnly } from "./node-only.js";
import type { WorkerSettings } from "./options.js";

/** The part of an endpoint that a `Duplex` is made of. */
export interface ByteStream {
  send(chunks: Uint8Array[], signal: AbortSignal): Promise<void>;
  /** `onTaken` has the bytes at the moment that they leave the stream. */
  read(signal: AbortSignal, onTaken: (bytes: Uint8Array) => void): Promise<Uint8Array | null>;
  unread(bytes: Uint8Array): void;
  flush(signal: AbortSignal): Promise<void>;
  /** Takes a function to call before a flush, a close or another send, which must not pass buffered writes. */
  onOvertaking(sendBuffered: () => void): void;
  hasUnreadBytes(): boolean;
  wasForced(): boolean;
  readonly closed: Promise<unknown>;
}

/** Everything that a worker needs from the runtime. An entry point, or a simulation, provides it. */
export interface Platform {
  readonly scheduler: Scheduler;
  readonly random: RandomSource;
  readonly tracer: Tracer;
  /** Opens the transports that are turned on. */
  readonly openTransports: (owner: TransportOwner) => Transport[];
  /** The default for `onError` and `onWarning`. */
  readonly warn: (problem: unknown) => void;
  readonly captureContext: CaptureContext;
  readonly createDuplex?: (stream: ByteStream) => NodeOnly<"Duplex">;
}

/** The settings without the transports that a runtime lacks. */
export function withTransportsOf(
  kinds: readonly { readonly name: string }[],
  settings: WorkerSettings,
): WorkerSettings {
  const transports = settings.transports.filter((name) => kinds.some((kind) => kind.name === name));
  return { ...settings, transports };
}

/** Those of a runtime's transports that the settings turn on. */
export function transportsFor<Loop>(
  kinds: readonly TransportKind<WorkerSettings & TransportOwner & { readonly loop: Loop }>[],
  settings: WorkerSettings,
  loop: Loop,
): Platform["openTransports"] {
  return (owner) =>
    kinds
      .filter(({ name }) => settings.transports.includes(name))
      .map((kind) => kind.open({ ...settings, ...owner, loop }));
}
