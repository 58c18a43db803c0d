import { invalid, type UcxError } from "../base/errors.js";
import { parseIp, type SocketAddress } from "../base/ip.js";
import { show } from "../base/text.js";
import {
  MIN_FRAME_BYTES,
  type Keepalive,
  type Limits,
  type Timeouts,
} from "../protocols/peer/settings.js";
import { TRANSPORT_NAMES, type TransportName } from "../transports/pipe.js";
import { assertFunction, choiceArgument, integerArgument, textArgument } from "./arguments.js";

/** Settings of the tcp transport. */
export interface TcpSettings {
  /** The first and last data port to use. Default: `[0, 0]`, any free port. */
  readonly portRange: readonly [number, number];
  /** The host and port that peers are told for the data port, as behind NAT. Default: the real ones. */
  readonly advertise: Optional<SocketAddress>;
  /** The IP versions to use, in order of preference. Default: `[4, 6]`. */
  readonly families: readonly (4 | 6)[];
  /** Whether to advertise bridge interfaces. Default: false. */
  readonly bridges: boolean;
  /** Whether to turn off Nagle's algorithm. Default: true. */
  readonly noDelay: boolean;
  /** The idle time before the kernel's own keepalive probes; `Infinity` for none. Default: 10 s. */
  readonly keepIdleMs: number;
  /** The longest frame to send: no more than a native peer's `UCX_TCP_RX_SEG_SIZE`. Default: 64 KiB. */
  readonly maxSendFrameBytes: number;
  /** The longest frame to accept. ucxjs peers are told, and keep to it. Default: 1 MiB. */
  readonly maxReceiveFrameBytes: number;
  /** Whether to read and write sockets through their descriptors, where Node has them. Default: true. */
  readonly useDescriptors: boolean;
}

/** Settings of the shared-memory transport. */
export interface ShmSettings {
  /** The size of each of a lane's two rings, on shm and on ipc: a power of two. The dialling side's counts. Default: 1 MiB. */
  readonly ringBytes: number;
}

/** Settings of the transport between the processes of one host. */
export interface IpcSettings {
  /** Whether to share memory with a peer where both sides can. False keeps to the socket. Default: true. */
  readonly sharedMemory: boolean;
}

/** Any of these settings. One that is undefined keeps its default. */
export type Optional<T> = { readonly [Name in keyof T]?: T[Name] | undefined };

/** Options for `createWorker`. They win over `UCX_*` environment variables. */
export interface WorkerOptions {
  /** What ucxjs peers call this worker in their errors and statistics. At most 255 bytes of UTF-8. */
  readonly name?: string | undefined;
  /** The transports to use. Default: all, narrowed by `UCX_TLS`. */
  readonly transports?: readonly TransportName[] | undefined;
  /** The network interfaces to use, such as `["lo"]`. Default: `UCX_NET_DEVICES`, or all. */
  readonly devices?: readonly string[] | undefined;
  /** The size from which a message waits for its receive. 0 and `Infinity` are allowed. Default: 256 KiB. */
  readonly rendezvousThreshold?: number | undefined;
  /** How soon a silent peer is given up. */
  readonly keepalive?: Optional<Keepalive> | undefined;
  /** Bounds on memory. */
  readonly limits?: Optional<Limits> | undefined;
  /** Deadlines for connecting and closing. */
  readonly timeouts?: Optional<Timeouts> | undefined;
  /** Microseconds to poll before sleeping; now and then up to 1 ms more. 0 never polls. Default: 100. */
  readonly spinUs?: number | undefined;
  /** Settings of the tcp transport. */
  readonly tcp?: Optional<TcpSettings> | undefined;
  /** Settings of the shared-memory transport. */
  readonly shm?: Optional<ShmSettings> | undefined;
  /** Settings of the transport between the processes of one host. */
  readonly ipc?: Optional<IpcSettings> | undefined;
  /** False speaks only native UCX's protocol, over tcp, even to ucxjs peers. Default: true. */
  readonly extensions?: boolean | undefined;
  /** Gets what a handler throws. Default: a process warning. */
  readonly onError?: ((error: unknown) => void) | undefined;
  /** Gets trouble that fails no call, such as a receive stranded by a limit. Default: a process warning. */
  readonly onWarning?: ((warning: UcxError) => void) | undefined;
}

