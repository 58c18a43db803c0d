import { symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { forbidSkips } from "../../vitest.config.js";
import { run } from "../interop/support/processes.js";
import { ROOT, temporaryFolder } from "./project.js";

const cwd = temporaryFolder();
symlinkSync(join(ROOT, "node_modules"), join(cwd, "node_modules"), "junction");
const config = { test: { globals: true, globalSetup: join(ROOT, forbidSkips) }, cacheDir: "cache" };
writeFileSync(join(cwd, "vitest.config.mjs"), `export default ${JSON.stringify(config)}`);
writeFileSync(
  join(cwd, "skips.test.mjs"),
  `test("runs", () => {});
   test("when run", ({ skip }) => skip("the reason"));
   describe.runIf(false)("a suite", () => test("when declared", () => {}));`,
);

const runWith = (CI?: string) =>
  run(process.execPath, ["node_modules/vitest/vitest.mjs", "run", "--reporter=dot"], {
    cwd,
    env: { CI },
  });

test("under CI, skipped tests fail the run and are named", async () => {
  const { code, stderr } = await runWith("true");
  expect(stderr.match(/(?<=^Skipped under CI: ).*/gm)).toEqual([
    "skips.test.mjs > when run (the reason)",
    "skips.test.mjs > a suite > when declared",
  ]);
  expect(code).toBe(1);
});

test("elsewhere they do not", async () => {
  expect(await runWith()).toMatchObject({ code: 0, stderr: "" });
});
