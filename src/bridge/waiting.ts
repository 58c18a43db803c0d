import { UcxError } from "../index.js";

/** Node takes a longer delay for 1 ms. */
export const LONGEST_DELAY_MS = 2 ** 31 - 1;

export function ignore(): void {
  // For an outcome that is reported elsewhere.
}

export function isReset(error: unknown): error is UcxError {
  return error instanceof UcxError && error.code === "UCS_ERR_CONNECTION_RESET";
}

/** A peer must not be able to end a program that does not await a call. */
export function quiet<T>(promise: Promise<T>): Promise<T> {
  promise.catch(ignore);
  return promise;
}

/** Turns a bad argument into a rejection. Unlike an async function, it keeps a promise `quiet`. */
export function promised<T>(call: () => Promise<T>): Promise<T> {
  try {
    return call();
  } catch (error) {
    return Promise.reject(error);
  }
}

/** One listener serves all that wait on a signal, as Node warns of the eleventh. */
const watches = new WeakMap<AbortSignal, { calls: Set<() => void>; listener: () => void }>();

/** Gives a function that stops the watch. */
export function onAbort(signal: AbortSignal | undefined, call: () => void): () => void {
  if (signal?.aborted) call();
  if (!signal || signal.aborted) return ignore;
  let watch = watches.get(signal);
  if (!watch) {
    const calls = new Set<() => void>();
    watches.set(signal, (watch = { calls, listener: () => calls.forEach((each) => each()) }));
    signal.addEventListener("abort", watch.listener);
  }
  const { calls, listener } = watch;
  calls.add(call);
  return () => {
    if (!calls.delete(call) || calls.size > 0) return;
    watches.delete(signal);
    signal.removeEventListener("abort", listener);
  };
}

/** Stops waiting at an abort. The work goes on. */
export function abortable<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return work;
  return new Promise((resolve, reject) => {
    const stop = onAbort(signal, () => reject(signal.reason as unknown));
    work.finally(stop).then(resolve, reject);
  });
}

/** Runs `work` with a signal that aborts with the caller's, and at the deadline with `late`. */
export async function withDeadline<T>(
  { ms, late, signal }: { ms: number; late: string; signal: AbortSignal | undefined },
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const both = new AbortController();
  const stop = onAbort(signal, () => both.abort(signal?.reason));
  const expire = (): void => both.abort(new UcxError("UCS_ERR_TIMED_OUT", late));
  const timer = ms > LONGEST_DELAY_MS ? undefined : setTimeout(expire, ms);
  try {
    return await work(both.signal);
  } finally {
    clearTimeout(timer);
    stop();
  }
}
