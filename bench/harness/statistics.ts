import type { Sample, Standing, Unit } from "./model.js";

/** The value below which `fraction` of the values lie, interpolated between its neighbours. */
export function quantile(values: readonly number[], fraction: number): number {
  if (values.length === 0) throw new RangeError("There is no quantile of no values.");
  const sorted = Float64Array.from(values).sort();
  const position = fraction * (sorted.length - 1);
  const below = sorted[Math.floor(position)]!;
  const above = sorted[Math.ceil(position)]!;
  return below + (above - below) * (position % 1);
}

export function median(values: readonly number[]): number {
  return quantile(values, 0.5);
}

/** Whether every round is within 15% of the median. */
export function isSteady({ median, min, max }: Standing): boolean {
  return min >= median * 0.85 && max <= median * 1.15;
}

export function lowerIsBetter(unit: Unit): boolean {
  return !unit.includes("/");
}

export function toFigure(secondsPerMessage: number, unit: Unit, size: number): number {
  switch (unit) {
    case "ms":
      return secondsPerMessage * 1e3;
    case "k/s":
      return 1e-3 / secondsPerMessage;
    case "µs":
      return secondsPerMessage * 1e6;
    case "ns":
      return secondsPerMessage * 1e9;
    case "M/s":
      return 1e-6 / secondsPerMessage;
    case "MiB/s":
      return size / 2 ** 20 / secondsPerMessage;
  }
}

export function summarize(
  name: string,
  samples: readonly Sample[],
  unit: Unit,
  size: number,
): Standing {
  const rounds = samples.map(({ time }) => toFigure(time, unit, size));
  const medianMicroseconds = (key: "p99" | "cpu") => {
    const values = samples.flatMap((sample) => sample[key] ?? []);
    return values.length > 0 ? median(values) * 1e6 : undefined;
  };
  return {
    name,
    median: median(rounds),
    min: Math.min(...rounds),
    max: Math.max(...rounds),
    p99Microseconds: medianMicroseconds("p99"),
    cpuMicroseconds: medianMicroseconds("cpu"),
    rounds,
  };
}
