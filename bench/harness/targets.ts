import type { Reading, Report, Standing, Target, Unit, Verdict } from "./model.js";
import { lowerIsBetter } from "./statistics.js";

/** Undefined when the subject, or everyone it is compared with, was not measured. */
export function judge(
  { subject, bounds }: Target,
  standings: readonly Pick<Standing, "name" | "median">[],
  unit: Unit,
): Verdict | undefined {
  const figures = new Map(standings.map(({ name, median }) => [name, median]));
  const figure = figures.get(subject);
  const bestFirst = (a: number, b: number) => (lowerIsBetter(unit) ? a - b : b - a);

  const demands = bounds.flatMap(({ factor, of, label }) => {
    const [best] = standings
      .filter(({ name }) => of.includes(name))
      .sort((a, b) => bestFirst(a.median, b.median));
    return best ? [{ factor, label, best, needed: factor * best.median }] : [];
  });
  const demand = demands.sort((a, b) => bestFirst(a.needed, b.needed)).at(-1);
  if (figure === undefined || demand === undefined) return undefined;

  const isComplete = bounds.every(({ of }) => of.every((name) => figures.has(name)));
  const isMet = bestFirst(figure, demand.needed) <= 0;
  return {
    subject,
    factor: demand.factor,
    label: demand.label,
    reference: demand.best.name,
    ratio: figure / demand.best.median,
    status: !isComplete ? "partial" : isMet ? "met" : "missed",
  };
}

export function judgeReading({ value, atMost }: Reading): "met" | "missed" | undefined {
  if (atMost === undefined) return undefined;
  return value <= atMost ? "met" : "missed";
}

/** What makes the benchmark exit with 1: whatever could not run, and each guard that was missed. */
export function failedIds({ rows, guards }: Pick<Report, "rows" | "guards">): string[] {
  const missed = guards.filter(({ readings }) => readings.map(judgeReading).includes("missed"));
  const failed = [...rows, ...guards].filter(({ failures }) => failures.length > 0);
  return [...new Set([...failed, ...missed].map(({ id }) => id))];
}
