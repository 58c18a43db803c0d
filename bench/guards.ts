// The promises that speed must not cost, each with the readings that test it.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";
import { GROWTH_GUARDS } from "./growth.js";
import { MeasuredProcess } from "./harness/measured-process.js";
import type { Guard, Settings, Workload } from "./harness/model.js";
import { pinnedCpus } from "./harness/node-runner.js";
import { quantile } from "./harness/statistics.js";
import { pingPong, stream } from "./rows.js";

const KiB = 1024;
const MiB = 1024 * KiB;
const LINK_NAMES = { tcp: "TCP", ipc: "ipc", shm: "shared memory" };

/** Room for V8's own growth, such as compiled code and type feedback. */
const FLAT_RETAINED_KIB = 1024;
/** The young generation alone may grow by this much. */
const FLAT_RESIDENT_MIB = 32;
const LINEAR_FACTOR = 1.5;

async function observe<T>(
  module: string,
  method: string,
  options: object,
  { nodeFlags }: Settings,
): Promise<T> {
  const measured = new MeasuredProcess(`guards/${module}`, ["--expose-gc", ...nodeFlags]);
  const observation = await measured.call<T>(method, options);
  await measured.stop();
  return observation;
}

function underLoad(id: string, loadName: string, workload: Workload): Guard {
  type Seen = {
    latenessMs: number[];
    ownLatenessMs: number[];
    retainedGrowth: number;
    residentGrowth: number;
  };
  return {
    id: `guard-load-${workload.link}-${id}`,
    title: `Full load, ${LINK_NAMES[workload.link]}, ${loadName}`,
    async read(settings) {
      const options = { workload, cpus: pinnedCpus(settings) };
      const seen = await observe<Seen>("watched-pair", "underLoad", options, settings);
      const lateness = (fraction: number) => quantile(seen.latenessMs, fraction);
      return [
        { what: "10 ms timer late by, median", value: lateness(0.5), unit: "ms" },
        { what: "10 ms timer late by, p99", value: lateness(0.99), unit: "ms" },
        { what: "10 ms timer late by, worst", value: lateness(1), unit: "ms" },
        {
          what: "the same, less time preempted",
          value: quantile(seen.ownLatenessMs, 1),
          unit: "ms",
          atMost: 5,
        },
        {
          what: "growth of retained memory",
          value: seen.retainedGrowth / KiB,
          unit: "KiB",
          atMost: FLAT_RETAINED_KIB,
        },
        {
          what: "growth of peak resident memory",
          value: seen.residentGrowth / MiB,
          unit: "MiB",
          atMost: FLAT_RESIDENT_MIB,
        },
      ];
    },
  };
}

function idle(link: Workload["link"]): Guard {
  return {
    id: `guard-idle-${link}`,
    title: `Idle pair, ${LINK_NAMES[link]}`,
    async read(settings) {
      const options = { workload: pingPong(link, "tag"), cpus: pinnedCpus(settings) };
      const seen = await observe<{ coreShare: number }>(
        "watched-pair",
        "atRest",
        options,
        settings,
      );
      return [{ what: "CPU", value: 100 * seen.coreShare, unit: "% of a core", atMost: 1 }];
    },
  };
}

function waiting(link: "tcp" | "ipc" | "ws" | "shm"): Guard {
  return {
    id: `guard-waiting-${link}`,
    title: `A send that waits, ${link === "ws" ? "WebSocket" : LINK_NAMES[link]}`,
    async read(settings) {
      const seen = await observe<Record<string, number>>("waiting", "measure", { link }, settings);
      return Object.entries(seen).map(([peer, coreShare]) => ({
        what: `CPU with a ${peer} peer`,
        value: 100 * coreShare,
        unit: "% of a core",
        atMost: 2,
      }));
    },
  };
}

const manyEndpoints: Guard = {
  id: "guard-endpoints",
  title: "5,000 endpoints on one worker",
  async read(settings) {
    type Cost = { seconds: number; retained: number; resident: number };
    type Seen = { few: Cost; many: Cost };
    const options = { few: 500, many: 5_000 };
    const { few, many } = await observe<Seen>("many-endpoints", "measure", options, settings);
    const linear = { unit: "× that at 500", atMost: LINEAR_FACTOR };
    return [
      { what: "retained memory each", value: many.retained / KiB, unit: "KiB", atMost: 20 },
      { what: "resident memory each", value: many.resident / KiB, unit: "KiB", atMost: 20 },
      { what: "time to connect each", value: many.seconds * 1e6, unit: "µs" },
      { what: "retained memory each", value: many.retained / few.retained, ...linear },
      { what: "time to connect each", value: many.seconds / few.seconds, ...linear },
    ];
  },
};

