// The matrix as a vitest file, which main.ts runs. Each test leaves its result in its `meta`.
import { expect, test } from "vitest";
import { TESTS } from "../../../src/cli/perftest/tests.js";
import { runPair } from "../perftest-pair.js";
import { describeEachUcx } from "../support/describe-ucx.js";
import { hostsFor } from "../support/network.js";
import { type Cell, type CellResult, EXCEPTIONS, optionsOf, ROLES, VARIANTS } from "./cells.js";

declare module "vitest" {
  interface TaskMeta {
    cell?: CellResult;
  }
}

/** Some expected failures are hangs. A pass takes a tenth of this. */
const EXPECTED_FAILURE_DEADLINE_MS = 3000;

describeEachUcx(
  "perftest matrix",
  (ucx) => {
    const { version } = ucx;
    const cells: Cell[] = ROLES.flatMap((role) =>
      VARIANTS.flatMap((variant) => TESTS.map((test) => ({ version, role, variant, test }))),
    );

    for (const cell of cells) {
      test(`ucxjs as ${cell.role}, ${optionsOf(cell)}`, async (context) => {
        const record = (verdict: CellResult["verdict"]) =>
          (context.task.meta.cell = { ...cell, verdict });
        record("skipped");
        const hosts = hostsFor(ucx, context);
        record("failed");

        const excepted = EXCEPTIONS.some((exception) => exception.covers(cell));
        const deadlineMs = excepted ? EXPECTED_FAILURE_DEADLINE_MS : undefined;
        const pair = { ucx, hosts, clientOptions: optionsOf(cell), deadlineMs };
        const { passed, transcript } = await runPair({ ...pair, role: cell.role });
        if (!passed) {
          expect(excepted, transcript).toBe(true);
          const native = await runPair({ ...pair, role: "neither" });
          expect(native.passed, `Native passes against itself.\n${transcript}`).toBe(false);
        }
        record(passed ? "passed" : "excepted");
      });
    }
  },
  { loopback: false },
);
