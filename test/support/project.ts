// A user's project outside the checkout.
import { execFileSync } from "node:child_process";
import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll } from "vitest";

export const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** A folder that lasts as long as the test file. */
export function temporaryFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "ucxjs-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  return folder;
}

/** The files under a folder of the checkout, relative to the checkout. */
export function filesIn(folder: string, extension = /\.\w+$/): string[] {
  const names = readdirSync(join(ROOT, folder), { recursive: true, encoding: "utf8" });
  return names.filter((name) => extension.test(name)).map((name) => join(folder, name));
}

/** A project with ucxjs laid out as npm would, but without the declarations, which take all the time. */
export function projectWithUcxjs(): string {
  const project = temporaryFolder();
  const modules = join(project, "node_modules");
  mkdirSync(modules);
  symlinkSync(join(ROOT, "node_modules/ws"), join(modules, "ws"), "junction");
  cpSync(join(ROOT, "package.json"), join(modules, "ucxjs", "package.json"));
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  const bundler = join(ROOT, "node_modules/rolldown/bin/cli.mjs");
  const dist = join(modules, "ucxjs", "dist");
  execFileSync(process.execPath, [bundler, "-c", "--dir", dist], { cwd: ROOT });
  return project;
}
