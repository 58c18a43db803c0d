import type { UcxInstallation } from "./installations.js";
import { requestedVersions } from "./versions.js";

/**
 * The cases to run against one release. With UCXJS_SLOW=1 that is all of them. Otherwise they are
 * dealt out among the releases under test, so that each still runs once and the whole stays short.
 */
export function shareOf<T>(ucx: UcxInstallation, cases: readonly T[]): T[] {
  if (process.env.UCXJS_SLOW === "1") return [...cases];
  const versions = requestedVersions();
  const seat = versions.indexOf(ucx.version);
  // The deal moves on a seat each round, so that a short cycle in the cases favours no release.
  const seatOf = (i: number) => (i + Math.floor(i / versions.length)) % versions.length;
  const hand = cases.filter((_, i) => seatOf(i) === seat);
  // With more releases than cases, a case is dealt again so that none goes without.
  return hand.length > 0 ? hand : [cases[seat % cases.length]];
}
