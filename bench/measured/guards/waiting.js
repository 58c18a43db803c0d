// What it costs to wait for a peer that takes nothing, or little.
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { createWorker } from "../library.js";
import { cpuSeconds, now } from "../meters.js";
import { Remote } from "../remote.js";
import { HOST, TAG } from "./traffic.js";

const MESSAGE = new Uint8Array(2 ** 20);
const [WARM_UP_MESSAGES, SETTLE_MS, WATCH_MS] = [200, 500, 2000];
/** How long the peer blocks its thread in each turn. */
const BLOCKED_MS = { stopped: SETTLE_MS + WATCH_MS, slow: 500 };

async function listen(worker, link) {
  if (link !== "ws") return worker.listen({ host: HOST });
  const server = createServer().listen(0, HOST).unref();
  await once(server, "listening");
  return worker.listen({ server });
}

export default class Waiting {
  async measure({ link }) {
    const url = new URL("./waiting-peer.js", import.meta.url);
    const peer = link === "shm" ? Remote.inThread(url) : Remote.inProcess(url);
    // An eager message needs no answer, so it is the lane that fills.
    const worker = await createWorker({ transports: [link, "tcp"], rendezvousThreshold: Infinity });
    const listener = await listen(worker, link);
    const { port } = listener;
    const target = link === "ws" ? { url: `ws://${HOST}:${port}` } : { port };
    const [endpoint] = await Promise.all([listener.accept(), peer.call("connect", target)]);
    await endpoint.ready;
    const { transport } = endpoint.lanes[0];
    if (transport !== link) throw new Error(`the lane is ${transport}, not ${link}`);

    const shares = {};
    for (const [kind, blockedMs] of Object.entries(BLOCKED_MS)) {
      for (let count = 0; count < WARM_UP_MESSAGES; count++) await endpoint.tagSend(TAG, MESSAGE);
      await endpoint.flush();
      let watching = true;
      const blocking = peer.call("block", blockedMs, SETTLE_MS + WATCH_MS);
      const sending = (async () => {
        while (watching) await endpoint.tagSend(TAG, MESSAGE);
      })();
      await sleep(SETTLE_MS);
      const [cpuBefore, before] = [cpuSeconds(), now()];
      await sleep(WATCH_MS);
      shares[kind] = (cpuSeconds() - cpuBefore) / (now() - before);
      watching = false;
      await Promise.all([blocking, sending]);
    }
    await worker.close();
    await peer.stop();
    return shares;
  }
}
