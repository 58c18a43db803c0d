// The packed tarball under the tools that programs are built, tested and run with.
import { cpSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { extname, join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { useChromium } from "../browser/chromium.js";
import { programsInTheManual } from "../docs/manual-code.js";
import { freePort, run, start, stopAll } from "../interop/support/processes.js";
import { httpServer, urlOf } from "../support/http.js";
import { testWorker } from "../support/lanes.js";
import { ROOT, temporaryFolder } from "../support/project.js";
import { INSTALL_MS, pack, snapshot, succeed } from "./packing.js";

const folder = temporaryFolder();
const project = join(folder, "project");
const openPage = useChromium();
const tool = (name) => join(ROOT, "node_modules/.bin", name);
const PERMISSION = ["--permission", "--experimental-permission"].find((flag) =>
  process.allowedNodeEnvironmentFlags.has(flag),
);
const RESTRICTED = [PERMISSION, `--allow-fs-read=${project}/`, "--no-warnings"];

async function node(args, cwd = project) {
  const outcome = await run(process.execPath, args, { cwd, env: { FORCE_COLOR: undefined } });
  expect(outcome.code, outcome.output).toBe(0);
  return outcome;
}

beforeAll(async () => {
  cpSync(new URL("runners", import.meta.url), project, { recursive: true });
  const [tarball] = await Promise.all([
    snapshot(folder).then(pack),
    succeed(project, "npm ci --prefer-offline --no-audit --no-fund --ignore-scripts"),
  ]);
  await succeed(
    project,
    "npm install --prefer-offline --no-audit --no-fund --ignore-scripts",
    tarball,
  );
}, INSTALL_MS);
afterAll(stopAll);

test("vitest, with fake timers", async () => {
  const { stdout } = await node([tool("vitest"), "run", "--globals", "vitest.test"]);
  expect(stdout).toContain("1 passed");
});

test("node:test, with mock timers", async () => {
  expect((await node(["node.test.mjs"])).stdout).toContain("pass 1");
});

test.each([
  { mode: "ESM", flags: ["--experimental-vm-modules"], file: "jest.test.mjs", transform: {} },
  {
    mode: "CommonJS through babel",
    flags: [],
    file: "jest.test.js",
    transform: { "\\.js$": "babel-jest" },
  },
])("jest in $mode, with fake timers", async ({ flags, file, transform }) => {
  if (!file.endsWith(".mjs")) cpSync(join(project, "jest.test.mjs"), join(project, file));
  const config = {
    testMatch: [`**/${file}`],
    transform,
    transformIgnorePatterns: ["/node_modules/(?!ucxjs/)"],
    fakeTimers: { enableGlobally: true },
    cacheDirectory: join(folder, "cache"),
  };
  const { stderr } = await node([
    ...flags,
    "node_modules/jest/bin/jest.js",
    "--config",
    JSON.stringify(config),
  ]);
  expect(stderr).toContain("2 passed, 2 total");
  expect(stderr).toContain("no network interface");
});

test.each([
  ["cjs", []],
  [
    "mjs",
    [
      "--format=esm",
      '--banner:js=import{createRequire as r}from"node:module";const require=r(import.meta.url);',
    ],
  ],
])("esbuild to one .%s file, which runs without node_modules", async (extension, flags) => {
  const alone = join(folder, extension);
  const options = [
    "program.mjs",
    "--bundle",
    "--platform=node",
    `--outfile=${alone}/out.${extension}`,
  ];
  expect(await run(tool("esbuild"), [...options, ...flags], { cwd: project })).toMatchObject({
    code: 0,
    stderr: expect.not.stringMatching(/warning/i),
  });
  expect(await node([`out.${extension}`], alone)).toMatchObject({ output: "exchanged\n" });
});

test("Vite, in Chromium", async (context) => {
  expect((await node([tool("vite"), "build"])).stderr).toBe("");
  const server = createServer(({ url }, response) => {
    if (url !== "/" && !/^\/assets\/[\w-]+\.js$/.test(url)) return response.writeHead(404).end();
    const type = extname(url) === ".js" ? "text/javascript" : "text/html";
    const body = readFileSync(join(project, "dist", url === "/" ? "index.html" : url));
    response.writeHead(200, { "content-type": type }).end(body);
  });
  const listener = await (await testWorker()).listen({ server: await httpServer(server) });
  const page = await openPage(context, urlOf(listener, "/", "http"));
  const client = await listener.accept();
  const { value } = await client.tagRecvObject(1, { richTypes: true });
  expect(value).toEqual({ from: "a page", floats: Float32Array.of(1.5) });
  await client.tagSendObject(1, "answered");
  await page.getByText("answered").waitFor();
});

test("node:cluster", async () => {
  const { output } = await node(["cluster.mjs", String(await freePort())]);
  expect(output).toBe("2 servers, 2 own ports\n");
});

test("the permission model, with nothing to read but the project", async () => {
  expect(await node([...RESTRICTED, "program.mjs"])).toMatchObject({ output: "exchanged\n" });
  const sides = [RESTRICTED, []].map((flags) =>
    start(process.execPath, [...flags, "by-address.mjs"], { cwd: project }),
  );
  const addresses = await Promise.all(sides.map((side) => side.waitForOutput(/address (\w+)\./)));
  sides.forEach((side, index) => side.process.stdin.end(addresses[1 - index][1]));
  for (const side of sides)
    expect(await side.exited).toMatchObject({ code: 0, stdout: expect.stringMatching(/heard\n$/) });
});

test("strict TypeScript, over every example in the manual", async () => {
  mkdirSync(join(project, "manual"));
  const files = programsInTheManual().map((code, index) => {
    const file = join("manual", `${index}.mts`);
    writeFileSync(join(project, file), code);
    return file;
  });
  expect(files.length).toBeGreaterThan(15);
  const strict = "--noEmit --strict --exactOptionalPropertyTypes --target es2022 --module nodenext";
  const types = ["--types", "node", "--typeRoots", join(ROOT, "node_modules/@types")];
  await node([tool("tsc"), ...files, ...strict.split(" "), ...types]);
});
