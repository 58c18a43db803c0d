// The vocabulary of the benchmark: what is run, what is aimed at, and what comes out.

export interface Workload {
  /** "tcp" and "ipc" run between two processes. "shm" runs between threads, or native's processes. */
  link: "tcp" | "ipc" | "shm";
  /** Over ipc, turns shared memory off. */
  keepsToSocket?: boolean;
  /** "per-turn" is a stream with one send in each turn of the event loop. "echo" returns an object. */
  pattern: "ping-pong" | "round-trip" | "stream" | "per-turn" | "echo" | "all-to-all";
  /** Without one, two cores are idle. */
  condition?: "one core" | "busy process";
  /** Each turn is a new process: the time to its first message, or of its first round trips or calls. */
  cold?: "start" | "round trips" | "first second";
  /** Departs from a contestant's own way to wait: ucxjs polls, and bare Node sleeps. */
  waiting?: "sleeping" | "polling";
  /** What UCX does with the bytes. Rivals have only one way to send. */
  operation: "tag" | "onTag" | "am" | "put" | "get" | "fetch-add";
  size: number;
  /** Operations that ucxjs and native keep in flight. Default: one for ucxjs, native's own. */
  window?: number;
  misaligned?: boolean;
  /** Receives into a `SharedArrayBuffer`. */
  sharedInto?: boolean;
  /** What an echo carries: a kind from measured/values.js, or a long buffer. Default: a small object. */
  value?: string;
  buffer?: "shared" | "transferred";
  /** The interface that a stream goes through, where that is not tags. */
  through?: "am" | "stream" | "duplex" | "python" | "items" | "ws";
  crowd?: "posted" | "unexpected" | "endpoints";
  threads?: number;
}

/** Two instances of a module in measured/contestants. */
export interface NodeEngine {
  kind: "node";
  module: string;
  /** Runs this commit's build of ucxjs instead of dist/. */
  commit?: string;
}

/** A native `ucx_perftest` client and server, of which `ucxjs perftest` may replace one. */
export interface PerftestEngine {
  kind: "perftest";
  version: string;
  ucxjs?: "client" | "server";
  commit?: string;
}

export interface Contestant {
  name: string;
  engine: NodeEngine | PerftestEngine;
  /** Where it departs from the row's workload. */
  variant?: Partial<Workload>;
}

/** A multiple of the best figure among some contestants. */
export interface Bound {
  factor: number;
  of: readonly string[];
  /** What to call them, such as "native". */
  label: string;
}

export interface Target {
  subject: string;
  /** The most lenient one applies. */
  bounds: readonly Bound[];
}

export type Unit = "ms" | "µs" | "ns" | "k/s" | "M/s" | "MiB/s";

export interface Row {
  id: string;
  title: string;
  unit: Unit;
  workload: Workload;
  contestants: readonly Contestant[];
  targets: readonly Target[];
}

/** A target for the geometric mean of some rows' first targets. */
export interface Mean {
  title: string;
  rows: readonly string[];
  atLeast: number;
}

export interface Settings {
  rounds: number;
  sampleSeconds: number;
  warmUpSeconds: number;
  /** The cores for native's sender and receiver. */
  cpus?: readonly [number, number];
  /** Pins Node's two threads to those too, which a program cannot do for itself. */
  pinsNode?: boolean;
  /** Given to the Node processes that run ucxjs. */
  nodeFlags: readonly string[];
}

/** One contestant's turn in one round. All times are in seconds per message. */
export interface Sample {
  time: number;
  cpu?: number;
  p99?: number;
}

export interface Runner {
  /** Starts the contestant and warms it up. */
  prepare(): Promise<void>;
  sample(): Promise<Sample>;
  close(): Promise<void>;
}

/** A contestant's figures over all rounds, in the row's unit unless named otherwise. */
export interface Standing {
  name: string;
  median: number;
  min: number;
  max: number;
  p99Microseconds?: number;
  cpuMicroseconds?: number;
  rounds: number[];
}

export interface Verdict {
  subject: string;
  /** The bound that applied. */
  factor: number;
  label: string;
  /** The best contestant of that bound, and the subject's median over its. */
  reference: string;
  ratio: number;
  /** "partial" when a contestant that the target names was not measured. */
  status: "met" | "missed" | "partial";
}

export interface Failure {
  name: string;
  reason: string;
}

export interface RowResult {
  id: string;
  title: string;
  unit: Unit;
  standings: Standing[];
  verdicts: Verdict[];
  failures: Failure[];
}

/** One contestant as both builds. A ratio above 1 means that the current build is faster. */
export interface Comparison {
  row: string;
  name: string;
  unit: Unit;
  /** The medians, and the ratio of those. */
  current: number;
  atCommit: number;
  ratio: number;
  roundRatios: number[];
}

export interface Reading {
  what: string;
  value: number;
  unit: string;
  /** Puts it in this column of the growth table. */
  column?: string;
  /** Absent where the value only informs. */
  atMost?: number;
}

export interface Guard {
  id: string;
  title: string;
  read(settings: Settings): Promise<Reading[]>;
}

export interface GuardResult {
  id: string;
  title: string;
  readings: Reading[];
  failures: Failure[];
}

export interface Report {
  date: string;
  machine: string;
  versions: Record<string, string>;
  settings: Settings;
  rows: RowResult[];
  guards: GuardResult[];
  /** Only with --against. */
  against?: { commit: string; comparisons: Comparison[] };
}
