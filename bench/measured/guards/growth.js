// Piles up many of one call, ends the pile in one of several ways, and says what that cost.
// Both workers are on this thread, so the figures cover both sides.
import { setMaxListeners } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import { cpuSeconds, preemptedMs } from "../meters.js";
import { Link } from "./gated-link.js";
import { PILES } from "./piles.js";

/** The program's own loop must not be the stall. */
const CALLS_PER_TURN = 200;
const ignore = () => {};

/** How many turns the event loop gets is not the question, but how long the longest took. */
function watchStalls() {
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

async function repeat(count, call) {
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

async function runOnce(pile, ending, count) {
  const link = await Link.open();
  const aborter = new AbortController();
  setMaxListeners(0, aborter.signal);
  const options = ending === "abort" ? { signal: aborter.signal } : undefined;
  const [stopWatching, start] = [watchStalls(), cpuSeconds()];

  if (pile.before) await (await repeat(count, (index) => pile.before(link, index))).settled;
  await link.far.flush();
  link.hold();
  const { settled } = await repeat(count, (index) => {
    const result = pile.call(link, index, options, count);
    return ending === "flush" ? Promise.all([result, link.near.flush()]) : result;
  });
  if (ending === "abort") aborter.abort();
  link.release();
  const serves = pile.serve && (ending === "alone" || ending === "flush");
  if (serves) await (await repeat(count, (index) => pile.serve(link, index))).settled;
  if (ending !== "close") await settled;
  await link.a.close().catch(ignore);
  await settled;
  await link.b.close();

  const cost = { cpuSeconds: cpuSeconds() - start, stallMs: stopWatching() };
  link.close();
  return cost;
}

export default class Growth {
  /** The first large run is also the compiler's. Of the three the best counts, since noise only adds. */
  async measure({ pile, ending, count }) {
    const [many, few] = [[], []];
    for (const size of [10, 1, 1, 10, 1, 1, 10])
      (size === 1 ? few : many).push(await runOnce(PILES[pile], ending, size * count));
    const least = (key) => Math.min(...many.map((cost) => cost[key]));
    const fewSeconds = few.reduce((sum, cost) => sum + cost.cpuSeconds, 0) / few.length;
    return { growth: least("cpuSeconds") / fewSeconds, stallMs: least("stallMs") };
  }
}
