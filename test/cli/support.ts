// Runs the ucxjs command, in this process or as one of its own.
import { copyFileSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { afterAll, onTestFinished } from "vitest";
import { ucxjs } from "../../src/cli/ucxjs.js";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));

export interface Finished {
  readonly code: number | null;
  readonly stdout: string;
  readonly stderr: string;
}

export function words(line: string): string[] {
  return line.match(/\S+/g) ?? [];
}

export async function runHere(line: string, onPrint?: (text: string) => void): Promise<Finished> {
  let stdout = "";
  let stderr = "";
  const code = await ucxjs(words(line), {
    print(text) {
      stdout += `${text}\n`;
      onPrint?.(text);
    },
    warn: (text) => (stderr += `${text}\n`),
  });
  return { code, stdout, stderr };
}

/** A perftest server in this process, once it listens. */
export function serveHere(options = ""): Promise<{ port: number; finished: Promise<Finished> }> {
  return new Promise((resolve, reject) => {
    const finished = runHere(`perftest -p 0 ${options}`, (text) => {
      const port = /on port (\d+)/.exec(text)?.[1];
      if (port) resolve({ port: Number(port), finished });
    });
    void finished.then(({ stderr }) => reject(new Error(stderr)));
  });
}

/**
 * Compiles the command for this test file, and gives the words that start it. Bundled, it starts
 * several times faster than through tsx, and the tests start it hundreds of times.
 */
export function compileCommand(): string[] {
  const folder = mkdtempSync(join(tmpdir(), "ucxjs-cli-"));
  afterAll(() => rmSync(folder, { recursive: true }));
  copyFileSync(join(ROOT, "package.json"), join(folder, "package.json"));
  symlinkSync(join(ROOT, "node_modules"), join(folder, "node_modules"), "junction");
  buildSync({
    absWorkingDir: ROOT,
    entryPoints: {
      main: "src/cli/main.ts",
      "bench-peer": "src/cli/bench/bench-peer.ts",
      "server-thread": "src/cli/perftest/server-thread.ts",
    },
    outdir: join(folder, "dist", "cli"),
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
  });
  return [process.execPath, join(folder, "dist", "cli", "main.js")];
}

/** A file that lasts as long as the running test. */
export function temporaryFile(name: string, content: string | Uint8Array): string {
  const folder = mkdtempSync(join(tmpdir(), "ucxjs-test-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, name), content);
  return join(folder, name);
}

/** The iteration count of each result row in CSV output. */
export function iterationsIn(csv: string): number[] {
  const rows = csv.matchAll(/(\d+)(?:,\d+(?:\.\d+)?){7}$/gm);
  return Array.from(rows, ([, iterations]) => Number(iterations));
}
