import { defineConfig } from "vitest/config";
import { common, globalSetup } from "../../../vitest.config.js";

export default defineConfig({
  test: {
    ...common,
    globalSetup,
    include: ["test/**/*.test.ts", "test/interop/matrix/matrix.ts"],
    fileParallelism: false,
  },
});