const flood: Guard = {
  id: "guard-flood",
  title: "1 GiB to a worker that posts no receive",
  async read(settings) {
    type Seen = { heldBuffers: number; heldTotal: number; damaged: number };
    const limitMiB = 64;
    const options = { totalBytes: 1024 * MiB, maxUnexpectedBytes: limitMiB * MiB };
    const seen = await observe<Seen>("flood", "measure", options, settings);
    return [
      // The limit is on payload. The rows' headers, their chunks' ends and the lane count here too.
      {
        what: "buffers held (limit 64)",
        value: seen.heldBuffers / MiB,
        unit: "MiB",
        atMost: limitMiB + 2,
      },
      { what: "buffers and bookkeeping held", value: seen.heldTotal / MiB, unit: "MiB" },
      { what: "then read changed or out of order", value: seen.damaged, unit: "", atMost: 0 },
    ];
  },
};

const churn: Guard = {
  id: "guard-churn",
  title: "10,000 connect and close cycles",
  async read(settings) {
    type Seen = { descriptors: number; timers: number; memory: number };
    const left = await observe<Seen>("churn", "measure", { cycles: 10_000 }, settings);
    return [
      { what: "descriptors left", value: left.descriptors, unit: "", atMost: 0 },
      { what: "timers left", value: left.timers, unit: "", atMost: 0 },
      {
        what: "growth of retained memory",
        value: left.memory / KiB,
        unit: "KiB",
        atMost: FLAT_RETAINED_KIB,
      },
    ];
  },
};

const largeCall: Guard = {
  id: "guard-large-call",
  title: "A 64 MiB array in a call",
  async read(settings) {
    const bytes = 64 * MiB;
    const seen = await observe<Record<string, number>>(
      "large-call",
      "measure",
      { bytes },
      settings,
    );
    return Object.entries(seen).map(([side, growth]) => ({
      what: `growth of the ${side}'s peak resident memory`,
      value: growth / bytes,
      unit: "× the array",
      atMost: 1.25,
    }));
  },
};

/** Its target is 50 kB, and a missed target fails no run. */
const bundle: Guard = {
  id: "guard-bundle",
  title: "A page's bundle with calls over ws",
  async read() {
    const { outputFiles } = await build({
      stdin: {
        contents: 'export * from "./browser.js"; export * as rpc from "./rpc-browser.js";',
        resolveDir: fileURLToPath(new URL("../dist", import.meta.url)),
      },
      bundle: true,
      minify: true,
      format: "esm",
      write: false,
    });
    const value = gzipSync(outputFiles[0]!.contents).length / 1000;
    return [{ what: "minified and gzipped, with a target of 50", value, unit: "kB" }];
  },
};

const importing: Guard = {
  id: "guard-import",
  title: "Importing the package",
  async read() {
    const root = fileURLToPath(new URL("..", import.meta.url));
    const time = (name: string) => {
      const program = `const start = performance.now(); await import("${name}"); console.log(performance.now() - start);`;
      const args = ["--input-type=module", "--eval", program];
      return Number(execFileSync(process.execPath, args, { cwd: root, env: { PATH: "" } }));
    };
    const rounds = Array.from({ length: 21 }, () => [time("ucxjs"), time("ws")] as const);
    const median = (of: (round: readonly [number, number]) => number) =>
      quantile(rounds.map(of), 0.5);
    return [
      { what: "time", value: median(([ours]) => ours), unit: "ms" },
      { what: "time", value: median(([ours, ws]) => ours / ws), unit: "× that of ws", atMost: 1.3 },
    ];
  },
};

export const GUARDS: readonly Guard[] = [
  ...(["tcp", "shm"] as const).flatMap((link) => [
    underLoad("latency", "8 B ping-pong", pingPong(link, "tag")),
    underLoad("rate", "8 B stream", stream(link, 8)),
    underLoad("1m", "1 MiB stream", stream(link, MiB)),
    idle(link),
  ]),
  idle("ipc"),
  ...(["tcp", "ipc", "ws", "shm"] as const).map(waiting),
  manyEndpoints,
  flood,
  churn,
  largeCall,
  importing,
  bundle,
  ...GROWTH_GUARDS,
];
