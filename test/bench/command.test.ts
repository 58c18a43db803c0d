import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { run } from "../interop/support/processes.js";
import { ROOT } from "../support/project.js";

const timeout = 240_000;
const bench = (...args: string[]) =>
  run(process.execPath, ["--import", "tsx", "bench/main.ts", ...args], {
    cwd: ROOT,
    deadlineMs: timeout,
  });

it.each(["no-such-commit", "", "--all", "HEAD:src"])("refuses --against=%j", async (revision) => {
  expect(await bench(`--against=${revision}`)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`This repository has no commit "${revision}".`),
  });
});

it("builds a commit, and compares the working tree with it", { timeout }, async () => {
  const head = execFileSync("git", ["rev-parse", "HEAD"], { cwd: ROOT, encoding: "utf8" });
  const brief = "--only tcp-calls-64 --rounds 2 --seconds 0.05 --warm-up 0.05";
  const { code, output } = await bench("--against", "HEAD", ...brief.split(" "));
  expect(code, output).toBe(0);
  expect(output).toMatch(new RegExp(`\\| Working tree \\| +${head.slice(0, 7)} \\|`));
  expect(output).toMatch(/^\| tcp-calls-64 \| ucxjs-rpc +(\| +[\d,.]+ k\/s ){2}\|/m);
});
