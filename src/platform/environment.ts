import { invalid, UcxError } from "../base/errors.js";
import { show } from "../base/text.js";
import type { TransportName } from "../transports/pipe.js";
import type { TransportKind } from "../transports/transport.js";
import { FRAME_BYTES, type TcpSettings, type WorkerOptions } from "../worker/options.js";
import type { Worker } from "../worker/worker.js";
import { LOG_LEVELS, type LogLevel } from "./log.js";
import * as syntax from "./variable-syntax.js";

export type Variables = Partial<Record<string, string>>;

/** What the `UCX_*` variables ask for. */
export interface Environment {
  readonly options: WorkerOptions;
  readonly logLevel: LogLevel;
  /** Settings that could not be followed, but are no reason not to start. */
  readonly warnings: readonly UcxError[];
}

type Named = Pick<TransportKind<never>, "name" | "aliases">;

const frameSize = syntax.sizeBetween(FRAME_BYTES.min, FRAME_BYTES.max);
const families = syntax.listOf(syntax.word(["inet", "inet6"]));
const thresholds = syntax.keyed(["intra", "inter"], syntax.size);
const deviceList = syntax.lenient(syntax.allowList);
const logLevel = syntax.lenient(syntax.word(LOG_LEVELS));
/** UCX's default for `UCX_TCP_TX_SEG_SIZE`. */
const NATIVE_COPY_BYTES = 8192;

/** A variable whose option is in `given` is not even read, so code can override a bad value. */
export function readEnvironment(
  variables: Variables,
  kinds: readonly Named[],
  given: WorkerOptions,
): Environment {
  const warnings: UcxError[] = [];
  const warn: Warn = (warning) => void warnings.push(warning);
  const read: Read = (name, kind, overridden) =>
    overridden === undefined ? readVariable(variables, name, kind, warn) : undefined;
  const transportList = read("UCX_TLS", syntax.allowList, given.transports);
  const transports = transportList && selectTransports(kinds, transportList);
  const nothingLeft = transports?.length === 0;
  if (nothingLeft && transportList?.exclude)
    throw invalid(`UCX_TLS is ${show(variables.UCX_TLS)}, which excludes every transport`);
  if (nothingLeft) warn(onlyHardware(kinds, variables.UCX_TLS));
  return {
    options: {
      transports: nothingLeft ? undefined : transports,
      devices: deviceNames(read("UCX_NET_DEVICES", deviceList, given.devices)),
      rendezvousThreshold: smallest(read("UCX_RNDV_THRESH", thresholds, given.rendezvousThreshold)),
      keepalive: {
        intervalMs: read("UCX_KEEPALIVE_INTERVAL", syntax.time, given.keepalive?.intervalMs),
      },
      tcp: readTcp(read, warn, given.tcp),
    },
    logLevel: read("UCX_LOG_LEVEL", logLevel, undefined) ?? "warn",
    warnings,
  };
}

/** A list from a cluster job may name only hardware. Other devices are not used in its place. */
export function noDeviceWarning(worker: Worker): UcxError[] {
  const { devices, transports } = worker.settings;
  if (!devices || !transports.includes("tcp") || worker.info().devices.length > 0) return [];
  const message =
    `no network interface is left by ${show(devices.join(","))} (devices, UCX_NET_DEVICES), ` +
    "so over tcp this worker cannot connect or be reached by address, and its listeners serve " +
    "only ucxjs clients; name one that has an IP address, such as lo or eth0";
  return [new UcxError("UCS_ERR_NO_DEVICE", message)];
}

type Warn = (warning: UcxError) => void;

type Read = <T>(
  name: string,
  kind: syntax.Syntax<T | syntax.Auto>,
  overridden: unknown,
) => T | undefined;

