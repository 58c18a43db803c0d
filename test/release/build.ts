// The released version, from git history. The benchmark uses this too, so it cannot import vitest.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { compileWithEsbuild } from "../support/compile.js";

export const RELEASE_COMMIT = "77f1f43b8ab66b2ca95ea9ecca4db188e399ba60";
export const NO_RELEASE = `git history lacks the released commit ${RELEASE_COMMIT}`;

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
/** Inside the checkout, so that the release finds its dependencies. */
const CACHE = join(ROOT, "node_modules/.cache/ucxjs-release");

function compileWithTsc(checkout: string): void {
  const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
  execFileSync(process.execPath, [tsc, "-p", checkout], { stdio: "inherit" });
}

const COMPILERS = { esbuild: compileWithEsbuild, tsc: compileWithTsc };

/** False in a shallow clone, or in a copy without git. */
export function hasRelease(): boolean {
  return spawnSync("git", ["cat-file", "-e", RELEASE_COMMIT], { cwd: ROOT }).status === 0;
}

/** A folder with the release's files and its dist/, made on first use. */
export function buildRelease(compiler: keyof typeof COMPILERS): string {
  const folder = join(CACHE, `${RELEASE_COMMIT}-${compiler}`);
  if (existsSync(folder)) return folder;
  if (!hasRelease()) throw new Error(NO_RELEASE);

  mkdirSync(CACHE, { recursive: true });
  // Renamed when complete, so that an interrupted build is never taken for a finished one.
  const unfinished = mkdtempSync(`${folder}-`);
  try {
    const input = execFileSync("git", ["archive", RELEASE_COMMIT], {
      cwd: ROOT,
      maxBuffer: Infinity,
    });
    execFileSync("tar", ["-x"], { cwd: unfinished, input });
    // Its own copy, without the extensions that the current source adds to the checkout's.
    cpSync(join(ROOT, "node_modules/msgpackr"), join(unfinished, "node_modules/msgpackr"), {
      recursive: true,
    });
    COMPILERS[compiler](unfinished);
    renameSync(unfinished, folder);
  } catch (error) {
    // Another test file may have built it meanwhile.
    if (!existsSync(folder)) throw error;
  } finally {
    rmSync(unfinished, { recursive: true, force: true });
  }
  return folder;
}
