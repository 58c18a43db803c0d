// Calls with the values that programs send, beside birpc on Node's own channels.
import { node, target, timesThat } from "./harness/declare.js";
import type { Mean, Row, Workload } from "./harness/model.js";
import { FURTHER_KINDS, HELD_OUT_KINDS, TUNED_KINDS } from "./measured/values.js";

const [rpc, birpc, piscina] = [node("ucxjs-rpc"), node("birpc"), node("piscina")];
const echo = { pattern: "echo", operation: "tag", size: 8 } as const;

const PLACES = [
  { id: "threads", words: "Threads", link: "shm", mean: 1.5, least: 0.9 },
  { id: "processes", words: "Processes", link: "ipc", mean: 2, least: 1 },
] as const;
const SETS = [
  { set: "values", kinds: TUNED_KINDS as string[], which: "" },
  { set: "held-out", kinds: HELD_OUT_KINDS as string[], which: "held-out " },
];

const echoRows = [...SETS, { set: "values", kinds: FURTHER_KINDS as string[] }].flatMap(
  ({ set, kinds }) =>
    PLACES.flatMap(({ id, words, link, least }) =>
      kinds.map((value): Row => ({
        id: `${set}-${id}-${value}`,
        title: `${words}, a call that echoes ${value.replaceAll("-", " ")}`,
        unit: "k/s",
        workload: { ...echo, link, value },
        contestants: [rpc, birpc],
        targets: [target(rpc, timesThat(least, birpc))],
      })),
    ),
);

export const MEANS: readonly Mean[] = SETS.flatMap(({ set, kinds, which }) =>
  PLACES.map(({ id, words, mean }) => ({
    title: `${words}, calls over the ${which}values`,
    rows: kinds.map((value) => `${set}-${id}-${value}`),
    atLeast: mean,
  })),
);

const bufferRows = (["shared", "transferred"] as const).map((buffer): Row => ({
  id: `buffer-${buffer}`,
  title: `Threads, a call that echoes a ${buffer} buffer of 16 MiB`,
  unit: "k/s",
  workload: { ...echo, link: "shm", buffer } satisfies Workload,
  contestants: [rpc, piscina],
  targets: [target(rpc, timesThat(1, piscina))],
}));

const firstSecond: Row = {
  id: "cold-calls",
  title: "Threads, calls finished in the first second",
  unit: "k/s",
  workload: { ...echo, link: "shm", cold: "first second" },
  contestants: [rpc, birpc],
  targets: [target(rpc, timesThat(1, birpc))],
};

export const VALUE_ROWS: readonly Row[] = [...echoRows, ...bufferRows, firstSecond];
