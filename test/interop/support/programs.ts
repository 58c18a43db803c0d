// Builds the programs that the tests start, into ignored folders.
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { NATIVE_DIR, type UcxInstallation } from "./installations.js";

const PROGRAMS_DIR = join(NATIVE_DIR, "programs");
const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
/** Bundles hold this checkout's source, so they stay out of a .native/ that worktrees may share. */
const BUNDLES_DIR = join(ROOT, "node_modules/.cache/ucxjs-programs");

/** Our C peer; `extraSources` are linked in too. */
export function nativePeerProgram(ucx: UcxInstallation, ...extraSources: string[]): string {
  const folder = join(ROOT, "test/interop/peer/native");
  const sources = readdirSync(folder).map((name) => join(folder, name));
  return compile(ucx, "peer", [...sources, ...extraSources], ["-Wall"]);
}

/** One of the examples that come with UCX, unmodified. */
export function ucxExampleProgram(ucx: UcxInstallation, name: string): string {
  const folders = ["share/ucx/examples", "share/doc/libucx-dev/examples"];
  const source = folders.map((folder) => join(ucx.prefix, folder, `${name}.c`)).find(existsSync);
  if (!source) throw new Error(`UCX ${ucx.version} in ${ucx.prefix} came without ${name}.c`);
  return compile(ucx, name, [source]);
}

export function compile(ucx: UcxInstallation, name: string, files: string[], flags: string[] = []) {
  const hash = createHash("sha256").update(ucx.prefix);
  for (const file of files) hash.update(readFileSync(file));
  const program = join(PROGRAMS_DIR, `${name}-${ucx.version}-${hash.digest("hex").slice(0, 8)}`);
  if (existsSync(program)) return program;

  mkdirSync(PROGRAMS_DIR, { recursive: true });
  const unfinished = `${program}.${process.pid}`;
  const libraries = join(ucx.prefix, "lib");
  execFileSync(process.env.CC ?? "cc", [
    ...["-O2", ...flags, `-I${join(ucx.prefix, "include")}`, "-o", unfinished],
    ...files.filter((file) => file.endsWith(".c")),
    ...[`-L${libraries}`, `-Wl,-rpath,${libraries}`, "-lucp", "-lucs", "-lpthread"],
  ]);
  renameSync(unfinished, program);
  return program;
}

const bundles = new Map<string, string>();

/**
 * A Node program of this repository, bundled with the library's source. It then needs no dist/,
 * and starts several times faster than through tsx, which counts when a test starts hundreds.
 */
export function nodeProgram(path: string): string {
  const known = bundles.get(path);
  if (known) return known;

  const program = join(BUNDLES_DIR, `${path.replaceAll("/", "-")}.mjs`);
  const unfinished = join(BUNDLES_DIR, `${process.pid}-${basename(program)}`);
  buildSync({
    entryPoints: [join(ROOT, path)],
    outfile: unfinished,
    alias: { ucxjs: join(ROOT, "src/index.ts") },
    tsconfig: join(ROOT, "tsconfig.json"),
    packages: "external",
    bundle: true,
    format: "esm",
    platform: "node",
  });
  renameSync(unfinished, program);
  bundles.set(path, program);
  return program;
}
