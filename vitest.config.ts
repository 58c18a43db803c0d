import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    // Native UCX spins on a core per process, so test files run one at a time.
    fileParallelism: false,
    testTimeout: 30_000,
    env: { UCX_NET_DEVICES: "lo" },
  },
});
