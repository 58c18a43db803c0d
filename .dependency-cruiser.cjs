const layers = ["base", "transports", "protocols", "wireup", "worker", "platform", "cli"];
const entryPoints = "^src/(index|browser)\\.ts$";
const concreteTransports = "^src/transports/[^/]+/";
const portable = "^src/((base|protocols|wireup|worker)/|transports/[^/]+$)";

module.exports = {
  forbidden: [
    ...layers.slice(0, -1).map((layer, index) => ({
      name: `${layer}-imports-downwards`,
      severity: "error",
      from: { path: `^src/${layer}/` },
      to: { path: [`^src/(${layers.slice(index + 1).join("|")})/`, entryPoints] },
    })),
    {
      name: "cli-uses-the-public-api",
      severity: "error",
      from: { path: "^src/cli/" },
      to: { path: "^src/", pathNot: "^src/(cli/|index\\.ts$)" },
    },
    {
      name: "portable-code-names-no-transport",
      severity: "error",
      from: { path: portable },
      to: { path: concreteTransports },
    },
    {
      name: "portable-code-needs-no-node",
      severity: "error",
      from: { path: portable },
      to: { dependencyTypes: ["core"], dependencyTypesNot: ["type-only"] },
    },
    {
      name: "the-browser-gets-nothing-of-node",
      severity: "error",
      from: { path: "^src/browser\\.ts$" },
      to: { reachable: true, pathNot: ["^src/", "^node_modules/msgpackr/(un)?pack\\."] },
    },
    {
      name: "no-cycles-at-run-time",
      severity: "error",
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ["type-only"] } },
    },
  ],
  options: { doNotFollow: { path: "node_modules" }, tsPreCompilationDeps: true },
};
