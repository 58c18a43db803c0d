import { configDefaults, defineConfig } from "vitest/config";

const slowTests = process.env.UCXJS_SLOW === "1" ? [] : ["**/*.slow.test.ts"];

export default defineConfig({
  test: {
    include: ["test/**/*.test.ts"],
    exclude: [...configDefaults.exclude, ...slowTests],
    globalSetup: "test/interop/support/global-setup.ts",
    // Native UCX spins on a core per process, so test files run one at a time.
    fileParallelism: false,
    testTimeout: 30_000,
    env: { UCX_NET_DEVICES: "lo" },
  },
});