/** Undefined if the variable is unset, empty or `auto`. What does not stop UCX does not stop us. */
function readVariable<T>(
  variables: Variables,
  name: string,
  kind: syntax.Syntax<T | syntax.Auto>,
  warn: Warn,
): T | undefined {
  const text = variables[name]?.trim();
  if (!text) return undefined;
  const value = kind.read(text);
  if (value !== undefined) return value === syntax.AUTO ? undefined : value;
  const problem = `${name} is ${show(text)}, but it takes ${kind.takes}`;
  if (!kind.passesInUcx?.(text)) throw invalid(problem);
  warn(invalid(`${problem}; it is ignored`));
  return undefined;
}

function readTcp(
  read: Read,
  warn: Warn,
  given: Partial<TcpSettings> | undefined,
): Partial<TcpSettings> {
  const receiveBytes = read("UCX_TCP_RX_SEG_SIZE", frameSize, given?.maxReceiveFrameBytes);
  return {
    portRange: read("UCX_TCP_PORT_RANGE", syntax.portRange, given?.portRange),
    families: read("UCX_TCP_AF_PRIO", families, given?.families)?.map((family) =>
      family === "inet" ? 4 : 6,
    ),
    bridges: read("UCX_TCP_BRIDGE_ENABLE", syntax.boolean, given?.bridges),
    noDelay: read("UCX_TCP_NODELAY", syntax.boolean, given?.noDelay),
    keepIdleMs: read("UCX_TCP_KEEPIDLE", syntax.time, given?.keepIdleMs),
    maxSendFrameBytes: given?.maxSendFrameBytes ?? readSendFrameBytes(read, warn),
    // A low limit would save no memory here, and would only break with peers that lack the variable.
    maxReceiveFrameBytes: Math.max(receiveBytes ?? 0, FRAME_BYTES.receive),
  };
}

/** The variables are set for a whole job, so they also say how long a frame its native peers survive. */
function readSendFrameBytes(read: Read, warn: Warn): number {
  const asked = read("UCX_TCP_TX_SEG_SIZE", frameSize, undefined);
  const peersTake = read("UCX_TCP_RX_SEG_SIZE", frameSize, undefined) ?? FRAME_BYTES.send;
  // A peer that cannot send in place keeps unexpected frames in buffers of its own send size.
  const copiesOnly = read("UCX_TCP_MAX_IOV", syntax.lenient(syntax.count), undefined) === 0;
  if (asked !== undefined && asked > peersTake) {
    const problem = `UCX_TCP_TX_SEG_SIZE is ${asked} bytes, but native peers take only UCX_TCP_RX_SEG_SIZE`;
    warn(invalid(`${problem}; frames stay within its ${peersTake}`));
  }
  return Math.min(asked ?? (copiesOnly ? NATIVE_COPY_BYTES : FRAME_BYTES.send), peersTake);
}

/** A name that stands for none of `kinds` is taken for hardware. */
function selectTransports(
  kinds: readonly Named[],
  { exclude, names }: syntax.AllowList,
): TransportName[] {
  // A backslash turns UCX's aliases off, and makes no difference to which of ours is meant.
  const listed = new Set(names.map((name) => name.replace(/^\\/, "")));
  const isListed = ({ name, aliases }: Named): boolean =>
    [name, ...(aliases?.[exclude ? "exclude" : "include"] ?? [])].some((each) => listed.has(each));
  return kinds.filter((kind) => isListed(kind) !== exclude).map(({ name }) => name);
}

function deviceNames(list: syntax.AllowList | undefined): readonly string[] | undefined {
  if (!list?.names.length) return undefined;
  return list.exclude ? list.names.map((name) => `^${name}`) : list.names;
}

/** ucxjs has one threshold for peers near and far. */
function smallest(values: readonly (number | syntax.Auto)[] = []): number | undefined {
  const numbers = values.filter((value) => value !== syntax.AUTO);
  return numbers.length > 0 ? Math.min(...numbers) : undefined;
}

function onlyHardware(kinds: readonly Named[], list: string | undefined): UcxError {
  return new UcxError(
    "UCS_ERR_NO_DEVICE",
    `UCX_TLS is ${show(list)}, which names no transport of ucxjs (${kinds.map(({ name }) => name).join(", ")}); it is ignored`,
  );
}
