// Packs the working tree, away from the checkout.
import { cpSync, existsSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { run } from "../interop/support/processes.js";
import { ROOT } from "../support/project.js";

export const INSTALL_MS = 240_000;

export async function succeed(cwd: string, line: string, ...more: string[]): Promise<string> {
  const [command = "", ...args] = line.split(" ");
  const outcome = await run(command, [...args, ...more], { cwd, deadlineMs: INSTALL_MS });
  expect(outcome.code, `${line}\n${outcome.output}`).toBe(0);
  return outcome.stdout;
}

/** A repository with the working tree as its one commit. Building there leaves our dist/ alone. */
export async function snapshot(folder: string): Promise<string> {
  const repository = join(folder, "ucxjs");
  const files = await succeed(ROOT, "git ls-files -z --cached --others --exclude-standard");
  for (const file of files.split("\0"))
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(repository, file));
  await succeed(repository, "git init --quiet");
  await succeed(repository, "git add --all");
  const identity = "-c user.name=test -c user.email=test@localhost -c commit.gpgsign=false";
  await succeed(repository, `git ${identity} commit --quiet --no-verify --message snapshot`);
  return repository;
}

export async function pack(repository: string): Promise<string> {
  symlinkSync(join(ROOT, "node_modules"), join(repository, "node_modules"), "junction");
  const name = (await succeed(repository, "npm pack --silent")).trim().split("\n").at(-1)!;
  return join(repository, name);
}
