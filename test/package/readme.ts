import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { freePort, run, start } from "../interop/support/processes.js";
import { codeIn } from "../support/markdown.js";

/** Runs the README's programs in a project, changed in nothing but their port. */
export async function expectReadmeToWork(cwd: string): Promise<void> {
  const port = String(await freePort());
  const names = codeIn("README.md").map(({ code }) => {
    const [, name = ""] = /^\/\/ (\S+)/.exec(code) ?? [];
    writeFileSync(join(cwd, name), code.replaceAll("13337", port));
    return name;
  });
  expect(names).toEqual(["calls.mjs", "server.mjs", "client.mjs"]);
  expect(
    await run(process.execPath, ["calls.mjs"], { cwd, env: { FORCE_COLOR: undefined } }),
  ).toMatchObject({ code: 0, output: "3\n" });
  const server = start(process.execPath, ["server.mjs"], { cwd });
  await server.waitForOutput(/listening/);
  const client = await run(process.execPath, ["client.mjs"], { cwd });
  expect(client).toMatchObject({ code: 0, output: "hello, world\n" });
  expect(await server.exited).toMatchObject({ code: 0, stderr: "" });
}
