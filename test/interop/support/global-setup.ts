// Runs once before the tests of several releases, so that they can look releases up synchronously.
import { ensureUcx } from "./installations.js";
import { requestedVersions } from "./versions.js";

export async function setup(): Promise<void> {
  for (const version of requestedVersions()) {
    try {
      await ensureUcx(version);
    } catch (error) {
      if (process.env.CI === "true") throw error;
      console.warn(`Skipping the tests against UCX ${version}. ${(error as Error).message}`);
    }
  }
}
