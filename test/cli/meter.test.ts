import { expect, test } from "vitest";
import { Meter, type MeterOptions, type Result } from "../../src/cli/perftest/meter.js";

/** Runs a meter on a virtual clock, with iterations that take the given milliseconds. */
function measure(durations: readonly number[], options: Partial<MeterOptions> = {}) {
  let time = 5000;
  let clockReads = 0;
  const progress: Result[] = [];
  const meter = new Meter({
    iterations: durations.length,
    messagesPerIteration: 1,
    messageSize: 2 ** 20,
    percentile: 50,
    onProgress: (result) => progress.push(result),
    now() {
      clockReads++;
      return time;
    },
    ...options,
  });
  for (const duration of durations) {
    time += duration;
    meter.tick();
  }
  return { result: meter.result(), progress, clockReads };
}

test("a one-way test reports the time of an iteration", () => {
  expect(measure([1, 5, 2, 8]).result).toMatchObject({
    iterations: 4,
    percentileTime: 2000,
    overall: { time: 4000, bandwidth: 250, rate: 250 },
  });
});

test("a ping-pong reports half the round trip, and counts both directions", () => {
  expect(measure([4, 4], { messagesPerIteration: 2 }).result).toMatchObject({
    percentileTime: 2000,
    overall: { time: 2000, bandwidth: 500, rate: 500 },
  });
});

test.each([
  [0, 1000],
  [75, 7000],
  [100, 9000],
])("percentile %d", (percentile, expected) => {
  expect(measure([9, 1, 7, 3, 5], { percentile }).result.percentileTime).toBe(expected);
});

test("progress comes each second, but not in place of the final row", () => {
  const { progress, result } = measure([500, 500, 250, 250, 250, 250, 1000]);
  expect(progress.map(({ iterations, recent }) => [iterations, recent.rate])).toEqual([
    [2, 2],
    [6, 4],
  ]);
  expect(result.recent.rate).toBe(1);
  expect(result.overall.rate).toBeCloseTo(7 / 3);
});

test("a fast run seldom reads the clock, yet its percentile is that of its last 2048 iterations", () => {
  const [early, late] = [2 ** -13, 2 ** -12];
  const durations = [...Array(500_000).fill(early), ...Array(2048).fill(late)];
  for (const percentile of [0, 100]) {
    const { result, clockReads } = measure(durations, { percentile });
    expect(result.percentileTime).toBe(late * 1000);
    expect(result.iterations).toBe(durations.length);
    expect(clockReads).toBeLessThan(durations.length / 10);
  }
});
