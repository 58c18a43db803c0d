import { expect, test } from "vitest";
import { parseBatch, planTests } from "../../src/cli/perftest/batch.js";
import { DEFAULT_PARAMS } from "../../src/cli/perftest/params.js";
import { runHere, temporaryFile } from "./support.js";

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
  ["a \u2013t tag_lat", '"\u2013t" is not an option: its dash'],
  ["a;-t;tag_lat", "line 1: separate the name and the options by spaces"],
  [
    "a -s 1,048,576",
    "line 1: -s 1,048,576: a comma separates the pieces of a message; for one size, write 1048576",
  ],
  ["a -t tag_lat -p 99", "unknown option -p"],
  ["a -t tag_lat -m cuda -s x", "-s x: expected a whole number"],
  ["a -t \x1b[2J", "-t \\u{1b}[2J: no such test"],
  ["a\0 \0-\0t\0", "not plain text"],
  ["# nothing\n", "holds no test"],
])("%j is refused", (text, message) => {
  expect(() => parse(text)).toThrow(message);
});

test("a list of sizes is said to be one message", async () => {
  const { stderr } = await runHere("perftest -l -t tag_bw -n 1 -w 0 -s 8,1024,65536");
  expect(stderr).toContain("one message of 66568 bytes");
});

test.each([
  ["", "stdout"],
  ["-f", "stderr"],
])("a batch with %j shows its sizes on %s", async (flag, stream) => {
  const batch = temporaryFile("tests", "one -s 1k");
  const finished = await runHere(`perftest -l -t tag_bw -n 1 -w 0 ${flag} -b ${batch}`);
  expect(finished[stream]).toContain("one: tag_bw, 1024 bytes");
  expect(finished.stderr).toContain("line 1: a native peer ignores the unit of 1k");
});

test("a size that may have a thousands separator is read as pieces, with a warning", async () => {
  const batch = temporaryFile("tests", "one -s 65,536\ntwo -s 100,200 -D iov");
  const { code, stdout, stderr } = await runHere(
    `perftest -l -t tag_bw -n 1 -w 0 --json -b ${batch}`,
  );
  expect(stdout.match(/(?<="messageBytes":)\d+/g)).toEqual(["601", "300"]);
  expect(stderr.match(/line \d.*/g)).toEqual([expect.stringMatching(/^line 1: .* write 65536$/)]);
  expect(code).toBe(0);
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

test("a combination that cannot run is skipped, and names its lines", () => {
  const batches = [parse("add -t ucp_add", "kinds"), parse("8 -s 8\n64 -s 64", "sizes")];
  expect(planTests(DEFAULT_PARAMS, batches)).toMatchObject([
    { params: { sizes: [8] } },
    { reason: "kinds, line 1 with sizes, line 2: ucp_add takes -s 4 or -s 8" },
  ]);
});
