// Every comparison that the benchmark makes, with its targets.
import { node, target, times, timesThat } from "./harness/declare.js";
import { isBuiltin } from "node:module";
import type { Contestant, Row, Workload } from "./harness/model.js";
import { INTERFACE_ROWS } from "./interface-rows.js";
import { VALUE_ROWS } from "./value-rows.js";

export const NATIVE_VERSIONS = ["1.13", "1.22"];

const KiB = 1024;
const MiB = 1024 * KiB;
/** `ucx_perftest`'s own window for bandwidth tests. Small messages are awaited one by one. */
const WINDOW = 32;

function perftest(name: string, version: string, ucxjs?: "client" | "server"): Contestant {
  return { name: `${name}-${version}`, engine: { kind: "perftest", version, ucxjs } };
}

const ucxjs = node("ucxjs");
const ucxjsWith = (name: string, variant: Partial<Workload>) =>
  node(`ucxjs-${name}`, "ucxjs", variant);
const rpc = node("ucxjs-rpc");
const unary = node("grpc-unary");
const net = node("net");
const sleeping = ucxjsWith("sleeping", { waiting: "sleeping" });
const overSocket = ucxjsWith("socket", { link: "ipc", keepsToSocket: true });
const pollingNet = node("net-polling", "net", { waiting: "polling" });
const ws = node("ws");
const postMessage = node("postMessage", "post-message");
const rivals = [net, node("zeromq"), ws, node("grpc")];
const native = (version: string) => perftest("native", version);
const natives = NATIVE_VERSIONS.map(native);
const toNative = (version: string) => perftest("ucxjs-to", version, "client");
const fromNative = (version: string) => perftest("ucxjs-from", version, "server");

const timesNative = (factor: number) => times(factor, "native", natives);
const aheadOfRivals = times(1, "the best Node rival", rivals);

export function pingPong(link: Workload["link"], operation: Workload["operation"]): Workload {
  return { link, pattern: "ping-pong", operation, size: 8 };
}

export function stream(
  link: Workload["link"],
  size: number,
  operation: Workload["operation"] = "tag",
): Workload {
  const window = size >= 64 * KiB ? WINDOW : undefined;
  return { link, pattern: "stream", operation, size, window };
}

const tcpRows: Row[] = [
  ...(["tag", "am"] as const).map((operation): Row => ({
    id: `tcp-latency-${operation}`,
    title: `TCP, 8 B latency, ${operation === "am" ? "active message" : "tag"}`,
    unit: "µs",
    workload: pingPong("tcp", operation),
    contestants: [ucxjs, sleeping, overSocket, ...natives, pollingNet, ...rivals],
    targets: [
      target(ucxjs, timesNative(1.4)),
      target(overSocket, timesNative(1)),
      target(ucxjs, aheadOfRivals),
    ],
  })),
  {
    id: "tcp-fetch-add",
    title: "TCP, fetch-add round trip",
    unit: "µs",
    workload: { link: "tcp", pattern: "round-trip", operation: "fetch-add", size: 8 },
    contestants: [ucxjs, ...natives],
    targets: [target(ucxjs, timesNative(1.4))],
  },
  {
    id: "tcp-rate",
    title: "TCP, 8 B back to back",
    unit: "M/s",
    workload: stream("tcp", 8),
    contestants: [ucxjs, overSocket, ...natives, ...rivals],
    targets: [target(ucxjs, timesNative(20)), target(ucxjs, timesThat(3, ws))],
  },
  {
    id: "tcp-per-turn",
    title: "TCP, 8 B, one send per turn",
    unit: "M/s",
    workload: { ...stream("tcp", 8), pattern: "per-turn" },
    contestants: [ucxjs, overSocket, net],
    targets: [target(ucxjs, timesThat(0.9, net))],
  },
  {
    id: "tcp-4k",
    title: "TCP, 4 KiB",
    unit: "MiB/s",
    workload: stream("tcp", 4 * KiB),
    contestants: [ucxjs, ...natives, ...rivals],
    targets: [target(ucxjs, timesNative(4))],
  },
  {
    id: "tcp-64k",
    title: "TCP, 64 KiB",
    unit: "MiB/s",
    workload: stream("tcp", 64 * KiB),
    contestants: [ucxjs, overSocket, ...natives, ...rivals],
    targets: [target(ucxjs, timesNative(1.3)), target(overSocket, timesThat(1, ucxjs))],
  },
  ...(["tag", "put", "get"] as const).map((operation): Row => ({
    id: `tcp-1m-${operation}`,
    title: `TCP, 1 MiB, ${operation}`,
    unit: "MiB/s",
    workload: stream("tcp", MiB, operation),
    contestants: [ucxjs, overSocket, ...natives, ...(operation === "tag" ? rivals : [net])],
    targets: [
      target(ucxjs, timesNative(0.8), timesThat(0.95, net)),
      target(overSocket, timesThat(1, ucxjs)),
    ],
  })),
  ...[1, 64].map((window): Row => ({
    id: `tcp-calls-${window}`,
    title: `TCP, a small object echoed by a call, ${window} in flight`,
    unit: "k/s",
    workload: { link: "tcp", pattern: "echo", operation: "tag", size: 8, window },
    contestants: [rpc, unary],
    targets: [target(rpc, timesThat(window > 1 ? 50 : 12, unary))],
  })),
];

