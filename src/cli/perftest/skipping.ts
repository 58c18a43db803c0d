// The tests of a batch that ucxjs cannot run, and the peer may.
import { createWorker, UcxError } from "../../index.js";
import { Incomplete, type Terminal, UsageError } from "../command.js";
import { isSkipped, type PlannedTest, type SkippedTest } from "./batch.js";
import type { Control } from "./control.js";
import { encodeRecord } from "./record.js";

const EXIT_SKIPPED = 3;

export function requireRunnable(plan: readonly PlannedTest[]): void {
  if (plan.every(isSkipped) && plan[0]) throw new UsageError(`no test can run: ${plan[0].reason}`);
}

export async function skipTest(
  control: Control,
  { names, reason, peerAttempts }: SkippedTest,
  { warn }: Pick<Terminal, "warn">,
): Promise<void> {
  warn(`skipping ${names.join("/")}: ${reason}`);
  if (!peerAttempts) return;
  try {
    await control.decline(await unreachableRecord());
  } catch (error) {
    // Native leaves at a line that it cannot parse, which matters only if a test is still to run.
    if (!(error instanceof UcxError) || error.code !== "UCS_ERR_CONNECTION_RESET") throw error;
  }
}

/** Native fails a test whose peer it cannot reach, and goes on to its next line. */
async function unreachableRecord(): Promise<Uint8Array> {
  const worker = await createWorker({ transports: ["self"] });
  const workerAddress = await worker.getAddress();
  await worker.close();
  return encodeRecord({ workerAddress, rkey: new Uint8Array(), bufferAddress: 0n });
}

/** Ends a run whose other tests have passed. */
export function reportSkips(plan: readonly PlannedTest[]): void {
  const { length } = plan.filter(isSkipped);
  if (length > 0) throw new Incomplete(`skipped ${length} of ${plan.length} tests`, EXIT_SKIPPED);
}
