import { expect, test } from "vitest";
import { parseBatch, planTests } from "../../src/cli/perftest/batch.js";
import { DEFAULT_PARAMS } from "../../src/cli/perftest/params.js";

const PLAIN = "# two tests\nsmall -t tag_lat -s 8\n\ngröße -t tag_bw -s 65536 -n 100\n";
const parse = (text: string, file = "tests") => parseBatch(file, Buffer.from(text));
const utf16 = () => Buffer.from(`\ufeff${PLAIN}`, "utf16le");

test.each([
  ["plain", Buffer.from(PLAIN)],
  ["CRLF", Buffer.from(PLAIN.replaceAll("\n", "\r\n"))],
  ["CR", Buffer.from(PLAIN.replaceAll("\n", "\r"))],
  ["a byte order mark", Buffer.from(`\ufeff${PLAIN}`)],
  ["UTF-16LE", utf16()],
  ["UTF-16BE", utf16().swap16()],
  ["tabs and no-break spaces", Buffer.from(PLAIN.replaceAll(" -", "\t\u00a0-"))],
  ["no last line break", Buffer.from(PLAIN.trimEnd())],
  ["a comment after a test", Buffer.from(PLAIN.replace("-s 8", "-s 8 # the least"))],
])("a batch file: %s", (_form, bytes) => {
  expect(parseBatch("tests", bytes)).toMatchObject([
    { name: "small", place: "tests, line 2", changes: { test: { name: "tag_lat" }, sizes: [8] } },
    { name: "größe", changes: { test: { name: "tag_bw" }, sizes: [65536], iterations: 100 } },
  ]);
});

test.each([
  ["a -t tag_lat\nb -s 1,024.5", "tests, line 2: -s 1,024.5: expected a whole number"],
  ["-t tag_lat", "tests, line 1: a line begins with a name"],
  ["my test -t tag_lat", '"test" is not an option'],
  ["a \u2013t tag_lat", '"\u2013t" is not an option'],
  ["a -t tag_lat -p 99", "unknown option -p"],
  ["a -t tag_lat -m cuda", "not supported"],
  ["a\0 \0-\0t\0", "not plain text"],
  ["# nothing\n", "holds no test"],
])("%j is refused", (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

test("several files give every combination, with later files and lines over the command line", () => {
  const kinds = parse("lat -t tag_lat -n 1\nbw -t tag_bw");
  const sizes = parse("8 -s 8\n64 -s 64 -n 2");
  const plan = planTests({ ...DEFAULT_PARAMS, iterations: 3 }, [kinds, sizes]);
  expect(
    plan.map(({ names, params }) => [names.join("/"), params.iterations, params.window]),
  ).toEqual([
    ["lat/8", 1, 1],
    ["lat/64", 2, 1],
    ["bw/8", 3, 32],
    ["bw/64", 2, 32],
  ]);
});

test("a combination that cannot run names its lines", () => {
  const batches = [parse("add -t ucp_add", "kinds"), parse("8 -s 8\n64 -s 64", "sizes")];
  expect(() => planTests(DEFAULT_PARAMS, batches)).toThrow(
    "kinds, line 1 with sizes, line 2: ucp_add takes",
  );
});