function fromNativeRow(id: string, sizeName: string, size: number): Row {
  return {
    id: `from-native-${id}`,
    title: `Receiving from native, ${sizeName}`,
    unit: size === 8 ? "M/s" : "MiB/s",
    workload: stream("tcp", size),
    contestants: [...NATIVE_VERSIONS.map(fromNative), ...natives, net],
    targets: NATIVE_VERSIONS.map((version) =>
      target(fromNative(version), timesThat(0.9, native(version)), timesThat(0.95, net)),
    ),
  };
}

const interopRows: Row[] = [
  {
    id: "to-native-rate",
    title: "Sending to native, 8 B rate",
    unit: "M/s",
    workload: stream("tcp", 8),
    contestants: [...NATIVE_VERSIONS.map(toNative), ...natives],
    targets: NATIVE_VERSIONS.map((version) => target(toNative(version), timesNative(10))),
  },
  fromNativeRow("rate", "8 B rate", 8),
  fromNativeRow("4k", "4 KiB", 4 * KiB),
  fromNativeRow("1m", "1 MiB", MiB),
];

const onTag = ucxjsWith("onTag", { operation: "onTag" });
const misaligned = ucxjsWith("misaligned", { misaligned: true });

const shared = ucxjsWith("shared", { sharedInto: true, misaligned: true });

const ring = node("ring");
const pools = [node("piscina"), node("birpc")];
const timesPools = (factor: number) => times(factor, "the best of piscina and birpc", pools);

const shmRows: Row[] = [
  {
    id: "shm-latency",
    title: "Threads, 8 B latency",
    unit: "µs",
    workload: pingPong("shm", "tag"),
    contestants: [ucxjs, sleeping, ...natives, ring, postMessage],
    targets: [target(ucxjs, timesThat(2.5, ring)), target(ucxjs, timesThat(1 / 20, postMessage))],
  },
  {
    id: "shm-rate",
    title: "Threads, 8 B rate",
    unit: "M/s",
    workload: stream("shm", 8),
    contestants: [ucxjs, onTag, ...natives, postMessage],
    targets: [target(ucxjs, timesNative(0.35)), target(onTag, timesNative(0.6))],
  },
  {
    id: "shm-1m",
    title: "Threads, 1 MiB",
    unit: "MiB/s",
    workload: stream("shm", MiB),
    contestants: [ucxjs, misaligned, shared, ...natives, ring, postMessage],
    targets: [target(ucxjs, timesNative(0.8)), target(ucxjs, timesThat(0.85, ring))],
  },
  ...[1, 64].map((window): Row => ({
    id: `shm-objects-${window}`,
    title: `Threads, a small object echoed, ${window} in flight`,
    unit: "k/s",
    workload: { link: "shm", pattern: "echo", operation: "tag", size: 8, window },
    contestants: [ucxjs, rpc, ...pools],
    targets: [
      target(ucxjs, timesPools(window > 1 ? 3 : 1)),
      target(rpc, timesPools(window > 1 ? 2.5 : 3)),
    ],
  })),
  {
    id: "shm-all-to-all",
    title: "Eight threads all-to-all, 8 B rate",
    unit: "M/s",
    workload: { link: "shm", pattern: "all-to-all", operation: "tag", size: 8, threads: 8 },
    contestants: [ucxjs, postMessage],
    targets: [target(ucxjs, timesThat(1, postMessage))],
  },
];

