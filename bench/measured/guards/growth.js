// Piles up many of one call, ends the pile in one of several ways, and says what that cost.
// Both workers are on this thread, so the figures cover both sides.
import { setMaxListeners } from "node:events";
import { cpuSeconds } from "../meters.js";
import { Link } from "./gated-link.js";
import { PILES } from "./piles.js";
import { repeat, watchStalls } from "./scaling.js";

const ignore = () => {};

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
  if (serves) await (await repeat(count, (index) => pile.serve(link, index, count))).settled;
  if (ending !== "close") await settled;
  await link.a.close().catch(ignore);
  await settled;
  await link.b.close();

  const cost = { cpuSeconds: cpuSeconds() - start, stallMs: stopWatching() };
  link.close();
  return cost;
}

export default class Growth {
  run({ pile, ending, count, share }) {
    return runOnce(PILES[pile], ending, share * count);
  }
}
