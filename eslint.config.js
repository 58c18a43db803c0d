import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist", "coverage", ".native", "**/node_modules"] },
  js.configs.recommended,
  tseslint.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["**/*.cjs"], rules: { "@typescript-eslint/no-require-imports": "off" } },
  { files: ["examples/browser/page.js"], languageOptions: { globals: globals.browser } },
  {
    files: ["src/**/*.ts"],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
      "@typescript-eslint/no-unnecessary-condition": [
        "error",
        { allowConstantLoopConditions: true },
      ],
      // An aborted call rejects with the signal's reason, which can be any value.
      "@typescript-eslint/prefer-promise-reject-errors": ["error", { allowThrowingUnknown: true }],
    },
  },
  {
    files: ["src/{protocols,wireup,worker,rpc}/**", "src/{base,transports}/*.ts"],
    rules: {
      "no-restricted-globals": [
        "error",
        ...["Buffer", "process", "setTimeout", "setInterval", "setImmediate", "performance"].map(
          (name) => ({ name, message: "Portable code gets this from the Platform." }),
        ),
      ],
    },
  },
  {
    // With every field private or read-only, the type checker keeps others from writing it.
    files: [
      "src/base/{list,operation,ready-queue}.ts",
      "src/{protocols,rpc}/**",
      "src/transports/{frame-parser,lane}.ts",
      "src/wireup/**/*link*.ts",
    ],
    rules: {
      "no-restricted-syntax": [
        "error",
        ...[
          "PropertyDefinition[readonly!=true][accessibility!='private'][key.type!='PrivateIdentifier']",
          "TSParameterProperty[readonly!=true][accessibility!='private']",
          "MethodDefinition[kind='set']",
        ].map((selector) => ({
          selector,
          message: "Only its owner writes a field: make it private or readonly.",
        })),
      ],
    },
  },
  {
    files: [
      "src/{browser,public,rpc-browser}.ts",
      "src/platform/{browser-platform,event-loop}.ts",
      "src/transports/{self/*,ws/{browser-transport,message-pipe}}.ts",
    ],
    rules: { "no-restricted-globals": ["error", "Buffer", "process", "setImmediate"] },
  },
);
