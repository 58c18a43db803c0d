// Programs that were written for the release run unchanged on the current package. Its typed
// consumer needs the declarations, so test/package/install.test.ts has that.
import { cpSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeManualCode } from "../docs/manual-code.js";
import { describeExamplePairs } from "../interop/example-pairs.js";
import { startExample } from "../interop/support/examples.js";
import { expectReadmeToWork } from "../package/readme.js";
import { projectWithUcxjs } from "../support/project.js";
import { describeRelease } from "./describe-release.js";

describeRelease("the release's programs on the current package", (release) => {
  const project = projectWithUcxjs();
  // In their own folder, "ucxjs" would mean the release.
  cpSync(join(release, "examples"), join(project, "examples"), { recursive: true });

  describeManualCode(project, release);
  describeExamplePairs(project);

  test("the README's programs", () => expectReadmeToWork(project, release));

  test("the threads example", async () => {
    expect(await startExample("threads", [], project).exited).toMatchObject({
      code: 0,
      output: "sum of 1 to 300000: 45000150000, over shm\n",
    });
  });
});
