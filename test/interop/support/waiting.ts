import { setTimeout as sleep } from "node:timers/promises";

/** For the promises that come with a time limit, such as noticing a dead peer within a second. */
export async function within<T>(limitMs: number, what: string, promise: Promise<T>): Promise<T> {
  const done = new AbortController();
  const late = sleep(limitMs, undefined, done).then(() => {
    throw new Error(`not within ${limitMs} ms: ${what}`);
  });
  try {
    return await Promise.race([promise, late]);
  } finally {
    done.abort();
  }
}
