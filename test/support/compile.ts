import { readdirSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";

/** Compiles a checkout's src/ file for file, in a fraction of the time that tsc takes. */
export function compileWithEsbuild(checkout: string, outdir = join(checkout, "dist")): void {
  const names = readdirSync(join(checkout, "src"), { recursive: true, encoding: "utf8" });
  buildSync({
    absWorkingDir: checkout,
    entryPoints: names.filter((name) => name.endsWith(".ts")).map((name) => join("src", name)),
    // Under node_modules, esbuild does not look for it.
    tsconfig: join(checkout, "tsconfig.json"),
    outdir,
    format: "esm",
    target: "es2022",
  });
}
