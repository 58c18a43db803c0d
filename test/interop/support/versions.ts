// Which releases of UCX a test run uses.
import { ALL_VERSIONS, CI_VERSIONS, findUcx, type UcxInstallation } from "./installations.js";

/** UCXJS_TEST_VERSIONS is "all", "none" or a list such as "1.12,1.22". */
export function requestedVersions(): readonly string[] {
  const setting = process.env.UCXJS_TEST_VERSIONS;
  if (!setting) return CI_VERSIONS;
  if (setting === "all") return ALL_VERSIONS;
  if (setting === "none") return [];
  return setting.split(",").map((version) => version.trim());
}

/** The requested releases that are there; the global setup has fetched them, or said why not. */
export function installationsUnderTest(): UcxInstallation[] {
  return requestedVersions().flatMap((version) => findUcx(version) ?? []);
}

/** 1.20 takes the host id in a loopback address for an IP address, and fails even against itself. */
export function canUseLoopback(version: string): boolean {
  return version !== "1.20";
}
