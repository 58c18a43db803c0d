import { describe, test } from "vitest";
import { findUcx, type UcxInstallation } from "./installations.js";
import { canUseLoopback, requestedVersions } from "./versions.js";

/**
 * Declares `suite` once for each release under test, and a skipped test for each that is missing.
 * A suite that makes its own network says `loopback: false`, and so also gets 1.20.
 */
export function describeEachUcx(
  title: string,
  suite: (ucx: UcxInstallation) => void,
  { loopback = true } = {},
): void {
  const versions = requestedVersions().filter((version) => !loopback || canUseLoopback(version));
  if (versions.length === 0) test.skip(`${title}: no suitable UCX was requested`);
  for (const version of versions) {
    const ucx = findUcx(version);
    if (ucx) describe(`${title}, UCX ${version}`, () => suite(ucx));
    else test.skip(`${title}: UCX ${version} is not installed`);
  }
}
