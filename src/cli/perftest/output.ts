// The two forms of a client's results: native's table or CSV, and JSON.
import type { LaneInfo } from "../../index.js";
import type { RunnableTest, SkippedTest } from "./batch.js";
import type { Result } from "./meter.js";
import type { Options } from "./options.js";
import { messageSize } from "./params.js";
import { divider, finalRow, heading, progressRow } from "./report.js";

export interface Outcome {
  readonly result: Result;
  readonly lane: LaneInfo | undefined;
  readonly interrupted: boolean;
}

/** Each gives the lines to print. */
export interface Output {
  heading(): string[];
  start(test: RunnableTest): string[];
  progress(test: RunnableTest, result: Result): string[];
  end(test: RunnableTest, outcome: Outcome): string[];
  skip(test: SkippedTest): string[];
}

export function outputFor(options: Options): Output {
  if (options.json) return JSON_LINES;
  return {
    heading: () => heading(options, options.params, options.batchFiles),
    start: ({ names, params }) => divider(options, names, params),
    progress: ({ names }, result) => progressRow(options, names, result),
    end: ({ names }, { result }) => finalRow(options, names, result),
    skip: () => [],
  };
}

const JSON_LINES: Output = {
  heading: () => [],
  start: () => [],
  progress: () => [],
  end: ({ names, params }, { result, lane, interrupted }) => [
    JSON.stringify({
      names,
      status: interrupted ? "interrupted" : "done",
      test: params.test.name,
      messageBytes: messageSize(params),
      window: params.window,
      lane: { transport: lane?.transport, device: lane?.device },
      iterations: result.iterations,
      percentile: params.percentile,
      percentileUs: result.percentileTime,
      averageUs: result.overall.time,
      mibPerSecond: result.overall.bandwidth,
      messagesPerSecond: result.overall.rate,
    }),
  ],
  skip: ({ names, reason }) => [JSON.stringify({ names, status: "skipped", reason })],
};
