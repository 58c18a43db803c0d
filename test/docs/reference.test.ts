// Holds the manual and the examples to the code.
import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { expect, test } from "vitest";
import { resolveSettings } from "../../src/worker/options.js";
import { brokenLinksIn, readPage } from "../support/markdown.js";
import { filesIn, ROOT } from "../support/project.js";

const source = filesIn("src").map(readPage).join("\n");
const UNITS = { KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, s: 1000 };

/** The cells of each table row that starts with code. */
function rowsIn(text: string): string[][] {
  return (text.match(/^\| `.*\|$/gm) ?? []).map((row) => row.split(/ *\| */).slice(1, -1));
}

const quotedIn = (text: string) => Array.from(text.matchAll(/`([^`]+)`/g), ([, code]) => code!);

function flatten(value: unknown, path = ""): [string, unknown][] {
  if (typeof value !== "object" || Array.isArray(value)) return [[path, value]];
  return Object.entries(value!).flatMap(([key, each]) =>
    flatten(each, path ? `${path}.${key}` : key),
  );
}

/** Undefined for a default that is given in words. */
function readDefault(text: string): unknown {
  const [, number, unit] = /^([\d,]+)(?: (\w+))?$/.exec(text) ?? [];
  if (number) return Number(number.replaceAll(",", "")) * (unit ? UNITS[unit] : 1);
  return /^(true|false|\[)/.test(text) ? JSON.parse(text) : undefined;
}

test("the docs have every worker option, with its default", () => {
  const [section] = /^## Worker options[^]*?^## /m.exec(readPage("docs/api.md"))!;
  const [limits] = /^## Limits[^]*?^## /m.exec(readPage("docs/reliability.md"))!;
  const read = (table: string, prefix: string) =>
    rowsIn(table).map(([name, text]) => [prefix + quotedIn(name!)[0], readDefault(text!)]);
  const documented = [...read(section, ""), ...read(limits, "limits.")];
  const inWords = { transports: undefined, onError: undefined, onWarning: undefined };
  expect(Object.fromEntries(documented)).toStrictEqual({
    ...Object.fromEntries(flatten({ ...resolveSettings({}), ...inWords })),
    limits: undefined,
    "limits.maxWorkerBytes": undefined,
  });
});

test("the API page names every member of a public class or of a call's options", () => {
  const words = new Set(quotedIn(readPage("docs/api.md")).join(" ").match(/\w+/g));
  const declarations = readPage("api/ucxjs.api.md").match(
    /^export (.*class|interface \w+Options) [^]*?^}/gm,
  )!;
  const members = declarations.join("\n").match(/(?<=^ {4}(readonly |get )?)\w+(?=\??[(:])/gm)!;
  expect(members).toContain("tagSend");
  expect(members.filter((name) => name !== "constructor" && !words.has(name))).toEqual([]);
});

test("the manual lists exactly the variables that are read", () => {
  const [table] = /^## Environment variables[^]*?^### /m.exec(readPage("docs/from-ucx.md"))!;
  const read = readPage("src/platform/environment.ts").match(/(?<=")UCX_\w+(?=")/g);
  expect(new Set(rowsIn(table!).flatMap(([name]) => quotedIn(name!)))).toEqual(new Set(read));
});

test("each message on the troubleshooting page is in the source", () => {
  const tables = readPage("docs/troubleshooting.md").split("\n## Starting")[1]!;
  const messages = rowsIn(tables).flatMap(([message]) => quotedIn(message!));
  expect(messages.length).toBeGreaterThan(20);
  expect(messages.filter((message) => !source.includes(message))).toEqual([]);
});

const benchPages = ["bench/README.md", "bench/figures.md"];
test.each(["README.md", "CHANGELOG.md", ...benchPages, ...filesIn("docs", /\.md$/)])(
  "each link in %s leads somewhere",
  (page) => expect(brokenLinksIn(page)).toEqual([]),
);

test("each page that the source or an example names exists", () => {
  const text = source + filesIn("examples").map(readPage).join("\n");
  const pages = text.match(/\b(docs|bench)\/[\w/-]+\.md/g) ?? [];
  expect(pages.filter((page) => !existsSync(join(ROOT, page)))).toEqual([]);
});

test("the README lists the user's pages, which have at most 16,000 words", () => {
  const pages = filesIn("docs", /^[\w-]+\.md$/);
  expect(pages.filter((page) => !readPage("README.md").includes(`](${page})`))).toEqual([]);
  const isTableBorder = (word: string) => /^(\||:?-{3,}:?)$/.test(word);
  const words = pages.flatMap((page) => readPage(page).match(/\S+/g)!);
  expect(words.filter((word) => !isTableBorder(word)).length).toBeLessThanOrEqual(16_000);
});

test("each file in examples/ is started by a test, or loaded by an example that is", () => {
  const tests = filesIn("test", /(?<!\.slow\.test)\.ts$/)
    .map(readPage)
    .join("\n");
  const isStarted = (file: string) =>
    tests.includes(`${file}"`) || tests.includes(`startExample("${basename(file, ".js")}"`);
  const examples = filesIn("examples", /\.(?!md$)\w+$/);
  const started = examples.filter(isStarted);
  const isLoaded = (file: string) =>
    started.some(
      (other) => dirname(other) === dirname(file) && readPage(other).includes(`${basename(file)}"`),
    );
  expect(examples.filter((file) => !isStarted(file) && !isLoaded(file))).toEqual([]);
});
