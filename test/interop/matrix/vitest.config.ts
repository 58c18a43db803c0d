import { defineConfig } from "vitest/config";
import { common, fetchUcx, forbidSkips } from "../../../vitest.config.js";

export default defineConfig({
  test: {
    ...common,
    globalSetup: [fetchUcx, forbidSkips],
    include: ["test/interop/**/*.test.ts", "test/interop/matrix/matrix.ts"],
    fileParallelism: false,
  },
});