/** The options in effect, with every default filled in. */
export interface WorkerSettings {
  /** See {@link WorkerOptions.name}. */
  readonly name?: string | undefined;
  /** See {@link WorkerOptions.transports}. */
  readonly transports: readonly TransportName[];
  /** Undefined stands for all. */
  readonly devices: readonly string[] | undefined;
  /** See {@link WorkerOptions.rendezvousThreshold}. */
  readonly rendezvousThreshold: number;
  /** See {@link WorkerOptions.keepalive}. */
  readonly keepalive: Keepalive;
  /** See {@link WorkerOptions.limits}. */
  readonly limits: Limits;
  /** See {@link WorkerOptions.timeouts}. */
  readonly timeouts: Timeouts;
  /** See {@link WorkerOptions.spinUs}. */
  readonly spinUs: number;
  /** See {@link WorkerOptions.tcp}. */
  readonly tcp: TcpSettings;
  /** See {@link WorkerOptions.shm}. */
  readonly shm: ShmSettings;
  /** See {@link WorkerOptions.ipc}. */
  readonly ipc: IpcSettings;
  /** See {@link WorkerOptions.extensions}. */
  readonly extensions: boolean;
}

const MAX_NAME_BYTES = 255;
const KIB = 1024;
const MIB = 1024 * KIB;
const GIB = 1024 * MIB;
/** The range of the two frame limits, and their defaults. */
export const FRAME_BYTES = {
  min: MIN_FRAME_BYTES,
  max: GIB,
  send: 64 * KIB,
  receive: MIB,
} as const;

/** Gives an option's value: what was given, checked, or else the default. */
type Option<T> = (given: unknown, name: string) => T;
type Check<T> = (value: unknown, name: string) => T;

function option<T>(fallback: T, check: Check<T>): Option<T> {
  return (given, name) => (given === undefined ? fallback : check(given, name));
}

function group<T>(fields: { [K in keyof T]-?: Option<T[K]> }): Option<T> {
  return (given = {}, name) => {
    if (typeof given !== "object" || given === null)
      throw invalid(`${name || "options"} must be an object, not ${show(given)}`);
    const path = (key: string): string => (name ? `${name}.${key}` : key);
    const unknown = Object.keys(given).find((key) => !(key in fields));
    if (unknown !== undefined)
      throw invalid(
        `unknown option ${show(path(unknown))}; known are ${Object.keys(fields).join(", ")}`,
      );
    const entries = Object.entries<Option<unknown>>(fields);
    return Object.fromEntries(
      entries.map(([key, field]) => [
        key,
        field((given as Record<string, unknown>)[key], path(key)),
      ]),
    ) as T;
  };
}

function listOf<T>(check: Check<T>): Check<T[]> {
  return (value, name) => {
    if (Array.isArray(value) && value.length > 0)
      return value.map((item) => check(item, `each of ${name}`));
    throw invalid(`${name} must be an array that is not empty, not ${show(value)}`);
  };
}

const oneOf =
  <T>(choices: readonly T[]): Check<T> =>
  (value, name) =>
    choiceArgument(value, name, choices);
const integer =
  (min: number, max?: number): Check<number> =>
  (value, name) =>
    integerArgument(value, name, min, max);
const orInfinity =
  (check: Check<number>): Check<number> =>
  (value, name) =>
    value === Infinity ? Infinity : check(value, name);
const flag = oneOf([true, false]);
const limit = orInfinity(integer(1));
const port = integer(0, 65535);
const frameBytes = integer(FRAME_BYTES.min, FRAME_BYTES.max);

const duration: Check<number> = (value, name) => {
  if (typeof value === "number" && value > 0) return value;
  throw invalid(`${name} must be a number of milliseconds above 0, not ${show(value)}`);
};

/** The kernel takes whole seconds, from 1 to 32,767. Given anything else it keeps its own two hours. */
const keepIdle: Check<number> = (value, name) => {
  const seconds = Math.round(duration(value, name) / 1000);
  return seconds === Infinity ? Infinity : 1000 * Math.min(Math.max(seconds, 1), 32_767);
};

