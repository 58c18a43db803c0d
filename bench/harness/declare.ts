// The words in which rows are declared.
import type { Bound, Contestant, Target, Workload } from "./model.js";

export function node(name: string, module = name, variant?: Partial<Workload>): Contestant {
  return { name, engine: { kind: "node", module }, variant };
}

export function times(factor: number, label: string, of: readonly Contestant[]): Bound {
  return { factor, label, of: of.map(({ name }) => name) };
}

export const timesThat = (factor: number, other: Contestant) => times(factor, other.name, [other]);

export function target(subject: Contestant, ...bounds: Bound[]): Target {
  return { subject: subject.name, bounds };
}
