const layers = ["base", "transports", "protocols", "wireup", "worker", "rpc", "platform", "cli"];
const entryPoints = "^src/[^/]+\\.ts$";
const concreteTransports = "^src/transports/[^/]+/";
const portable = "^src/((protocols|wireup|worker|rpc)/|(base|transports)/[^/]+$)";
/** Inside src/protocols, from the ground up. Those on one floor do not import each other. */
const floors = [
  ["wire"],
  ["flow"],
  ["peer"],
  ["transfer"],
  ["tag", "am", "stream", "rma", "objects"],
];
/** Public classes that really refer to each other: a message has its endpoint, a request its worker. */
const allowedCircles = [
  "^src/worker/(endpoint|messages|tag-receiver)\\.ts$",
  "^src/worker/(listener|worker)\\.ts$",
  // The parts of one machine name each other's types.
  "^src/protocols/peer/(peer|closing|protocol)\\.ts$",
  "^src/rpc/",
];

module.exports = {
  forbidden: [
    ...layers.slice(0, -1).map((layer, index) => ({
      name: `${layer}-imports-downwards`,
      severity: "error",
      from: { path: `^src/${layer}/` },
      to: { path: [`^src/(${layers.slice(index + 1).join("|")})/`, entryPoints] },
    })),
    ...floors.flatMap((floor, index) =>
      floor.map((folder) => ({
        name: `${folder}-imports-lower-floors`,
        severity: "error",
        from: { path: `^src/protocols/${folder}/` },
        to: {
          path: "^src/protocols/",
          pathNot: `^src/protocols/(${[folder, ...floors.slice(0, index).flat()].join("|")})/`,
        },
      })),
    ),
    {
      name: "cli-uses-the-public-api-and-base",
      severity: "error",
      from: { path: "^src/cli/" },
      to: { path: "^src/", pathNot: "^src/(cli/|base/|index\\.ts$)" },
    },
    ...["python", "nixl", "bridge"].map((part) => ({
      name: `${part}-uses-the-public-api-and-base`,
      severity: "error",
      from: { path: `^src/${part}` },
      to: {
        path: "^src/",
        pathNot: `^src/(${part}/|bridge/|base/|worker/arguments\\.ts$|index\\.ts$)`,
      },
    })),
    {
      name: "only-their-users-load-python-and-nixl",
      severity: "error",
      from: { pathNot: "^src/(python|nixl|bridge)" },
      to: { path: "^src/(python|nixl|bridge)" },
    },
    {
      name: "only-its-users-load-rpc",
      severity: "error",
      from: { pathNot: "^src/rpc" },
      to: { path: "^src/rpc" },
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
      from: { path: "^src/(rpc-)?browser\\.ts$" },
      to: { reachable: true, pathNot: ["^src/", "^msgpackr/index-no-eval$"] },
    },
    {
      name: "no-circles",
      severity: "error",
      from: { pathNot: allowedCircles },
      to: { circular: true },
    },
    ...allowedCircles.map((members) => ({
      name: "no-wider-circles",
      severity: "error",
      from: { path: members },
      to: { circular: true, via: { pathNot: members } },
    })),
    {
      name: "no-circles-at-run-time",
      severity: "error",
      from: {},
      to: { circular: true, viaOnly: { dependencyTypesNot: ["type-only"] } },
    },
  ],
  options: { doNotFollow: { path: "node_modules" }, tsPreCompilationDeps: true },
};
