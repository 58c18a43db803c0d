// Installs the working tree into projects outside it, in the two ways that the README offers.
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { start, stopAll } from "../interop/support/processes.js";
import { brokenLinksIn } from "../support/markdown.js";
import { ROOT, temporaryFolder } from "../support/project.js";
import { INSTALL_MS, pack, snapshot, succeed } from "./packing.js";
import { expectReadmeToWork } from "./readme.js";

const folder = temporaryFolder();
const projects = {
  "a tarball": join(folder, "from-tarball"),
  "a git URL": join(folder, "from-git"),
};

async function install(project: string, source: string): Promise<void> {
  mkdirSync(project);
  writeFileSync(join(project, "package.json"), "{}");
  cpSync(new URL("consumer", import.meta.url), project, { recursive: true });
  await succeed(project, "npm install --prefer-offline --no-audit --no-fund", source);
}

beforeAll(async () => {
  const repository = await snapshot(folder);
  await Promise.all([
    pack(repository).then((tarball) => install(projects["a tarball"], tarball)),
    install(projects["a git URL"], `git+${pathToFileURL(repository)}`),
  ]);
}, INSTALL_MS);
afterAll(stopAll);

describe.each(Object.entries(projects))("installed from %s", (_, project) => {
  const installed = join(project, "node_modules", "ucxjs");

  test("it holds the build, the docs, the examples and the licence, and depends on one package", () => {
    expect(readdirSync(installed).sort()).toEqual([
      "CHANGELOG.md",
      "LICENSE",
      "README.md",
      "bench",
      "dist",
      "docs",
      "examples",
      "package.json",
    ]);
    const { dependencies } = JSON.parse(readFileSync(join(installed, "package.json"), "utf8"));
    expect(Object.keys(dependencies)).toEqual(["ws"]);
  });

  test("it brings no native binary and no install script", () => {
    const files = readdirSync(join(project, "node_modules"), { recursive: true, encoding: "utf8" });
    expect(files.filter((file) => file.endsWith(".node"))).toEqual([]);
    const { packages } = JSON.parse(readFileSync(join(project, "package-lock.json"), "utf8"));
    expect(Object.keys(packages)).toEqual(["", "node_modules/ucxjs", "node_modules/ws"]);
    expect(JSON.stringify(packages)).not.toContain("hasInstallScript");
  });

  test("each link in its pages leads to something that it holds", () => {
    const files = readdirSync(installed, { recursive: true, encoding: "utf8" });
    const pages = files.filter((file) => file.endsWith(".md"));
    expect(pages).toContain(join("bench", "figures.md"));
    expect(pages.flatMap((page) => brokenLinksIn(join(installed, page)))).toEqual([]);
  });

  test("the README's programs run", () => expectReadmeToWork(project));

  test.runIf(process.features.require_module)(
    "require works, and loads no other package unasked, and no addon",
    async () => {
      const result = JSON.parse(await succeed(project, "node by-require.cjs"));
      expect(result).toMatchObject({
        value: { by: "require" },
        loadedUnasked: false,
        addon: false,
      });
      expect(result.inBrowser).toEqual(result.inNode);
    },
  );

  test("the command measures between two processes, and between two threads", async () => {
    const ucxjs = "node_modules/.bin/ucxjs";
    const server = start(join(project, ucxjs), ["perftest", "-p", "0"]);
    const [, port] = await server.waitForOutput(/on port (\d+)/);
    for (const peer of [`127.0.0.1 -p ${port}`, "--threads"]) {
      const report = await succeed(project, `${ucxjs} perftest ${peer} -t tag_lat -n 100 -w 10`);
      expect(report).toMatch(/^Final: +100 /m);
    }
    expect(await server.exited).toMatchObject({ code: 0 });
    expect((await succeed(project, `${ucxjs} bench --seconds 0.1`)).match(/4 MiB/g)).toHaveLength(
      3,
    );
  });
});

const NODE_TYPES = ["--typeRoots", join(ROOT, "node_modules/@types")];

test.concurrent.each([
  ["in-node.mts", "--lib es2022 --module nodenext", NODE_TYPES],
  ["calls.mts", "--lib es2022 --module nodenext", NODE_TYPES],
  ["calls.mts", "--lib es2022,dom --module preserve --customConditions browser", []],
  ["in-browser.mts", "--lib es2022,dom --module preserve", []],
])(
  "the declarations compile for %s with %s",
  { timeout: INSTALL_MS },
  async (file, options, more) => {
    const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
    const args = [
      tsc,
      file,
      ...`--noEmit --strict --exactOptionalPropertyTypes --target es2022 ${options}`.split(" "),
      ...more,
    ];
    expect(await succeed(projects["a tarball"], "node", ...args)).toBe("");
  },
);
