import { defineConfig } from "vitest/config";
import { common, forbidSkips } from "../../../vitest.config.js";

export default defineConfig({
  test: {
    ...common,
    globalSetup: forbidSkips,
    include: ["test/interop/programs/*.judge.ts"],
    fileParallelism: false,
  },
});
