import { ignore, UcxError } from "../base/errors.js";
import { reasonOf, unwatchSignal, watchSignal } from "../base/signals.js";

/** Node takes a longer delay for 1 ms. */
const LONGEST_DELAY_MS = 2 ** 31 - 1;

export function isReset(error: unknown): error is UcxError {
  return error instanceof UcxError && error.code === "UCS_ERR_CONNECTION_RESET";
}

/** Gives a function that stops the watch. */
export function onAbort(
  signal: AbortSignal | undefined,
  abort: (reason: unknown) => void,
): () => void {
  if (signal?.aborted) abort(reasonOf(signal));
  if (!signal || signal.aborted) return ignore;
  const target = { abort };
  watchSignal(signal, target);
  return () => unwatchSignal(signal, target);
}

/** Runs `work` with a signal that aborts with the caller's, and at the deadline with `late`. */
export async function withDeadline<T>(
  { ms, late, signal }: { ms: number; late: string; signal: AbortSignal | undefined },
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const both = new AbortController();
  const stop = onAbort(signal, (reason) => both.abort(reason));
  const expire = (): void => both.abort(new UcxError("UCS_ERR_TIMED_OUT", late));
  const timer = ms > LONGEST_DELAY_MS ? undefined : setTimeout(expire, ms);
  try {
    return await work(both.signal);
  } finally {
    clearTimeout(timer);
    stop();
  }
}
