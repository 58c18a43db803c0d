// Under CI a skipped test fails the run. This is a global setup because --reporter replaces reporters.
import type { TestProject } from "vitest/node";

export function setup({ vitest }: TestProject): () => void {
  return () => {
    if (process.env.CI !== "true") return;
    for (const file of vitest.state.getTestModules()) {
      for (const test of file.children.allTests("skipped")) {
        const { note } = test.result() as { note?: string };
        const name = `${file.relativeModuleId} > ${test.fullName}`;
        console.error(`Skipped under CI: ${name}${note ? ` (${note})` : ""}`);
        process.exitCode = 1;
      }
    }
  };
}
