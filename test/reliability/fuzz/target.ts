import { getHeapStatistics } from "node:v8";
import { UcxError } from "../../../src/base/errors.js";

/** A parser of untrusted bytes, and well-formed inputs for it. */
export interface Target {
  readonly name: string;
  readonly samples: readonly Uint8Array[];
  /** Throws what the parser throws, or what it ends the connection with. */
  run(input: Uint8Array): unknown;
}

/** A few messages that have been matched may each take their first step of 4 MiB. */
const MAX_ALLOCATION_BYTES = 16 * 1024 * 1024;

/** A `UcxError` that only wraps another exception hides the same bug. */
function isProper(error: unknown): boolean {
  return error instanceof UcxError && (error.cause === undefined || isProper(error.cause));
}

/** Whether the input was taken. Throws if the parser did anything but take it or refuse it. */
export async function judge(target: Target, input: Uint8Array): Promise<"taken" | "refused"> {
  const before = getHeapStatistics().external_memory;
  let verdict: "taken" | "refused" = "taken";
  try {
    await target.run(input);
  } catch (error) {
    if (!isProper(error)) throw error;
    verdict = "refused";
  }
  const allocated = getHeapStatistics().external_memory - before;
  if (allocated > MAX_ALLOCATION_BYTES) throw new Error(`${allocated} bytes were allocated`);
  return verdict;
}
