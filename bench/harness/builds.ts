// The builds of ucxjs that the benchmark runs: the working tree's, and those of commits.
import { execFileSync, spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { NATIVE_DIR } from "../../test/interop/support/installations.js";
import type { Contestant } from "./model.js";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const CACHE = join(NATIVE_DIR, "commits");

/** The hash of the commit that a hash, a tag, a branch or the like names. */
export function resolveCommit(revision: string): string {
  const args = ["rev-parse", "--verify", "--quiet", "--end-of-options", `${revision}^{commit}`];
  const { status, stdout, error } = spawnSync("git", args, { cwd: ROOT, encoding: "utf8" });
  if (error) throw new Error(`Finding a commit needs git: ${error.message}`);
  if (status !== 0) throw new RangeError(`This repository has no commit "${revision}".`);
  return stdout.trim();
}

/** A folder with the commit's files, dependencies and dist/, made on first use. */
export function buildCommit(hash: string): string {
  const folder = join(CACHE, hash);
  if (existsSync(folder)) return folder;

  mkdirSync(CACHE, { recursive: true });
  // Renamed when complete, so that an interrupted build is never taken for a finished one.
  const cwd = mkdtempSync(`${folder}-`);
  try {
    const input = execFileSync("git", ["archive", hash], { cwd: ROOT, maxBuffer: Infinity });
    execFileSync("tar", ["-x"], { cwd, input });
    // The commit's own tools and msgpackr, since both shape the bundle.
    const npm = (line: string) => execFileSync("npm", line.split(" "), { cwd, stdio: "pipe" });
    npm("ci --include=dev --ignore-scripts --prefer-offline --no-audit --no-fund");
    npm("run build");
    npm("prune --omit=dev --ignore-scripts --no-audit --no-fund");
    renameSync(cwd, folder);
  } catch (error) {
    const { message, stdout = "" } = error as Error & { stdout?: Buffer };
    throw new Error(`Commit ${hash} does not build. ${message}\n${stdout}`);
  } finally {
    rmSync(cwd, { recursive: true, force: true });
  }
  return folder;
}

export function distOf({ commit }: Contestant["engine"]): URL {
  return pathToFileURL(join(commit ? buildCommit(commit) : ROOT, "dist/"));
}
