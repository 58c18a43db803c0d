// `npm test` runs the "short" projects, and `npm run test:full` runs them all.
import { configDefaults, defineConfig } from "vitest/config";

export const common = {
  setupFiles: ["test/support/invariants.ts", "test/support/busy-host.ts"],
  testTimeout: 30_000,
  expect: { poll: { timeout: 25_000 } },
  env: { UCX_NET_DEVICES: "lo" },
};
export const forbidSkips = "test/support/forbid-skips.ts";
export const fetchUcx = "test/interop/support/global-setup.ts";

/**
 * A file belongs to the first project that includes it, so none is run twice or left out, and a new
 * one is short unless its folder or its name says otherwise. Native UCX and the benchmarks spin on a
 * core per process, so the files of an "alone" project run one at a time.
 */
const projects = [
  {
    name: "short-alone",
    include: ["test/interop/{installed,captures/*}.test.ts"],
    maxWorkers: 1,
    sequence: { groupOrder: 1 },
  },
  {
    name: "long-alone",
    include: [
      "test/interop/**/*.test.ts",
      "test/{bench/command,browser/relay,cli/{bench,perftest,perftest-failures}}.test.ts",
    ],
    globalSetup: fetchUcx,
    maxWorkers: 1,
    sequence: { groupOrder: 3 },
  },
  {
    name: "long",
    include: [
      "test/{browser,faults,memory,package}/**/*.test.ts",
      "test/**/*.slow.test.ts",
      "test/{rpc/{processes,simulation},threads/{stress,wireup}}.test.ts",
      "test/{protocols/object-types,support/forbid-skips}.test.ts",
    ],
    maxWorkers: 2,
    sequence: { groupOrder: 2 },
  },
  { name: "short", include: ["test/**/*.test.ts"], maxWorkers: 2, sequence: { groupOrder: 0 } },
];

export default defineConfig({
  test: {
    globalSetup: forbidSkips,
    projects: projects.map((project, index) => {
      const taken = projects.slice(0, index).flatMap(({ include }) => include);
      return { test: { ...common, ...project, exclude: [...configDefaults.exclude, ...taken] } };
    }),
  },
});
