import { defineConfig } from "vitest/config";
import { common } from "../../../vitest.config.js";

export default defineConfig({
  test: { ...common, include: ["test/interop/programs/*.judge.ts"], fileParallelism: false },
});
