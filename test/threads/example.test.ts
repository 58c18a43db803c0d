import { execFile } from "node:child_process";
import { readFile, writeFile } from "node:fs/promises";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { bundledLibrary } from "../support/elsewhere.js";

test("examples/threads.js adds up its numbers over shm", async () => {
  // Threads do not inherit a TypeScript loader, so the example is pointed at the bundled library.
  const source = await readFile(new URL("../../examples/threads.js", import.meta.url), "utf8");
  const copy = new URL("threads-example.mjs", bundledLibrary());
  await writeFile(copy, source.replace('"ucxjs"', JSON.stringify(bundledLibrary())));
  const { stdout } = await promisify(execFile)(process.execPath, [copy.pathname]);
  expect(stdout).toBe("sum of 1 to 300000: 45000150000, over shm\n");
});
