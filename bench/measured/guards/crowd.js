// Spreads waiting work over the peers of one worker, ends all of it at once, and says what that end
// cost the worker. The peers are in another process.
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { createWorker, importRpc } from "../library.js";
import { cpuSeconds } from "../meters.js";
import { Remote } from "../remote.js";
import { repeat, watchStalls } from "./scaling.js";

const { serve } = await importRpc();
/** Long enough for the last receipts to pass. */
const SETTLE_MS = 100;

/** Each starts `count` waits, and gives a promise of their end and a way to abort them. */
const WORK = {
  async tagRecv({ endpoints, count }) {
    const aborters = endpoints.map(() => new AbortController());
    const { settled } = await repeat(count, (index) => {
      const peer = index % endpoints.length;
      return endpoints[peer].tagRecv(index, { signal: aborters[peer].signal });
    });
    return { settled, abort: () => aborters.forEach((aborter) => aborter.abort()) };
  },

  /** Long polls that the peers have made. */
  async handler({ endpoints, count, far }) {
    let [waiting, onNone] = [0, undefined];
    const settled = new Promise((resolve) => (onNone = resolve));
    const poll = (_, { signal }) =>
      new Promise((resolve) => {
        waiting++;
        signal.addEventListener("abort", () => {
          if (--waiting === 0) onNone();
          resolve();
        });
      });
    for (const endpoint of endpoints) serve(endpoint, { poll }, { maxCallBytes: Infinity });
    await far.call("poll", count);
    while (waiting < count) await sleep(10);
    return { settled, abort: () => far.call("abort") };
  },
};

async function runOnce(work, ending, peers, count) {
  const far = Remote.inProcess(new URL("./crowd-peers.js", import.meta.url), { execArgv: [] });
  const worker = await createWorker({ transports: ["tcp"], spinUs: 0, onWarning() {} });
  const listener = await worker.listen();
  const endpoints = [];
  const connected = far.call("connect", listener.port, peers);
  while (endpoints.length < peers) endpoints.push(await listener.accept());
  await connected;
  const { settled, abort } = count > 0 ? await WORK[work]({ endpoints, count, far }) : {};
  await sleep(SETTLE_MS);

  const [stopWatching, start] = [watchStalls(), cpuSeconds()];
  if (ending === "abort") await abort();
  else if (ending === "loss") far.kill();
  else await worker.close({ force: ending === "force" });
  await settled;
  if (ending === "loss") for (const { closed } of endpoints) await closed;
  await nextTurn();
  const cost = { cpuSeconds: cpuSeconds() - start, stallMs: stopWatching() };

  await worker.close({ force: true });
  far.kill();
  await far.stop();
  return cost;
}

export default class Crowd {
  run({ work, ending, peers, count, share }) {
    return runOnce(work, ending, Math.ceil(share * peers), share * count);
  }
}
