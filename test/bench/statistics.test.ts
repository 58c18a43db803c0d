import { describe, expect, it } from "vitest";
import { median, quantile, summarize, toFigure } from "../../bench/harness/statistics.js";

describe("quantile", () => {
  it("orders by value and leaves its input alone", () => {
    const values = [100, 9, 20];
    expect(median(values)).toBe(20);
    expect(values).toEqual([100, 9, 20]);
  });

  it("interpolates between neighbours and reaches both ends", () => {
    expect([0, 0.5, 0.75, 1].map((fraction) => quantile([10, 30], fraction))).toEqual([
      10, 20, 25, 30,
    ]);
  });

  it("refuses an empty list", () => {
    expect(() => median([])).toThrow(RangeError);
  });
});

describe("toFigure", () => {
  it.each([
    ["µs", 2],
    ["ns", 2000],
    ["M/s", 0.5],
    ["MiB/s", 1953.125],
  ] as const)("gives 4 KiB in 2 µs in %s", (unit, figure) => {
    expect(toFigure(2e-6, unit, 4096)).toBeCloseTo(figure);
  });
});

describe("summarize", () => {
  it("gives the median and range in the row's unit", () => {
    const samples = [{ time: 0.5 }, { time: 0.125 }, { time: 0.25 }];
    expect(summarize("a", samples, "MiB/s", 2 ** 20)).toEqual({
      name: "a",
      median: 4,
      min: 2,
      max: 8,
      rounds: [2, 8, 4],
    });
  });

  it("takes CPU time and p99 from the rounds that have them", () => {
    const samples = [{ time: 1, cpu: 1, p99: 5 }, { time: 1 }, { time: 1, cpu: 3, p99: 7 }];
    expect(summarize("a", samples, "µs", 8)).toMatchObject({
      cpuMicroseconds: 2e6,
      p99Microseconds: 6e6,
    });
  });
});
