import { describe, expect, test } from "vitest";
import { buildRelease, hasRelease, NO_RELEASE } from "./build.js";

/** Declares `suite`, which gets the release's folder. Without the release it skips, but fails in CI. */
export function describeRelease(title: string, suite: (release: string) => unknown): void {
  if (hasRelease()) {
    describe(title, async () => void (await suite(buildRelease("esbuild"))));
  } else if (process.env.CI === "true") {
    test(title, () => expect.fail(NO_RELEASE));
  } else {
    console.warn(`Skipping "${title}": ${NO_RELEASE}.`);
    test.skip(`${title}: ${NO_RELEASE}`);
  }
}