const portRange: Check<readonly [number, number]> = (value, name) => {
  const [first, last, ...extra] = listOf(port)(value, name);
  if (first !== undefined && last !== undefined && first <= last && extra.length === 0)
    return [first, last];
  throw invalid(`${name} must be [first, last], in that order`);
};

const ipAddress: Check<string> = (value, name) => {
  if (typeof value === "string" && parseIp(value)) return value;
  throw invalid(`${name} must be an IP address, not ${show(value)}`);
};

const powerOfTwo: Check<number> = (value, name) => {
  const size = integerArgument(value, name, 64, GIB);
  if ((size & (size - 1)) === 0) return size;
  throw invalid(`${name} must be a power of two, not ${size}`);
};

const workerName: Check<string> = (value, name) => {
  const text = textArgument(value, name);
  const { length } = new TextEncoder().encode(text);
  if (length <= MAX_NAME_BYTES) return text;
  throw invalid(`${name} has ${length} bytes of UTF-8; the most is ${MAX_NAME_BYTES}`);
};

const settings = group<WorkerSettings>({
  name: option<string | undefined>(undefined, workerName),
  transports: option(TRANSPORT_NAMES, listOf(oneOf(TRANSPORT_NAMES))),
  devices: option<readonly string[] | undefined>(undefined, listOf(textArgument)),
  rendezvousThreshold: option(256 * KIB, orInfinity(integer(0))),
  keepalive: group<Keepalive>({
    intervalMs: option(20_000, duration),
    timeoutMs: option(100_000, duration),
  }),
  limits: group<Limits>({
    maxMessageBytes: option(4 * GIB, limit),
    maxPendingRequests: option(8192, limit),
    maxEndpoints: option(65_536, limit),
    maxWorkerBytes: option(GIB, limit),
    maxUnexpectedBytes: option(256 * MIB, limit),
    maxUnexpectedMessages: option(1_000_000, limit),
    maxStreamBacklogBytes: option(16 * MIB, limit),
    maxAmBacklogBytes: option(64 * MIB, limit),
    maxSendQueueBytes: option(256 * KIB, limit),
    maxAbortedBytes: option(256 * MIB, limit),
    maxDepartedBytes: option(GIB, limit),
  }),
  timeouts: group<Timeouts>({
    connectMs: option(90_000, duration),
    handshakeMs: option(30_000, duration),
    closeMs: option(5_000, duration),
  }),
  spinUs: option(100, integer(0)),
  tcp: group<TcpSettings>({
    portRange: option<readonly [number, number]>([0, 0], portRange),
    advertise: group<Partial<SocketAddress>>({
      host: option<string | undefined>(undefined, ipAddress),
      port: option<number | undefined>(undefined, port),
    }),
    families: option<readonly (4 | 6)[]>([4, 6], listOf(oneOf([4, 6] as const))),
    bridges: option(false, flag),
    noDelay: option(true, flag),
    keepIdleMs: option(10_000, keepIdle),
    maxSendFrameBytes: option(FRAME_BYTES.send, frameBytes),
    maxReceiveFrameBytes: option(FRAME_BYTES.receive, frameBytes),
    useDescriptors: option(true, flag),
  }),
  shm: group<ShmSettings>({ ringBytes: option(1024 * KIB, powerOfTwo) }),
  ipc: group<IpcSettings>({ sharedMemory: option(true, flag) }),
  extensions: option(true, flag),
});

/** Checks the options and fills in the rest, from each of `inherited` in turn and then from the defaults. */
export function resolveSettings(
  options: WorkerOptions,
  ...inherited: WorkerOptions[]
): WorkerSettings {
  const { onError, onWarning, ...given } = options;
  if (onError !== undefined) assertFunction(onError, "onError");
  if (onWarning !== undefined) assertFunction(onWarning, "onWarning");
  return settings(
    inherited.reduce<unknown>((over, under) => overlay(under, over), given),
    "",
  );
}

function isGroup(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function overlay(under: unknown, over: unknown): unknown {
  if (!isGroup(under) || !isGroup(over)) return over === undefined ? under : over;
  return Object.fromEntries(
    Object.keys({ ...under, ...over }).map((key) => [key, overlay(under[key], over[key])]),
  );
}
