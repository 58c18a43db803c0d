// The expected text is what native printed for the same numbers.
import { expect, test } from "vitest";
import { parseOptions } from "../../src/cli/perftest/options.js";
import { toTestParams } from "../../src/cli/perftest/params.js";
import { banner, divider, finalRow, heading, progressRow } from "../../src/cli/perftest/report.js";
import { words } from "./support.js";

const parse = (line: string) => parseOptions(words(line));
const averages = { time: 3.19, bandwidth: 2.3916, rate: 313476.2 };
const result = { iterations: 100, percentileTime: 2.862, recent: averages, overall: averages };

test("a table", () => {
  const options = parse("-t ucp_am_bw");
  expect([
    ...heading(options, options.params, []),
    ...divider(options, ["bb"], toTestParams(options.params)),
    ...progressRow(options, [], result),
    ...finalRow(options, [], result),
  ]).toEqual([
    "+--------------+--------------+------------------------------+---------------------+-----------------------+",
    "|              |              |       overhead (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |",
    "+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+",
    "|    Stage     | # iterations | 50.0%ile | average | overall |  average |  overall |  average  |  overall  |",
    "+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+",
    "+bb: ucp_am_bw, 8 bytes ------+----------+---------+---------+----------+----------+-----------+-----------+",
    "[thread 0]               100      2.862     3.190     3.190        2.39       2.39      313476      313476",
    "Final:                   100      2.862     3.190     3.190        2.39       2.39      313476      313476",
  ]);
});

test("-f puts the name in the only row", () => {
  const options = parse("-t tag_lat -f");
  expect(heading(options, options.params, []).slice(1, 4)).toEqual([
    "|              |              |        latency (usec)        |   bandwidth (MB/s)  |  message rate (msg/s) |",
    expect.anything(),
    "|     Test     | # iterations | 50.0%ile | average | overall |  average |  overall |  average  |  overall  |",
  ]);
  expect([
    ...divider(options, ["a"], toTestParams(options.params)),
    ...progressRow(options, ["a"], result),
  ]).toEqual([]);
  expect(finalRow(options, ["a"], result)).toEqual([
    "         a               100      2.862     3.190     3.190        2.39       2.39      313476      313476",
  ]);
});

test("-v prints CSV with a column for each batch file, whatever -N says", () => {
  const options = parse("-v -N -R 99");
  expect([
    ...heading(options, options.params, ["some/sizes"]),
    ...finalRow(options, ["a"], result),
  ]).toEqual([
    "sizes,iterations,99.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr",
    "a, 100,2.862,3.190,3.190,2.39,2.39,313476,313476",
  ]);
});

test("a name with a comma stays one CSV field", () => {
  expect(finalRow(parse("-v"), ['iov,"x"'], result)[0]).toMatch(/^"iov,""x""", 100,/);
});

test("-N separates thousands", () => {
  expect(finalRow(parse("-N"), [], result)[0]).toMatch(/ 2\.39 {5}313,476 {5}313,476$/);
});

test("the server's banner", () => {
  expect(banner(toTestParams(parse("-t ucp_am_bw -s 8,8 -H 4").params))).toEqual([
    "+----------------------------------------------------------------------------------------------------------+",
    "| API:          protocol layer                                                                             |",
    "| Test:         am bandwidth / message rate                                                                |",
    "| Data layout:  (automatic)                                                                                |",
    "| Send memory:  host                                                                                       |",
    "| Recv memory:  host                                                                                       |",
    "| Message size: 16                                                                                         |",
    "| Window size:  32                                                                                         |",
    "| AM header size: 4                                                                                        |",
  ]);
});