const threads = ucxjsWith("threads", { link: "shm" });
const [fork, mappedRing] = [node("fork"), node("mapped-ring")];
/** Before Node 26, "ucxjs" is on its socket and there is no ring to map. */
const betweenProcesses = [
  ucxjs,
  threads,
  overSocket,
  ...natives,
  fork,
  ...(isBuiltin("node:ffi") ? [mappedRing] : []),
];

const ipcRows = (
  [
    ["latency", "8 B latency", "µs", pingPong("ipc", "tag"), 1.25, [timesThat(2.5, mappedRing)]],
    ["rate", "8 B rate", "M/s", stream("ipc", 8), 0.8, []],
    ["1m", "1 MiB", "MiB/s", stream("ipc", MiB), 0.8, [timesNative(0.8)]],
  ] as const
).map(([id, words, unit, workload, factor, others]): Row => ({
  id: `ipc-${id}`,
  title: `Processes, ${words}`,
  unit,
  workload,
  contestants: betweenProcesses,
  targets: [
    ...(isBuiltin("node:ffi") ? [timesThat(factor, threads), ...others] : []),
    timesThat(1, fork),
  ].map((bound) => target(ucxjs, bound)),
}));

const crowded = [
  ucxjsWith("100k-posted", { crowd: "posted" }),
  ucxjsWith("100k-unexpected", { crowd: "unexpected" }),
  ucxjsWith("1k-endpoints", { crowd: "endpoints" }),
];
const againstPlain = {
  contestants: [ucxjs, ...crowded],
  targets: crowded.map((subject) => target(subject, times(1.5, "the plain case", [ucxjs]))),
};

const crowdedRows: Row[] = [
  {
    id: "crowded-stream",
    title: "Crowded worker, TCP, 8 B time per message",
    unit: "ns",
    workload: stream("tcp", 8),
    ...againstPlain,
  },
  {
    id: "crowded-latency",
    title: "Crowded worker, TCP, 8 B latency",
    unit: "µs",
    workload: pingPong("tcp", "tag"),
    ...againstPlain,
  },
];

const coldRows: Row[] = [
  {
    id: "cold-start",
    title: "From start to a new thread's first message",
    unit: "ms",
    workload: { ...pingPong("shm", "tag"), cold: "start" },
    contestants: [ucxjs, postMessage],
    targets: [target(ucxjs, timesThat(2.5, postMessage))],
  },
  {
    id: "cold-latency",
    title: "Threads, 8 B latency over the first 2,000 round trips",
    unit: "µs",
    workload: { ...pingPong("shm", "tag"), cold: "round trips" },
    contestants: [ucxjs, postMessage],
    targets: [target(ucxjs, timesThat(1.5, postMessage))],
  },
];

const CONDITIONS = [
  { id: "one-core", words: "on one core", condition: "one core" },
  { id: "busy", words: "beside a busy process", condition: "busy process" },
] as const;

const scarceRows = CONDITIONS.flatMap(({ id, words, condition }): Row[] => [
  {
    id: `${id}-shm`,
    title: `Threads, 8 B latency ${words}`,
    unit: "µs",
    workload: { ...pingPong("shm", "tag"), condition },
    contestants: [ucxjs, sleeping, postMessage],
    targets: [target(ucxjs, timesThat(1.1, postMessage))],
  },
  {
    id: `${id}-tcp`,
    title: `TCP, 8 B latency ${words}`,
    unit: "µs",
    workload: { ...pingPong("tcp", "tag"), condition },
    contestants: [ucxjs, sleeping, net],
    targets: [target(ucxjs, timesThat(1.2, net))],
  },
]);

export const ROWS: readonly Row[] = [
  ...coldRows,
  ...scarceRows,
  ...tcpRows,
  ...interopRows,
  ...shmRows,
  ...ipcRows,
  ...crowdedRows,
  ...VALUE_ROWS,
  ...INTERFACE_ROWS,
];
