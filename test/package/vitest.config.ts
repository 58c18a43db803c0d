import { defineConfig } from "vitest/config";
import { common } from "../../vitest.config.js";

export default defineConfig({
  test: { ...common, include: ["test/package/*.test.ts"], maxWorkers: 2 },
});
