// The package's JavaScript: a few files, of which all entry points share the core.
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { defineConfig } from "rolldown";

/** msgpackr is bundled, so its licence goes along. */
const licence = {
  name: "licence",
  generateBundle() {
    const source = readFileSync(
      new URL("../LICENSE", import.meta.resolve("msgpackr/index-no-eval")),
    );
    this.emitFile({ type: "asset", fileName: "msgpackr.LICENSE", source });
  },
};

/** What Node and browsers share, and the rest of what `ucxjs` needs in Node. */
const CORE =
  /msgpackr|src.(public|base.[^\\/]+$|protocols|wireup|worker|transports.([^\\/]+$|self|ws.message)|platform.event-loop)/;
const NODE = /src.(index\.ts|base|transports.(?!ws.browser)|platform.(?!browser))/;

export default defineConfig({
  cwd: fileURLToPath(new URL(".", import.meta.url)),
  input: {
    index: "src/index.ts",
    browser: "src/browser.ts",
    rpc: "src/rpc.ts",
    "rpc-browser": "src/rpc-browser.ts",
    python: "src/python.ts",
    nixl: "src/nixl.ts",
    "cli/main": "src/cli/main.ts",
    // Each is looked for beside the chunk that starts it.
    "cli/bench-peer": "src/cli/bench/bench-peer.ts",
    "server-thread": "src/cli/perftest/server-thread.ts",
  },
  logLevel: "warn",
  platform: "neutral",
  external: [/^node:/, "ws"],
  plugins: [licence],
  output: {
    dir: "dist",
    cleanDir: true,
    sourcemap: true,
    comments: false,
    // One wide character would make V8 keep a whole file at two bytes each, on every thread.
    charset: "ascii",
    chunkFileNames: "chunk-[hash].js",
    // Each further file takes a millisecond or two to import, on every thread.
    codeSplitting: {
      groups: [
        { name: "core", test: CORE, priority: 1 },
        { name: "node", test: NODE },
      ],
    },
  },
});
