import { configDefaults, defineConfig } from "vitest/config";

const slowTests = process.env.UCXJS_SLOW === "1" ? [] : ["**/*.slow.test.ts"];
const exclude = [...configDefaults.exclude, ...slowTests, "test/package/runners/**"];
/** Native UCX and the benchmarks spin on a core per process, so these files run one at a time. */
const spinning = ["test/{bench,cli,interop}/**/*.test.ts", "test/browser/relay.test.ts"];
/** These pack and install the package, which is slow: `npm run test:package` runs them. */
const installing = "test/package/**";

export const globalSetup = "test/interop/support/global-setup.ts";
export const common = {
  exclude,
  setupFiles: "test/support/invariants.ts",
  testTimeout: 30_000,
  env: { UCX_NET_DEVICES: "lo" },
};

export default defineConfig({
  test: {
    globalSetup,
    projects: [
      {
        test: {
          ...common,
          name: "together",
          include: ["test/**/*.test.ts"],
          exclude: [...exclude, ...spinning, installing],
          maxWorkers: 2,
          sequence: { groupOrder: 0 },
        },
      },
      {
        test: {
          ...common,
          name: "alone",
          include: spinning,
          fileParallelism: false,
          sequence: { groupOrder: 1 },
        },
      },
    ],
  },
});
