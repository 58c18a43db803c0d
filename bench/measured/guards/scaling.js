// What the rows of the growth table share.
import { setImmediate as nextTurn } from "node:timers/promises";
import { preemptedMs } from "../meters.js";

/** The program's own loop must not be the stall. */
const CALLS_PER_TURN = 200;

/** How many turns the event loop gets is not the question, but how long the longest took. */
export function watchStalls() {
  let [last, preempted, longest] = [performance.now(), preemptedMs(), 0];
  const observe = () => {
    const [now, preemptedNow] = [performance.now(), preemptedMs()];
    longest = Math.max(longest, now - last - (preemptedNow - preempted));
    [last, preempted] = [now, preemptedNow];
  };
  const timer = setInterval(observe, 2);
  return () => {
    clearInterval(timer);
    observe();
    return longest;
  };
}

export async function repeat(count, call) {
  const { promise, resolve } = withResolvers();
  let left = count;
  const settle = () => --left === 0 && resolve();
  for (let index = 0; index < count; index++) {
    Promise.resolve(call(index)).then(settle, settle);
    if (index % CALLS_PER_TURN === 0) await nextTurn();
  }
  return { settled: promise };
}

function withResolvers() {
  let resolve;
  return { promise: new Promise((settle) => (resolve = settle)), resolve };
}
