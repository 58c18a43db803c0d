import type { LaneInfo } from "../../index.js";
import { onInterrupt, type Terminal } from "../command.js";
import { isSkipped, type PlannedTest, type RunnableTest } from "./batch.js";
import { laneNoter } from "./lane-note.js";
import type { Meter } from "./meter.js";
import type { Options } from "./options.js";
import { outputFor } from "./output.js";
import { caption } from "./report.js";
import { runTest, type Side } from "./session.js";
import { Skipper } from "./skipping.js";

/** Runs the tests and prints their results, also those so far of one that is interrupted. */
export async function measure(
  side: Side,
  options: Options,
  plan: readonly PlannedTest[],
  terminal: Terminal,
): Promise<void> {
  const output = outputFor(options);
  const print = (lines: readonly string[]): void => lines.forEach((line) => terminal.print(line));
  const noteLane = laneNoter(terminal);
  const skipper = new Skipper(side.control, terminal);
  let printUnfinished: (() => void) | undefined;

  async function measureOne(test: RunnableTest): Promise<void> {
    let lane: LaneInfo | undefined;
    const printSoFar = (meter: Meter): void => {
      const result = meter.result();
      if (result.iterations > 0) print(output.end(test, { result, lane, interrupted: true }));
    };
    print(output.start(test));
    const result = await runTest(side, test.params, {
      onPeer: (peer) => skipper.learn(peer),
      onReady(endpoint) {
        [lane] = endpoint.lanes;
        noteLane(endpoint);
        if (options.explain) terminal.warn(endpoint.explain());
      },
      onStart: (meter) => (printUnfinished = () => printSoFar(meter)),
      onProgress(sofar) {
        if (!side.control.signal.aborted) print(output.progress(test, sofar));
      },
    });
    printUnfinished = undefined;
    print(output.end(test, { result, lane, interrupted: false }));
  }

  const stopWatching = onInterrupt((reason) => {
    if (side.control.signal.aborted) return;
    printUnfinished?.();
    side.control.fail(reason);
  });
  try {
    // This table has no dividers to give a batch's sizes, and scripts count its columns.
    if (options.batchFiles.length > 0 && options.finalOnly && !options.csv && !options.json)
      for (const test of plan)
        if (!isSkipped(test)) terminal.warn(caption(test.names, test.params));
    print(output.heading());
    for (const test of plan) {
      if (isSkipped(test)) {
        print(output.skip(test));
        await skipper.skip(test);
      } else await measureOne(test);
    }
  } finally {
    stopWatching();
  }
}
