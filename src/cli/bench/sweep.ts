// Measures one channel at every size, within a deadline.
import type { Averages } from "../perftest/meter.js";
import type { Channel } from "./channels.js";
import { type Run, SIZES, timeRun } from "./runs.js";

export interface Row {
  readonly bytes: number;
  /** Half a round trip. */
  readonly latencyUs: number;
  readonly mibPerSecond: number;
  readonly messagesPerSecond: number;
  /** Whether each figure had settled when its time was up. */
  readonly steady: { readonly latency: boolean; readonly bandwidth: boolean };
}

interface Figure extends Averages {
  readonly steady: boolean;
}

const RUN_MS = 12;
/** A one-way run ends with a round trip, which must be a small part of it. */
const RUN_ROUND_TRIPS = 16;
/** A figure is steady when the median of so many runs agrees with that of those before. */
const RUNS = 5;
const TOLERANCE = 0.1;
/** The part of the time that the compiler gets, and the most that it needs. */
const WARM_UP = { part: 0.25, ms: 1500 };
/** From these bytes on, a size is left out if its round trip outlasts both these ms and the time left. */
const SLOW = { bytes: 32 * 1024, ms: 1000 };

/** `deadline` is as of `performance.now()`. */
export async function sweep(
  channel: Channel,
  deadline: number,
  onStage: (size?: number) => void,
): Promise<Row[]> {
  const msLeft = (): number => deadline - performance.now();
  onStage();
  const roundTripMs = await warmUp(channel, Math.min(WARM_UP.part * msLeft(), WARM_UP.ms));
  const rows: Row[] = [];
  for (const [index, size] of SIZES.entries()) {
    const best = Math.max(...rows.map((row) => row.mibPerSecond));
    const expectedMs = (2000 * size) / 2 ** 20 / best;
    if (size >= SLOW.bytes && expectedMs > Math.max(SLOW.ms, msLeft())) break;
    onStage(size);
    const ms = msLeft() / (SIZES.length - index) / 2;
    const runMs = Math.max(RUN_MS, Math.min(RUN_ROUND_TRIPS * roundTripMs, ms / 2));
    const latency = await settle(channel, { size, isPingPong: true }, RUN_MS, ms);
    const flow = await settle(channel, { size, isPingPong: false }, runMs, ms);
    rows.push({
      bytes: size,
      latencyUs: latency.time,
      mibPerSecond: flow.bandwidth,
      messagesPerSecond: flow.rate,
      steady: { latency: latency.steady, bandwidth: flow.steady },
    });
  }
  return rows;
}

/** Cold code is steady too, between two visits of the compiler. Gives a round trip's milliseconds. */
async function warmUp(channel: Channel, ms: number): Promise<number> {
  const end = performance.now() + ms;
  const [size = 0] = SIZES;
  for (;;) {
    await settle(channel, { size, isPingPong: false }, RUN_MS, ms / 8);
    const { time } = await settle(channel, { size, isPingPong: true }, RUN_MS, ms / 4);
    if (performance.now() >= end) return (2 * time) / 1000;
  }
}

/** Repeats runs of about `runMs` until their figure is steady, or for `ms`. */
async function settle(
  channel: Channel,
  kind: Omit<Run, "iterations">,
  runMs: number,
  ms: number,
): Promise<Figure> {
  const end = performance.now() + ms;
  const results: Averages[] = [];
  for (let iterations = 1; ;) {
    const start = performance.now();
    const result = await timeRun(channel, { ...kind, iterations });
    const tookMs = performance.now() - start;
    // A run that is too short only shows how long the next should be.
    if (tookMs >= runMs / 2) results.push(result);
    const latest = median(results.slice(-RUNS)) ?? result;
    const earlier = results.length >= 2 * RUNS && median(results.slice(-2 * RUNS, -RUNS));
    const steady = !!earlier && Math.abs(earlier.time / latest.time - 1) <= TOLERANCE;
    if (steady || performance.now() >= end) return { ...latest, steady };
    iterations = Math.ceil(iterations * Math.min(runMs / tookMs, 16));
  }
}

/** Of two in the middle, the faster. */
function median(results: Averages[]): Averages | undefined {
  return results.sort((a, b) => a.time - b.time)[(results.length - 1) >> 1];
}
