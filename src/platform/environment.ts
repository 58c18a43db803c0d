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

/** A variable whose option is in `given` is not even read, so code can override a bad value. */
export function readEnvironment(
  variables: Variables,
  kinds: readonly Named[],
  given: WorkerOptions,
): Environment {
  const read: Read = (name, kind, overridden) =>
    overridden === undefined ? readVariable(variables, name, kind) : undefined;
  const transportList = read("UCX_TLS", syntax.allowList, given.transports);
  const transports = transportList && selectTransports(kinds, transportList);
  const nothingLeft = transports?.length === 0;
  if (nothingLeft && transportList?.exclude)
    throw invalid(`UCX_TLS is ${show(variables.UCX_TLS)}, which excludes every transport`);
  return {
    options: {
      transports: nothingLeft ? undefined : transports,
      devices: deviceNames(read("UCX_NET_DEVICES", syntax.allowList, given.devices)),
      rendezvousThreshold: smallest(read("UCX_RNDV_THRESH", thresholds, given.rendezvousThreshold)),
      keepalive: {
        intervalMs: read("UCX_KEEPALIVE_INTERVAL", syntax.time, given.keepalive?.intervalMs),
      },
      tcp: readTcp(read, given.tcp),
    },
    logLevel: readVariable(variables, "UCX_LOG_LEVEL", syntax.word(LOG_LEVELS)) ?? "warn",
    warnings: nothingLeft ? [onlyHardware(kinds, variables.UCX_TLS)] : [],
  };
}

/** A list from a cluster job may name only hardware. Other devices are not used in its place. */
export function noDeviceWarning(worker: Worker): UcxError[] {
  const { devices, transports } = worker.settings;
  if (!devices || !transports.includes("tcp") || worker.info().devices.length > 0) return [];
  const message =
    `no network interface is left by ${show(devices.join(","))} (devices, UCX_NET_DEVICES), ` +
    "so tcp reaches nobody; name one that has an IP address, such as lo or eth0";
  return [new UcxError("UCS_ERR_NO_DEVICE", message)];
}

type Read = <T>(
  name: string,
  kind: syntax.Syntax<T | syntax.Auto>,
  overridden: unknown,
) => T | undefined;

/** Undefined if the variable is unset, empty or `auto`. */
function readVariable<T>(
  variables: Variables,
  name: string,
  kind: syntax.Syntax<T | syntax.Auto>,
): T | undefined {
  const text = variables[name]?.trim();
  if (!text) return undefined;
  const value = kind.read(text);
  if (value === undefined) throw invalid(`${name} is ${show(text)}, but it takes ${kind.takes}`);
  return value === syntax.AUTO ? undefined : value;
}

function readTcp(read: Read, given: Partial<TcpSettings> | undefined): Partial<TcpSettings> {
  const sendBytes = read("UCX_TCP_TX_SEG_SIZE", frameSize, given?.maxSendFrameBytes);
  const peersTake = read("UCX_TCP_RX_SEG_SIZE", frameSize, given?.maxSendFrameBytes);
  const receiveBytes = read("UCX_TCP_RX_SEG_SIZE", frameSize, given?.maxReceiveFrameBytes);
  return {
    portRange: read("UCX_TCP_PORT_RANGE", syntax.portRange, given?.portRange),
    families: read("UCX_TCP_AF_PRIO", families, given?.families)?.map((family) =>
      family === "inet" ? 4 : 6,
    ),
    bridges: read("UCX_TCP_BRIDGE_ENABLE", syntax.boolean, given?.bridges),
    noDelay: read("UCX_TCP_NODELAY", syntax.boolean, given?.noDelay),
    keepIdleMs: read("UCX_TCP_KEEPIDLE", syntax.time, given?.keepIdleMs),
    // The receive size is set for a whole job, so it is also the most that its native peers take.
    maxSendFrameBytes: Math.min(sendBytes ?? FRAME_BYTES.send, peersTake ?? Infinity),
    // A low limit would save no memory here, and would only break with peers that lack the variable.
    maxReceiveFrameBytes: Math.max(receiveBytes ?? 0, FRAME_BYTES.receive),
  };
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
