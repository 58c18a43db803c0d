import type { Guard, Row } from "./model.js";

export interface Plan {
  rows: readonly Row[];
  guards: readonly Guard[];
}

/**
 * Narrows a plan by words, each of which is the start of some ids or of some contestants' names.
 * A word that is a whole id selects only that one. Naming only contestants leaves out the guards.
 */
export function select({ rows, guards }: Plan, words: readonly string[]): Plan {
  if (words.length === 0) return { rows, guards };
  const allIds = [...rows, ...guards].map(({ id }) => id);
  const allNames = rows.flatMap(({ contestants }) => contestants.map(({ name }) => name));
  const ids = new Set<string>();
  const names = new Set<string>();

  for (const word of words) {
    const matchingIds = allIds.includes(word) ? [word] : allIds.filter((id) => id.startsWith(word));
    const matchingNames = allNames.filter((name) => name.startsWith(word));
    if (matchingIds.length + matchingNames.length === 0) {
      throw new RangeError(`No row, guard or contestant starts with "${word}"; see --list.`);
    }
    matchingIds.forEach((id) => ids.add(id));
    matchingNames.forEach((name) => names.add(name));
  }

  return {
    rows: rows
      .filter(({ id }) => ids.size === 0 || ids.has(id))
      .map((row) => ({
        ...row,
        contestants: row.contestants.filter(({ name }) => names.size === 0 || names.has(name)),
      }))
      .filter(({ contestants }) => contestants.length > 0),
    guards: guards.filter(({ id }) => ids.has(id)),
  };
}
